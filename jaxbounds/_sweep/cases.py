"""A case as the sweep holds it: NumPy arrays, and a hashable layout for all the rest."""

import functools
import math
import numbers
from collections.abc import Container, Iterable, Mapping
from decimal import Decimal
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxbounds._numerics import checks
from jaxbounds._numerics.padding import padded
from jaxbounds._numerics.pairing import paired_features, require_paired

# The arguments whose rows belong together. Arrays have no index, so it is compared beforehand.
_PAIRED = "X", "y", "Y", "predicted", "mask"


class Slot(NamedTuple):
    """The place of an array. A string in `shape` names an axis that may be padded."""

    shape: tuple[Any, ...]
    dtype: np.dtype
    key_type: Any = None


class Static(NamedTuple):
    """A value that is compiled in. Its type keeps 1, 1.0 and True apart."""

    kind: type
    value: Any


class Layout(NamedTuple):
    """Arguments without their numbers. Trees of two dataclasses can be equal, but not in `text`."""

    tree: Any
    text: str
    leaves: tuple[Slot | Static, ...]

    @property
    def slots(self) -> list[Slot]:
        return [leaf for leaf in self.leaves if isinstance(leaf, Slot)]

    @property
    def nbytes(self) -> int:
        return sum(math.prod(slot.shape) * slot.dtype.itemsize for slot in self.slots)

    def resized(self, shapes: Iterable[Iterable[Any]]) -> "Layout":
        remaining = map(tuple, shapes)
        leaves = (x._replace(shape=next(remaining)) if type(x) is Slot else x for x in self.leaves)
        return self._replace(leaves=tuple(leaves))

    def arguments(self, arrays: Iterable[Any]) -> dict[str, Any]:
        """The keyword arguments, with the next of `arrays` in each slot."""
        remaining = iter(arrays)

        def filled(leaf: Slot | Static) -> Any:
            if isinstance(leaf, Static):
                return leaf.value
            if leaf.key_type is not None:
                return jax.random.wrap_key_data(next(remaining), impl=leaf.key_type)
            return next(remaining)

        return self.tree.unflatten(map(filled, self.leaves))


class Case(NamedTuple):
    """Keyword arguments, taken apart. A sweep adds their position, and a digest if it needs one.

    `origins` has the `origin` of each array.
    """

    layout: Layout
    arrays: list[np.ndarray]
    position: int = 0
    digest: str = ""
    origins: tuple[str, ...] = ()

    def arguments(self) -> dict[str, Any]:
        return self.layout.arguments(self.arrays)

    def padded_to(self, layout: Layout) -> "Case":
        pairs = zip(self.arrays, layout.slots, strict=True)
        return self._replace(arrays=[padded(array, *slot.shape) for array, slot in pairs])


def pack_shared(arguments: Mapping[str, Any]) -> Case:
    """Arrays go into slots, and everything else is static."""
    return _flattened(dict(arguments), traces_numbers=False)


class Packer:
    """Numbers, lists of numbers and arrays go into slots. `masked` adds a mask of the rows."""

    def __init__(self, padded: Container[str], masked: bool):
        self.padded, self.masked = padded, masked
        # Most cases are plain arrays of a few shapes. Each has its layout, and any added mask.
        self._known: dict[Any, tuple[Layout, dict[str, Any]]] = {}

    def __call__(self, case: Any, position: int, copy: bool) -> Case:
        form = None
        if type(case) is dict and {*map(type, case.values())} == {np.ndarray}:
            form = tuple([(name, array.shape, array.dtype) for name, array in case.items()])
        if form in self._known:
            layout, added = self._known[form]
            arrays = [case.get(name, mask) for name, mask in added.items()]
            origins = ("numpy",) * len(arrays)
        else:
            layout, arrays, *_, origins = _flattened(self._completed(case), traces_numbers=True)
            named = dict(zip(argument_names(layout.tree), arrays, strict=False))
            if form and len(self._known) < 1024 and all(named[k] is case[k] for k in case):
                self._known[form] = layout, named | dict.fromkeys(case)
        arrays = [array.copy() for array in arrays] if copy else arrays
        return Case(layout, arrays, position, origins=origins)

    def _completed(self, case: Any) -> dict[str, Any]:
        if not isinstance(case, Mapping):
            raise TypeError(
                f"A case must be a dict of the function's arguments, got {type(case).__name__}. "
                'Write it as {"X": X}.'
            )
        case = dict(case)
        require_paired(**{name: case[name] for name in _PAIRED if name in case})
        paired_features(**{name: case[name] for name in ("X", "U", "beta", "F") if name in case})
        for name, value in case.items():
            is_list = isinstance(value, list) and _holds_numbers(value)
            if is_list or (name in self.padded and value is not None and not _is_array(value)):
                case[name] = as_numbers(name, value)
        rows: Any = case.get("X", case.get("y"))
        if self.masked and case.get("mask") is None and np.ndim(rows):
            case["mask"] = np.ones(np.shape(rows)[0], bool)
        return case


def _flattened(arguments: dict[str, Any], traces_numbers: bool) -> Case:
    leaves, tree = jax.tree.flatten(arguments)
    kinds, arrays, origins = [], [], []
    for name, leaf in zip(argument_names(tree), leaves, strict=True):
        is_number, key_type = isinstance(leaf, numbers.Number | np.generic), None
        if not (traces_numbers if is_number else _is_array(leaf)):
            kinds.append(Static(type(leaf), leaf))
            continue
        if isinstance(leaf, jax.Array) and jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key):
            leaf, key_type = jax.random.key_data(leaf), jax.random.key_impl(leaf)
        arrays.append(as_numbers(name, leaf))
        origins.append(origin(leaf))
        kinds.append(Slot(arrays[-1].shape, arrays[-1].dtype, key_type))
    return Case(Layout(tree, str(tree), tuple(kinds)), arrays, origins=tuple(origins))


def origin(value: Any) -> str:
    """Whose number it is. Python, NumPy and JAX have their own rules for overflow and indices."""
    if type(value) in (bool, int, float, complex):
        return "python"
    return "jax" if isinstance(value, jax.Array) else "numpy"


def _is_array(value: Any) -> bool:
    return not isinstance(value, type) and (hasattr(value, "__array__") or hasattr(value, "nnz"))


@functools.lru_cache(maxsize=64)
def argument_names(tree: Any) -> list[str]:
    """For each leaf, the argument that holds it."""
    children = zip(tree.node_data()[1], tree.children(), strict=True)
    return [name for name, child in children for _ in range(child.num_leaves)]


def _holds_numbers(value: Any) -> bool:
    while isinstance(value, list | tuple) and value:
        value = value[0]
    return isinstance(value, numbers.Number | np.bool_)


def as_numbers(name: str, value: Any) -> np.ndarray:
    """An array in the machine's byte order, with every digit of `value`."""
    if hasattr(value, "toarray"):
        return checks.dense(name, value)
    try:
        array = np.asarray(value)
        if isinstance(value, np.ma.MaskedArray) and np.ma.is_masked(value):
            raise TypeError("its masked cells would count")
        if array.dtype.kind in "SUMm":
            raise TypeError("it holds text or dates")
        if array.dtype == object:
            array = array.astype(float)
        if array.dtype.kind == "f" and array.dtype is not getattr(value, "dtype", None):
            _require_same_integers(value, array)
    except (TypeError, ValueError) as error:
        raise TypeError(f"{name} must be a rectangular array of numbers: {error}") from None
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))


def _require_same_integers(given: Any, floats: np.ndarray) -> None:
    """NumPy turns integers into floats where they stand beside floats or gaps."""
    is_large = np.isfinite(floats) & (abs(floats) >= np.float64(2**53))
    if not is_large.any():
        return
    import narwhals as nw

    if hasattr(given, "astype"):
        given = given.astype(object)
    elif hasattr(table := nw.from_native(given, pass_through=True, allow_series=True), "to_native"):
        given = table.to_list() if isinstance(table, nw.Series) else table.rows()
    cells = np.asarray(given, object)[is_large]
    if any(isinstance(x, numbers.Integral | Decimal) and float(x) != int(x) for x in cells):
        raise TypeError(
            "no type of 64 bits holds all its numbers. Pass its integers as an int64 array of "
            "their own, or subtract an offset."
        )
