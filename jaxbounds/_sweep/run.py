"""`sweep`: the caller's thread loads and compiles, while a second one computes and saves."""

import functools
import inspect
import math
import os
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import jax
import numpy as np

from jaxbounds._numerics import checks
from jaxbounds._sweep.batches import Batch, batches
from jaxbounds._sweep.cases import Case, Packer, pack_shared, padded_axes
from jaxbounds._sweep.digests import digest, function_name, identity
from jaxbounds._sweep.hosts import Hosts
from jaxbounds._sweep.program import Program
from jaxbounds._sweep.results import Results, as_frame, worth_keeping
from jaxbounds._sweep.store import Store

_BATCHES_IN_FLIGHT = 2


class BadCaseWarning(UserWarning):
    """Its fields are for callers that report the cause in their own way."""

    index: int
    cause: str


def sweep(
    fn: Callable[..., Any],
    cases: Iterable[Any],
    *,
    shared: Mapping[str, Any] | None = None,
    key: jax.Array | None = None,
    resume: str | os.PathLike[str] | None = None,
    grid: Mapping[str, Any] | None = None,
    pad: Mapping[str, str] | None = None,
    frame: bool = False,
    batch_size: int | None = None,
    devices: Sequence[Any] | None = None,
) -> Any:
    """Runs `fn(**case, **shared)` for every case, in compiled batches, on every device.

    The results equal those of a plain loop, up to rounding. If `fn` takes `mask`, the rows of
    `X` and `y` are padded to a few sizes. Other shapes form groups of their own.

    A bad case costs only itself: its floats are NaN, its flags False, its integers 0, and a
    warning names its index and the cause. If `fn` raises for every case, so does the sweep.

    Args:
        fn: A function that `jax.jit` can trace, whose results have one shape.
        cases: Dicts of keyword arguments, from any iterable. Their numbers, lists of numbers and
            arrays are traced. To name them, pass a dict of cases or (name, case) pairs.
        shared: Arguments for every case. Those that are not arrays are static.
        key: Case i gets `key=jax.random.fold_in(key, i)`, at every point of the grid.
        resume: A folder that keeps finished batches, which a later run does not compute again.
        grid: Values for further arguments. Each case runs at every combination of them.
        pad: Names for further axes along which zeros change nothing, such as
            `{"X": "n p", "U": "m p", "edges": "e _"}`. An axis named `_` is not padded.
        frame: Return a data frame, indexed by the cases' names and the grid.
        batch_size: The most cases to compute at once, rounded up to a multiple of the number of
            devices. A batch is smaller where memory asks for it.
        devices: By default all, those of other hosts included.

    Returns:
        The result of `fn`, with NumPy arrays whose first axis follows the cases. One further axis
        follows for each name in `grid`.

    Examples:
        >>> def norm(X, radius, mask):
        ...     return radius * jnp.linalg.norm(X) / mask.sum()
        >>> tables = {"short": {"X": np.ones((4, 1))}, "long": {"X": np.ones((16, 1))}}
        >>> jb.sweep(norm, tables, grid={"radius": [1.0, 2.0]}).tolist()
        [[0.5, 1.0], [0.25, 0.5]]
    """
    if isinstance(cases, str) or not isinstance(cases, Iterable):
        raise TypeError(f"cases must be an iterable of dicts, got {type(cases).__name__}.")
    shared, axes = dict(shared or {}), _grid_axes(grid or {})
    key = None if key is None else checks.random_key(key)
    devices = jax.devices() if devices is None else list(devices)
    checks.static_count("The number of devices", len(devices))
    _check_names(fn, [*shared, *axes, *([] if key is None else ["key"])], list(pad or ()))
    masked = _takes_mask(fn) and not {"X", "y", "mask"} & {*shared, *axes}
    # A generator may hand out the same buffer again, with other numbers in it.
    copy = not isinstance(cases, list | tuple | dict)
    pack = Packer(padded_axes(pad, masked), masked, copy)

    total = len(cases) if isinstance(cases, Sized) else None
    run = _Run(fn, {"shared": shared, "grid": _points(axes), "key": key}, devices, resume)
    stream = run.load(cases.items() if isinstance(cases, Mapping) else cases, pack)
    run.compute(stream, _largest_batch(batch_size, total, devices), total)

    result, names = run.results.stacked(run.count), run.names
    for position, cause in sorted(run.results.causes.items()):
        warning = BadCaseWarning(f"Bad {run.called(position)}: {cause}")
        warning.index, warning.cause = position, cause
        warnings.warn(warning, stacklevel=2)
    if axes:
        lead = (run.count, *map(len, axes.values()))
        result = jax.tree.map(lambda leaf: leaf.reshape(lead + leaf.shape[2:]), result)
    return as_frame(result, [names.get(i, i) for i in range(run.count)], axes) if frame else result


class _Run:
    """The state of one sweep."""

    def __init__(self, fn: Any, common: dict[str, Any], devices: Sequence[Any], resume: Any):
        packed = pack_shared(common)
        points = next(map(len, common["grid"].values()), None)
        self.program, self.results = Program(fn, packed, devices), Results(fn, packed, points)
        self.hosts = Hosts(self.program.mesh.is_multi_process)
        self.hashing = resume is not None or self.hosts.several
        inputs = identity(fn, common) if self.hashing else {}
        self.hosts.agree((inputs, resume is None))
        self.store = None if resume is None else Store(resume, inputs, self.hosts)
        self.count = 0
        self.names: dict[int, Any] = {}

    def called(self, position: int) -> str:
        return f"case {position}" + (f" ({self.names[position]})" if position in self.names else "")

    def load(self, cases: Iterable[Any], pack: Packer) -> Iterator[Case]:
        for position, given in enumerate(cases):
            self.count = position + 1
            if isinstance(given, tuple) and len(given) == 2 and _is_name(given[0]):
                self.names[position], given = given
            try:
                packed = pack(given)
                case = Case(position, packed, digest(packed) if self.hashing else "")
            except (TypeError, ValueError) as error:
                case = self.results.fail(position, error)
            if self.store:
                self.store.confirm(position, case and case.digest, self.called(position))
            if case:
                yield case
        if self.store:
            self.store.confirm_count(self.count)

    def compute(self, cases: Iterator[Case], most: int, total: int | None) -> None:
        from tqdm import tqdm

        capacity = functools.cache(functools.partial(self.program.capacity, most=most))
        in_flight: deque[tuple[Batch, Future[list[np.ndarray]]]] = deque()
        hidden = None if self.hosts.is_first else True
        bar = tqdm(total=total, unit=" cases", leave=False, disable=hidden)
        # Leaving the block waits for the batches in flight, so an error loses none of them.
        with bar, ThreadPoolExecutor(1, "jaxbounds-sweep") as self.worker:
            for batch in batches(cases, most, capacity, self.program.mesh.size):
                rest = self._unfinished(batch)
                bar.update(len(batch.cases) - len(rest.cases))
                if rest.cases:
                    in_flight.append((rest, self._start(rest)))
                while in_flight and (len(in_flight) > _BATCHES_IN_FLIGHT or in_flight[0][1].done()):
                    bar.update(self._collect(*in_flight.popleft()))
            while in_flight:
                bar.update(self._collect(*in_flight.popleft()))
        self.hosts.agree(self.count)
        if self.store:
            self.store.flush()

    def _unfinished(self, batch: Batch) -> Batch:
        """Settles the cases that need no computing, and returns the others."""
        traced = self.program.traced(batch.shape)
        if isinstance(traced, Exception):
            for case in batch.cases:
                self.results.fail(case.position, traced)
            return batch._replace(cases=[])
        self.results.expect(traced.result, batch.cases[0].position)
        if not self.store:
            return batch
        finished = self.store.finished
        if kept := [case for case in batch.cases if case.position in finished]:
            found, wanted = self.store.results(kept), jax.tree.leaves(traced.result)
            if not _fit(found, wanted):
                raise self.store.refusal("a function with results of another shape or type")
            # NumPy stores the types that it does not know, such as bfloat16, as plain bytes.
            self.results.add(kept, [a.view(b.dtype) for a, b in zip(found, wanted, strict=True)])
        return batch._replace(cases=[case for case in batch.cases if case.position not in finished])

    def _start(self, batch: Batch) -> Future[list[np.ndarray]]:
        compute = self.program.prepare(batch)
        confirmed = self.store is not None and self.store.is_confirmed

        def work() -> list[np.ndarray]:
            self.hosts.agree((batch.size, [(case.position, case.digest) for case in batch.cases]))
            leaves = compute()
            if self.store:
                self.store.keep(*worth_keeping(batch.cases, leaves), confirmed)
            return leaves

        return self.worker.submit(work)

    def _collect(self, batch: Batch, future: Future[list[np.ndarray]]) -> int:
        try:
            self.results.add(batch.cases, future.result())
        except jax.errors.JaxRuntimeError as error:
            if self.hosts.several:
                raise
            # Memory ran out, or a callback raised. Halving the batch finds the cases at fault.
            half = len(batch.cases) // 2
            if half == 0:
                self.results.fail(batch.cases[0].position, error)
            for cases in (batch.cases[:half], batch.cases[half:]) if half else ():
                part = batch._replace(cases=cases)
                if "RESOURCE_EXHAUSTED" in str(error):
                    # Filled up to its old size it would need the same memory.
                    devices = self.program.mesh.size
                    part = part._replace(size=math.ceil(len(cases) / devices) * devices)
                self._collect(part, self._start(part))
        return len(batch.cases)


def _fit(stored: list[np.ndarray], wanted: list[Any]) -> bool:
    """Whether the stored leaves are batches of the wanted ones."""
    return len(stored) == len(wanted) and all(
        a.shape[1:] == b.shape and a.dtype in (b.dtype, np.dtype(f"V{b.dtype.itemsize}"))
        for a, b in zip(stored, wanted, strict=True)
    )


def _is_name(value: Any) -> bool:
    return not hasattr(value, "__array__") or np.ndim(value) == 0


def _largest_batch(batch_size: int | None, total: int | None, devices: Sequence[Any]) -> int:
    if batch_size is None:
        batch_size = len(devices) * (128 if devices[0].platform == "cpu" else 4096)
        if total:
            # Equal batches leave the last one nothing to fill up.
            batch_size = math.ceil(total / math.ceil(total / batch_size))
    return math.ceil(checks.static_count("batch_size", batch_size) / len(devices)) * len(devices)


def _grid_axes(grid: Mapping[str, Any]) -> dict[str, np.ndarray]:
    axes = {name: np.asarray(values) for name, values in grid.items()}
    for name, values in axes.items():
        if values.ndim == 0 or len(values) == 0 or values.dtype.kind not in "fiub":
            raise ValueError(f"grid needs a list of numbers for {name}, got {grid[name]!r}.")
    return axes


def _points(axes: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Every combination, as one equally long array for each name."""
    indices = np.indices([len(values) for values in axes.values()])
    return {name: axes[name][index.ravel()] for name, index in zip(axes, indices, strict=True)}


def _parameters(fn: Any) -> Mapping[str, inspect.Parameter] | None:
    try:
        return inspect.signature(fn).parameters
    except ValueError:
        return None


def _takes_mask(fn: Any) -> bool:
    bound = fn.keywords if isinstance(fn, functools.partial) else {}
    return "mask" in (_parameters(fn) or ()) and not {"X", "y", "mask"} & bound.keys()


def _check_names(fn: Any, given: list[str], padded: list[str]) -> None:
    if not callable(fn):
        raise TypeError(f"fn must be a function, got {type(fn).__name__}.")
    if twice := {name for name in given if given.count(name) > 1 or name in padded}:
        raise ValueError(f"{min(twice)} is in more than one of shared, grid, pad and key.")
    parameters = _parameters(fn)
    if parameters is None or any(p.kind is p.VAR_KEYWORD for p in parameters.values()):
        return
    if unknown := [name for name in given + padded if name not in parameters]:
        raise TypeError(
            f"{function_name(fn)} takes no argument {unknown[0]}. It takes {', '.join(parameters)}."
        )
