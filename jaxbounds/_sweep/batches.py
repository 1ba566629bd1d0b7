"""Sorts a stream of cases into batches, of which only a few are held at a time."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from jaxbounds._sweep.cases import Case, Layout

# The most bytes of cases that wait for a batch, and of those whose padding is chosen together.
_MOST_HELD, _LARGEST_WINDOW = 2**28, 2**26


class Batch(NamedTuple):
    """Cases to be padded to `layout`, and filled up to `size` of them."""

    layout: Layout
    size: int
    cases: list[Case]


def windows(cases: Iterable[Case], length: int) -> Iterator[list[Case]]:
    window, nbytes = [], 0
    for case in cases:
        window.append(case)
        nbytes += sum([array.nbytes for array in case.arrays])
        if len(window) >= length or nbytes >= _LARGEST_WINDOW:
            yield window
            window, nbytes = [], 0
    yield window


def batches(
    groups: Iterable[tuple[Layout, list[Case]]], capacity: Callable[[Layout], int], devices: int
) -> Iterator[Batch]:
    """A layout keeps the size of its first batch, a multiple of `devices`, so it compiles once."""
    queues, held, sizes = defaultdict(list), Counter(), {}

    def take(layout: Layout) -> Batch:
        queue = queues[layout]
        size = sizes.setdefault(layout, min(capacity(layout), len(queue) + -len(queue) % devices))
        queues[layout], held[layout] = queue[size:], len(queue[size:]) * layout.nbytes
        return Batch(layout, size, queue[:size])

    for layout, cases in groups:
        queues[layout] += cases
        held[layout] += len(cases) * layout.nbytes
        while len(queues[layout]) >= (sizes.get(layout) or capacity(layout)):
            yield take(layout)
        while held.total() > _MOST_HELD:
            yield take(held.most_common(1)[0][0])
    for layout in queues:
        while queues[layout]:
            yield take(layout)
