"""The caller's thread loads and compiles, while a second one computes and saves."""

import functools
import traceback
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import jax
import numpy as np

from jaxbounds._numerics.progress import progress
from jaxbounds._numerics.retrace import is_out_of_memory
from jaxbounds._sweep.batches import Batch, batches, windows
from jaxbounds._sweep.cases import Case, Layout, Packer
from jaxbounds._sweep.digests import digest, function_name, identity
from jaxbounds._sweep.hosts import Hosts
from jaxbounds._sweep.padding import Padding
from jaxbounds._sweep.program import Computed, Runner
from jaxbounds._sweep.results import Results, blank, worth_keeping
from jaxbounds._sweep.resume import Resume
from jaxbounds._sweep.signatures import Signatures
from jaxbounds._sweep.task import Task

_BATCHES_IN_FLIGHT = 2
HOST_ADVICE = (
    "sweep compiles its function, and `compare`, `prepare` and NumPy code run on the host. Call "
    "those in a plain loop, or run `jaxbounds certify FOLDER`. To certify on the device, sweep a "
    "function of `fit` and `holdout_certificate`, as the guide to sweeps does."
)


class Scheduler:
    """The state of one sweep in one process. `most` is the largest batch over all devices."""

    def __init__(
        self, task: Task, padding: Padding, hosts: Hosts, most: int, folder: Any, reuse: bool
    ):
        self.padding, self.hosts, self.most = padding, hosts, most
        self.runner = Runner(task, hosts.devices or jax.local_devices())
        self.signatures = Signatures(self.runner)
        self.results, self.pack = Results(task), Packer(padding.axes, padding.masked)
        if hosts.several:
            hosts.agree((function_name(task.fn), identity(task), most, folder is None, reuse))
        self.resume = None if folder is None else Resume(folder, task, hosts, reuse)
        # For each layout that has run out of memory, the batch size to go on with.
        self._limits: dict[Layout, int] = {}
        self._in_flight: deque[tuple[Batch, Future[Computed]]] = deque()

    def run(self, cases: Iterable[Any], total: int | None, copy: bool) -> Results:
        hosts, most = self.hosts, self.hosts.share(self.most)
        share = total and (sum(map(hosts.owns, range(total))) if hosts.several else total)
        bar = progress("sweep", total=share, unit=" cases", disable=not hosts.is_first or None)
        groups = self._to_compute(windows(self._load(cases, copy), most))
        capacity = functools.cache(functools.partial(self.runner.capacity, most=most))
        # Leaving the block waits for the batches in flight, so an error loses none of them.
        with bar as self.bar, ThreadPoolExecutor(1, "jaxbounds-sweep") as self.worker:
            for batch in batches(groups, capacity, self.runner.mesh.size):
                self._run(batch, _BATCHES_IN_FLIGHT)
            self._collect(0)
        self._meet([])
        return self.results

    def _load(self, cases: Iterable[Any], copy: bool) -> Iterator[Case]:
        """The good cases of this process."""
        seen, names, hosts, resume = [], self.results.names, self.hosts, self.resume
        for position, given in enumerate(cases):
            is_named = isinstance(given, tuple) and len(given) == 2 and _is_name(given[0])
            name, given = given if is_named else (position, given)
            names.append(name)
            case, is_own = None, hosts.owns(position)
            try:
                if is_own or not callable(given):
                    case = self._packed(position, given, copy)
            except Exception as error:
                if resume and position in resume.stored:
                    reason = f"other inputs: {self.results.called(position)} now raises {error!r}"
                    raise resume.refusal(reason) from error
                self.results.fail(position, error)
            if case and is_own:
                if resume:
                    resume.check(case, self.results.called(position))
                yield case
            if hosts.several:
                seen.append(str(name) if callable(given) else case and case.digest)
                if len(seen) == self.most:
                    self._meet(seen)
        if hosts.several:
            self._meet(seen)
        if resume and (last := max(resume.stored, default=-1)) >= len(names):
            reason = f"other inputs: it has case {last}, and there are {len(names)} cases"
            raise resume.refusal(reason)

    def _packed(self, position: int, given: Any, copy: bool) -> Case:
        if callable(given):
            # A function may hand out the same buffer again, like a generator.
            given, copy = given(), True
        case = self.pack(given, position, copy)
        # Lengths that disagree, and a value that cannot be static, fail this case alone.
        self.padding.named(case.layout)
        return case._replace(digest=digest(case)) if self.resume or self.hosts.several else case

    def _meet(self, seen: list[Any]) -> None:
        self.hosts.agree(seen)
        seen.clear()
        if self.resume:
            self.resume.flush()

    def _to_compute(self, windows: Iterable[list[Case]]) -> Iterator[tuple[Layout, list[Case]]]:
        """The cases that can be traced and have no stored result, by their padded layout."""
        for layout, cases in (
            g for window in windows for g in self.padding.grouped(window).items()
        ):
            try:
                wanted = self.runner.traced(layout).result
            except (NameError, ImportError):
                raise
            except jax.errors.JAXTypeError as error:
                raise TypeError(
                    f"The function needs a traced value: {str(error).splitlines()[0]} Put numbers "
                    f"that set a shape or a branch in `shared`. {HOST_ADVICE}"
                ) from error
            except Exception as error:
                for case in cases:
                    self.results.fail(case.position, error)
                continue
            self.results.expect(wanted, cases[0].position)
            if self.resume:
                is_current = functools.partial(self.signatures.is_current, layout)
                taken, leaves, cases = self.resume.take(cases, wanted, is_current)
                self._add(taken, leaves)
            yield layout, cases

    def _add(self, cases: list[Case], leaves: list[np.ndarray]) -> None:
        if cases:
            self.results.add(cases, leaves)
            self.bar.update(len(cases))

    def _run(self, batch: Batch, in_flight: int) -> None:
        """Starts the batch, in parts if its layout has run out of memory."""
        cases = batch.cases
        while cases:
            size = min(batch.size, self._limits.get(batch.layout, batch.size))
            self.bar.set_description("sweep, compiling", refresh=False)
            self._start(Batch(batch.layout, size, cases[:size]))
            self.bar.set_description("sweep", refresh=False)
            self._collect(in_flight)
            cases = cases[size:]

    def _start(self, batch: Batch) -> None:
        if self.runner.would_round(batch):
            lead = len(batch.cases), *self.runner.task.grid_shape
            wanted = jax.tree.leaves(self.runner.traced(batch.layout).result)
            leaves = [np.zeros(lead + leaf.shape, leaf.dtype) for leaf in wanted]
            return self._settle(batch, leaves, np.ones(lead, bool))
        try:
            compute = self.runner.prepare(batch)
        except Exception as error:
            if not is_out_of_memory(error):
                raise
            return self._halve(batch, error)
        # They may need a trace, and so this thread's JAX settings.
        signatures = self._signatures(batch)

        def work() -> Computed:
            leaves, doubts = compute()
            if self.resume:
                is_sure = ~doubts.reshape(len(batch.cases), -1).any(1)
                self.resume.keep(worth_keeping(batch.cases, leaves, is_sure), signatures)
            return leaves, doubts

        return self._in_flight.append((batch, self.worker.submit(work)))

    def _signatures(self, batch: Batch) -> dict[int, str]:
        cases = batch.cases if self.resume else ()
        return {case.position: self.signatures.of(batch.layout, case) for case in cases}

    def _settle(self, batch: Batch, leaves: list[np.ndarray], doubts: np.ndarray) -> None:
        """Takes in a batch, after a plain loop over the cases and points that are in doubt."""
        cases, failed = batch.cases, np.zeros_like(doubts)
        for place in map(tuple, np.argwhere(doubts)):
            case = cases[place[0]].padded_to(batch.layout)
            try:
                found = jax.tree.leaves(self.runner.task.call_eagerly(case, place[1:]))
                leaves = list(map(_wide_enough, leaves, found))
            except Exception as error:
                self.results.fail(case.position, error)
                found, failed[place] = list(map(blank, leaves)), True
            for leaf, value in zip(leaves, found, strict=True):
                leaf[place] = value
        doubts, failed = doubts.reshape(len(cases), -1), failed.reshape(len(cases), -1)
        if self.resume and doubts.any():
            rows = worth_keeping(cases, leaves, doubts.any(1) & ~failed.any(1))
            self.worker.submit(self.resume.keep, rows, self._signatures(batch)).result()
        kept = np.flatnonzero(~failed.all(1))
        self.bar.update(len(cases) - len(kept))
        self._add([cases[row] for row in kept], [leaf[kept] for leaf in leaves])

    def _collect(self, in_flight: int) -> None:
        """Takes in the finished batches, and waits until no more than so many are left."""
        while self._in_flight and (
            len(self._in_flight) > in_flight or self._in_flight[0][1].done()
        ):
            batch, future = self._in_flight.popleft()
            error = future.exception()
            # An OSError comes from saving, and is no fault of a case.
            if isinstance(error, Exception) and not isinstance(error, OSError):
                self._halve(batch, error)
            else:
                self._settle(batch, *future.result())

    def _halve(self, batch: Batch, error: Exception) -> None:
        """Halves the size if memory ran out, and otherwise the cases, to find those at fault."""
        # The error's frames would keep the batch on the device.
        traceback.clear_frames(error.__traceback__)
        devices, half = self.runner.mesh.size, len(batch.cases) // 2
        if is_out_of_memory(error) and batch.size > devices:
            smaller = max(batch.size // devices // 2, 1) * devices
            self._limits[batch.layout] = min(smaller, self._limits.get(batch.layout, smaller))
            self._run(batch, 0)
        elif half:
            self._run(batch._replace(cases=batch.cases[:half]), 0)
            self._run(batch._replace(cases=batch.cases[half:]), 0)
        else:
            self.results.fail(batch.cases[0].position, error)
            self.bar.update()


def _wide_enough(leaf: np.ndarray, found: Any) -> np.ndarray:
    """The leaf in a type that also holds what a loop found."""
    dtype = np.asarray(found).dtype
    if dtype.hasobject:
        raise ValueError("no type of 64 bits holds the function's result. Return it as a float.")
    return leaf.astype(np.result_type(leaf.dtype, dtype), copy=False)


def _is_name(value: Any) -> bool:
    return not hasattr(value, "__array__") or np.ndim(value) == 0
