"""`sweep`, and the checks of its arguments."""

import functools
import inspect
import math
import os
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence, Sized
from typing import Any

import jax

from jaxbounds._numerics import checks
from jaxbounds._sweep.digests import function_name
from jaxbounds._sweep.hosts import Hosts
from jaxbounds._sweep.padding import Padding
from jaxbounds._sweep.results import as_frame, printable
from jaxbounds._sweep.schedule import HOST_ADVICE, Scheduler
from jaxbounds._sweep.task import Task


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
    reuse: bool = False,
    grid: Mapping[str, Any] | None = None,
    pad: Mapping[str, str] | None = None,
    frame: bool = False,
    batch_size: int | None = None,
    devices: Sequence[Any] | None = None,
) -> Any:
    """Runs `fn(**case, **shared)` for every case, in compiled batches, on every device.

    The results equal those of a plain loop, up to rounding: 64-bit input keeps its digits, also
    with x64 off. If `fn` takes `mask`, the rows of `X` and `y` are padded to a few sizes. Other
    shapes form groups of their own.

    A bad case costs only itself: its floats are NaN, its flags False, its integers 0, and a
    warning names its index and the cause. If `fn` raises for every case, so does the sweep.

    Args:
        fn: A function that `jax.jit` can trace, whose results have one shape.
        cases: Dicts of keyword arguments, from any iterable. Their numbers, lists of numbers and
            arrays are traced. To name them, pass a dict of cases or (name, case) pairs. A case
            may be a function that returns the dict: only the host that computes it calls it.
        shared: Arguments for every case. Those that are not arrays are static.
        key: Case i gets `key=jax.random.fold_in(key, i)`, at every point of the grid.
        resume: A folder that keeps finished batches, for a later run on the same cases. If `fn`
            has changed by then, they are computed again.
        reuse: Take the results in `resume` as they are, whichever function or release made them.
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
    if reuse and resume is None:
        raise ValueError("reuse takes results from a folder. Name it with resume.")
    shared, grid = dict(shared or {}), grid or {}
    key = None if key is None else checks.random_key(key)
    devices = jax.devices() if devices is None else list(devices)
    checks.static_count("The number of devices", len(devices))
    parameters = _checked_parameters(fn, [*shared, *grid, *([] if key is None else ["key"])], pad)
    bound = fn.keywords if isinstance(fn, functools.partial) else {}
    masked = "mask" in parameters and not {"X", "y", "mask"} & {*shared, *grid, *bound}
    task, padding = Task(fn, shared, grid, key), Padding(pad or {}, masked)
    # A generator may hand out the same buffer again, with other numbers in it.
    copy = not isinstance(cases, list | tuple | dict)
    total = len(cases) if isinstance(cases, Sized) else None
    hosts, most = Hosts(devices), _largest_batch(batch_size, total, devices)
    with hosts.failing_together():
        scheduler = Scheduler(task, padding, hosts, most, resume, reuse)
        results = scheduler.run(cases.items() if isinstance(cases, Mapping) else cases, total, copy)
    results.join(hosts)

    result = results.stacked([len(values) for values in task.axes.values()])
    for position, cause in sorted(results.causes.items()):
        warning = BadCaseWarning(f"Bad {results.called(position)}: {printable(cause)}")
        warning.index, warning.cause = position, cause
        warnings.warn(warning, stacklevel=2)
    return as_frame(result, results.names, task.axes) if frame else result


def _largest_batch(batch_size: int | None, total: int | None, devices: Sequence[Any]) -> int:
    if batch_size is None:
        batch_size = len(devices) * (128 if devices[0].platform == "cpu" else 4096)
        if total:
            # Equal batches leave the last one nothing to fill up.
            batch_size = math.ceil(total / math.ceil(total / batch_size))
    return math.ceil(checks.static_count("batch_size", batch_size) / len(devices)) * len(devices)


def _checked_parameters(fn: Any, given: list[str], pad: Any) -> Mapping[str, inspect.Parameter]:
    """Those of `fn`, if it tells them, after checking that it takes these names."""
    if not callable(fn):
        raise TypeError(f"fn must be a function, got {type(fn).__name__}.")
    inner, padded = fn.func if isinstance(fn, functools.partial) else fn, list(pad or ())
    if inspect.isfunction(inner) and str(inner.__module__).startswith("jaxbounds._study"):
        raise TypeError(f"{inner.__name__} cannot be swept. {HOST_ADVICE}")
    if twice := {name for name in given if given.count(name) > 1 or name in padded}:
        raise ValueError(f"{min(twice)} is in more than one of shared, grid, pad and key.")
    try:
        parameters = inspect.signature(fn).parameters
    except ValueError:
        return {}
    unknown = [name for name in given + padded if name not in parameters]
    if unknown and not any(p.kind is p.VAR_KEYWORD for p in parameters.values()):
        raise TypeError(
            f"{function_name(fn)} takes no argument {unknown[0]}. It takes {', '.join(parameters)}."
        )
    return parameters
