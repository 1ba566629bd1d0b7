"""Hashes that tell one sweep's inputs from another's, and are the same in every process."""

import dataclasses
import functools
import hashlib
import inspect
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np

from jaxbounds._numerics.host_numbers import device_type
from jaxbounds._numerics.precision import subtracted
from jaxbounds._sweep.cases import Case, Static, pack_shared
from jaxbounds._sweep.task import Task

# Release 0.1 rounded the rows of these terms before it combined them. A class now holds the result.
_COMBINED = {"poset", "must_link", "smoothness", "graph_smoothness", "ellipsoid", "quadratic"}


def digest(case: Case) -> str:
    """A hash of the arguments' names and values."""
    tree, _, leaves = case.layout
    statics = [described(leaf.value) if isinstance(leaf, Static) else None for leaf in leaves]
    shapes = [(array.shape, array.dtype.name) for array in case.arrays]
    sha = hashlib.sha256(repr((_structure(tree), statics, shapes)).encode())
    for array in case.arrays:
        sha.update(array.ravel().view(np.uint8).data)
    return sha.hexdigest()


def first_version_digest(case: Case) -> str:
    """The hash in a folder of version 1, which is that of plain matrices in JAX's types."""
    with np.errstate(all="ignore"):
        layout, arrays, *_ = pack_shared(subtracted(case.arguments()))
        return digest(Case(layout, [array.astype(device_type(array.dtype)) for array in arrays]))


def has_computed_terms(arguments: Any) -> bool:
    """Whether a class holds numbers that release 0.1 may have computed with other roundings."""

    def is_term(node: Any) -> bool:
        return hasattr(node, "with_constant")

    # A constant in JAX's own type may come from `relative`, `around` or a descent.
    return any(
        term.name in _COMBINED or term.constant.dtype == device_type(term.constant.dtype)
        for term in filter(is_term, jax.tree.leaves(arguments, is_leaf=is_term))
    )


def identity(task: Task, hashed: Callable[[Case], str] = digest) -> dict[str, Any]:
    """All that the results depend on, apart from the cases and the function."""
    return {
        "key": None if task.key is None else np.asarray(jax.random.key_data(task.key)).tolist(),
        "floats": device_type(float).name,
        "shared": hashed(pack_shared(task.shared)),
        "grid": hashed(pack_shared(task.points)),
    }


def function_name(fn: Any) -> str:
    """The name of a function. That of a partial one, under `jit` too, has a hash of its values."""
    inner = inspect.unwrap(fn)
    if isinstance(inner, functools.partial):
        bound = pack_shared({"arguments": inner.args, "keywords": inner.keywords})
        return f"{function_name(inner.func)}[{first_version_digest(bound)[:16]}]"
    return getattr(fn, "__name__", None) or described(fn)


def _structure(tree: Any) -> list[Any]:
    """The keys and the static fields of a pytree, such as the exponent of a norm."""
    return [described(tree.node_data()), *map(_structure, tree.children())]


def described(value: Any, holders: tuple[int, ...] = ()) -> str:
    """Like `repr`, but without memory addresses, and with every digit of every array inside."""
    if value is None or isinstance(value, str | int | float | np.generic):
        return repr(value)
    if id(value) in holders:
        return "…"
    part = functools.partial(described, holders=(*holders, id(value)))
    if isinstance(value, list | tuple):
        return repr(list(map(part, value)))
    if isinstance(value, set | frozenset):
        return repr(sorted(map(part, value)))
    if isinstance(value, Mapping):
        return repr(sorted(map(part, value.items())))
    if isinstance(value, functools.partial) or hasattr(value, "__name__"):
        return function_name(value)
    if hasattr(value, "__array__"):
        try:
            return first_version_digest(pack_shared({"array": value}))
        except TypeError:
            return part(np.asarray(value).tolist())
    if dataclasses.is_dataclass(value):
        state = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    elif not jax.tree_util.all_leaves([value]):
        leaves, tree = jax.tree.flatten(value)
        state = leaves, _structure(tree)
    elif type(value).__repr__ is object.__repr__:
        # Unlike `__dict__`, this has the slots too.
        state = object.__getstate__(value)
    else:
        return repr(value)
    return type(value).__name__ + hashlib.sha256(part(state).encode()).hexdigest()
