"""Timing and reporting that the workloads share."""

import importlib.util
import json
import resource
import statistics
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import jax

ROOT = Path(__file__).resolve().parent.parent
DATA = ROOT.parent / "shared" / "data"


@dataclass(frozen=True)
class Row:
    """One line of the table. `met` is None where there is no target."""

    work: str
    result: str
    target: str = ""
    met: bool | None = None


@dataclass(frozen=True)
class Timing:
    """Seconds for each repeat, the first call's excess over them, and the answer."""

    seconds: list
    compile_seconds: float
    answer: object

    @property
    def median(self):
        return statistics.median(self.seconds)

    def scaled(self, factor):
        """The timing of `factor` times the work, for a peer that ran only a part."""
        return Timing([s * factor for s in self.seconds], self.compile_seconds, self.answer)


def installed(module):
    return importlib.util.find_spec(module) is not None


def side_by_side(*functions, repeats=5):
    """Times the functions in turns, so that a drift in the machine's speed hits all alike."""

    def once(function):
        start = time.perf_counter()
        answer = jax.block_until_ready(function())
        return time.perf_counter() - start, answer

    def after_a_pause(function):
        # A BLAS's threads spin for a while after a call, and would slow the next contestant.
        time.sleep(0.15 if repeats > 1 else 0)
        return once(function)[0]

    firsts = [once(function) for function in functions]
    rounds = [[after_a_pause(function) for function in functions] for _ in range(repeats)]
    return [
        Timing(list(seconds), max(first - statistics.median(seconds), 0), answer)
        for (first, answer), seconds in zip(firsts, zip(*rounds, strict=True), strict=True)
    ]


def _ratio(numerator, denominator):
    ratios = [a / b for a, b in zip(numerator.seconds, denominator.seconds, strict=True)]
    middle = statistics.median(ratios)
    return middle, f"{middle:.3g}× ({min(ratios):.3g} to {max(ratios):.3g})"


def _own_time(ours):
    return f"{ours.median * 1e3:,.0f} ms, compiles in {ours.compile_seconds:.1f} s"


def speedup(work, ours, peer, at_least=None):
    """A row for: ours is `at_least` times as fast as the peer."""
    ratio, text = _ratio(peer, ours)
    target = () if at_least is None else (f"≥ {at_least}×", ratio >= at_least)
    return Row(work, f"{text} as fast; {_own_time(ours)}", *target)


def cost(work, ours, base, at_most):
    """A row for: ours takes `at_most` times the time of the base."""
    ratio, text = _ratio(ours, base)
    return Row(work, f"{text} the time; {_own_time(ours)}", f"≤ {at_most}×", ratio <= at_most)


def peak_bytes():
    """The most memory that this process has held."""
    status = Path("/proc/self/status")
    if status.exists():
        # Linux's ru_maxrss would include the parent's memory at the fork.
        return int(status.read_text().split("VmHWM:")[1].split()[0]) * 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def in_fresh_process(function, *arguments):
    """Runs a module-level function alone. Returns its JSON result and the process's peak bytes."""
    code = (
        f"import json; from {function.__module__} import {function.__name__} as f; "
        "from benchmarks.harness import peak_bytes; "
        f"print(json.dumps([f(*{arguments!r}), peak_bytes()]))"
    )
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=ROOT, stdout=subprocess.PIPE, text=True, check=True
    )
    return json.loads(done.stdout.splitlines()[-1])


def memory(work, peak, under_gb):
    """A row for: the peak stays under a limit."""
    return Row(work, f"{peak / 1e9:.2f} GB peak", f"< {under_gb} GB", peak / 1e9 < under_gb)
