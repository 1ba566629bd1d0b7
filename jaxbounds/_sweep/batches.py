"""Sorts a stream of cases into batches of few shapes.

The batches depend on the cases' shapes and order alone, so every host, and a run that resumes,
forms the same ones.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from jaxbounds._sweep.cases import Case, Layout

# About as many bytes of padding as can be computed on in the time of one compilation.
_WORTH_COMPILING = 2**25
_MOST_HELD = 2**28
_LARGEST_WINDOW = 2**26

Sizes = tuple[tuple[str, int], ...]


class Shape(NamedTuple):
    """A layout, with a length for each of its named axes."""

    layout: Layout
    sizes: Sizes

    @property
    def nbytes(self) -> int:
        return self.layout.nbytes(dict(self.sizes))


class Batch(NamedTuple):
    """Cases that fit in `shape`, to be filled up to `size` of them."""

    shape: Shape
    size: int
    cases: list[Case]


class Padding:
    """Chooses the shapes that the cases of one layout are padded to.

    An axis that varies is rounded up to a power of two. A case then borrows the smallest shape
    that holds it, until the padding in that shape has cost as much as a compilation.
    """

    def __init__(self, layout: Layout, first: Sizes):
        self.layout, self.first = layout, dict(first)
        self.varying: set[str] = set()
        self.shapes: set[Sizes] = set()
        self.waste: Counter[Sizes] = Counter()

    def choose(self, window: Counter[Sizes]) -> dict[Sizes, Sizes]:
        self.varying |= {axis for sizes in window for axis, n in sizes if n != self.first[axis]}
        rounded = {sizes: self._rounded(sizes) for sizes in window}
        counts: Counter[Sizes] = Counter()
        for sizes, count in window.items():
            counts[rounded[sizes]] += count
        envelope = tuple(map(max, zip(*counts, strict=True)))
        chosen = {
            sizes: self._shape_for(sizes, counts[sizes], envelope)
            for sizes in sorted(counts, key=self._order, reverse=True)
        }
        return {sizes: chosen[rounded[sizes]] for sizes in window}

    def _rounded(self, sizes: Sizes) -> Sizes:
        return tuple(
            (axis, 1 << max(n - 1, 7).bit_length() if axis in self.varying else n)
            for axis, n in sizes
        )

    def _order(self, sizes: Sizes) -> tuple[int, Sizes]:
        return self.layout.nbytes(dict(sizes)), sizes

    def _shape_for(self, sizes: Sizes, count: int, envelope: Sizes) -> Sizes:
        holding = [s for s in self.shapes if all(a <= b for a, b in zip(sizes, s, strict=True))]
        best = min(holding, key=self._order, default=envelope)
        waste = count * (self._order(best)[0] - self._order(sizes)[0])
        self.waste[best] += waste
        # The price rises, so that a wide mix of sizes still ends at a few dozen shapes.
        if waste and self.waste[best] > _WORTH_COMPILING * 2 ** (len(self.shapes) / 4):
            self.waste[best], best = 0, sizes
        self.shapes.add(best)
        return best


def batches(
    cases: Iterable[Case], window: int, capacity: Callable[[Shape], int], devices: int
) -> Iterator[Batch]:
    """Every case once. A shape has one batch size: a multiple of `devices`, up to its capacity."""
    queues: defaultdict[Shape, list[Case]] = defaultdict(list)
    held: Counter[Shape] = Counter()
    batch_sizes: dict[Shape, int] = {}

    def take(shape: Shape) -> Batch:
        queue = queues[shape]
        wanted = min(capacity(shape), -(-len(queue) // devices) * devices)
        size = batch_sizes.setdefault(shape, wanted)
        batch, queues[shape] = Batch(shape, size, queue[:size]), queue[size:]
        held[shape] = len(queues[shape]) * shape.nbytes
        return batch

    for groups in _shaped(cases, window):
        for shape, members in groups.items():
            queues[shape] += members
            held[shape] += len(members) * shape.nbytes
            while len(queues[shape]) >= (batch_sizes.get(shape) or capacity(shape)):
                yield take(shape)
        while held.total() > _MOST_HELD:
            yield take(held.most_common(1)[0][0])
    for shape in list(queues):
        while queues[shape]:
            yield take(shape)


def _shaped(cases: Iterable[Case], window: int) -> Iterator[dict[Shape, list[Case]]]:
    """Groups each window of cases by the shape that they are padded to."""
    paddings: dict[Layout, Padding] = {}
    for members in _windows(cases, window):
        exact: defaultdict[Layout, defaultdict[Sizes, list[Case]]]
        exact = defaultdict(lambda: defaultdict(list))
        for case in members:
            exact[case.packed.layout][tuple(case.packed.sizes.items())].append(case)
        groups: defaultdict[Shape, list[Case]] = defaultdict(list)
        for layout, by_size in exact.items():
            padding = paddings.setdefault(layout, Padding(layout, next(iter(by_size))))
            chosen = padding.choose(Counter({s: len(group) for s, group in by_size.items()}))
            for sizes, group in by_size.items():
                groups[Shape(layout, chosen[sizes])] += group
        yield groups


def _windows(cases: Iterable[Case], length: int) -> Iterator[list[Case]]:
    window, nbytes = [], 0
    for case in cases:
        window.append(case)
        nbytes += sum(array.nbytes for array in case.packed.arrays)
        if len(window) >= length or nbytes >= _LARGEST_WINDOW:
            yield window
            window, nbytes = [], 0
    yield window
