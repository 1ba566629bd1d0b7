"""Chooses the few shapes that cases are padded to, by their shapes and order alone."""

import functools
from collections import Counter, defaultdict
from collections.abc import Mapping

from jaxbounds._numerics.padding import padded_length
from jaxbounds._sweep.cases import Case, Layout, Slot, argument_names

# About as many bytes of padding as can be computed on in the time of one compilation.
_WORTH_COMPILING = 2**25

# The name and the length of each axis that may be padded.
Sizes = tuple[tuple[str, int], ...]


class Padding:
    """`axes` has the names of each argument's leading axes. A mask, X and y share the first."""

    def __init__(self, pad: Mapping[str, str], masked: bool):
        if not isinstance(pad, Mapping) or any(type(text) is not str for text in pad.values()):
            raise TypeError(f'pad must name axes, as in {{"X": "n p", "U": "m p"}}, got {pad!r}.')
        self.axes, self.masked = {name: text.split() for name, text in pad.items()}, masked
        if masked:
            own = {name: self.axes.get(name) or ["_"] for name in ("X", "y", "mask")}
            rows = next((axes[0] for axes in own.values() if axes[0] != "_"), "n")
            self.axes |= {name: [rows, *axes[1:]] for name, axes in own.items()}
        self.named = functools.lru_cache(maxsize=4096)(self._named)
        self._families: dict[Layout, _Family] = {}

    def _named(self, layout: Layout) -> tuple[Layout, Sizes]:
        """The layout with names in place of the lengths that may be padded, and those lengths."""
        pairs = zip(argument_names(layout.tree), layout.leaves, strict=True)
        slots = [(name, leaf.shape) for name, leaf in pairs if isinstance(leaf, Slot)]
        axes = {name: self.axes.get(name, []) for name, _ in slots}
        others = {axis for name in axes.keys() - {"mask"} for axis in axes[name]}
        if self.masked and self.axes["mask"][0] not in others:
            # The mask is for an argument that is not padded, such as a Gram matrix.
            axes["mask"] = []
        shapes, sizes, sources = [], {}, {}
        for name, shape in slots:
            if len(axes[name]) > len(shape):
                raise ValueError(f"{name} needs the axes {' '.join(axes[name])}, got {shape}.")
            named = {k: axis for k, axis in enumerate(axes[name]) if axis != "_"}
            for k, axis in named.items():
                # Padding would hide lengths that disagree.
                source = sources.setdefault(axis, name)
                if sizes.setdefault(axis, shape[k]) != shape[k]:
                    raise ValueError(
                        f"{name} has length {shape[k]} along axis {k}, "
                        f"but {source} has {sizes[axis]}."
                    )
            shapes.append([named.get(k, length) for k, length in enumerate(shape)])
        return layout.resized(shapes), tuple(sizes.items())

    def grouped(self, cases: list[Case]) -> dict[Layout, list[Case]]:
        """The cases by the layout that they are padded to."""
        exact, families, groups = defaultdict(list), defaultdict(dict), defaultdict(list)
        for case in cases:
            exact[case.layout].append(case)
        for layout, members in exact.items():
            named, sizes = self.named(layout)
            families[named][sizes] = members
        for named, by_size in families.items():
            family = self._families.get(named) or _Family(named, next(iter(by_size)))
            self._families[named] = family
            chosen = family.choose({sizes: len(members) for sizes, members in by_size.items()})
            for sizes, members in by_size.items():
                groups[chosen[sizes]] += members
        return groups


class _Family:
    """The shapes for layouts that differ only in the lengths of their named axes.

    An axis that varies is rounded up to a power of two. A case then borrows the smallest shape
    that holds it, until the padding in that shape has cost as much as a compilation.
    """

    def __init__(self, named: Layout, first: Sizes):
        self.named, self.first = named, dict(first)
        self._layout = functools.cache(self._resized)
        self.varying: set[str] = set()
        # For each shape in use, the bytes of padding that it has taken.
        self.waste: Counter[Sizes] = Counter()

    def choose(self, window: dict[Sizes, int]) -> dict[Sizes, Layout]:
        self.varying |= {axis for sizes in window for axis, n in sizes if n != self.first[axis]}
        rounded = {sizes: self._rounded(sizes) for sizes in window}
        counts: Counter[Sizes] = Counter()
        for sizes, count in window.items():
            counts[rounded[sizes]] += count
        envelope = tuple(map(max, zip(*counts, strict=True)))
        chosen = {
            sizes: self._layout(self._shape_for(sizes, counts[sizes], envelope))
            for sizes in sorted(counts, key=self._nbytes, reverse=True)
        }
        return {sizes: chosen[rounded[sizes]] for sizes in window}

    def _rounded(self, sizes: Sizes) -> Sizes:
        return tuple((axis, padded_length(n) if axis in self.varying else n) for axis, n in sizes)

    def _resized(self, sizes: Sizes) -> Layout:
        length = dict(sizes)
        return self.named.resized([length.get(n, n) for n in x.shape] for x in self.named.slots)

    def _nbytes(self, sizes: Sizes) -> int:
        return self._layout(sizes).nbytes

    def _shape_for(self, sizes: Sizes, count: int, envelope: Sizes) -> Sizes:
        holding = [s for s in self.waste if all(a <= b for a, b in zip(sizes, s, strict=True))]
        best = min(holding, key=self._nbytes, default=envelope)
        waste = count * (self._nbytes(best) - self._nbytes(sizes))
        # The threshold rises, so that a wide mix of sizes still ends at a few dozen shapes.
        if waste and self.waste[best] + waste > _WORTH_COMPILING * 2 ** (len(self.waste) / 4):
            if holding:
                self.waste[best] = 0
            best, waste = sizes, 0
        self.waste[best] += waste
        return best
