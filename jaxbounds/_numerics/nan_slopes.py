"""A derivative that comes out as NaN raises, wherever reverse mode runs on concrete numbers."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

import jax
import numpy as np
from jax.core import Tracer
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

Function = TypeVar("Function", bound=Callable[..., Any])

_NO_SLOPE = (
    "jaxbounds has no derivative at these numbers. The usual causes are a constant that is 0 or "
    "too small for float64 to resolve, and a solver that stopped early. Raise the constant or "
    "pass it through jax.lax.stop_gradient, or allow more steps."
)


def refusing_nan_slopes(function: Function) -> Function:
    """The same function. A NaN in its results, or in their cotangents, passes as usual."""

    @functools.wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Any:
        if not any(map(_is_watchable, jax.tree.leaves(arguments))):
            return function(*arguments, **keywords)
        excuses = []

        def refuse() -> None:
            if not excuses:
                raise NotImplementedError(_NO_SLOPE)

        results = function(*_watched(arguments, refuse), **keywords)
        values = [x.to_concrete_value() for x in jax.tree.leaves(results) if _is_watchable(x)]
        excuses += [True for value in values if np.isnan(value).any()]
        return _watched(results, lambda: excuses.append(True))

    return cast(Function, call)


def _is_watchable(leaf: Any) -> bool:
    """Whether it is being differentiated, outside `jit` and `vmap`."""
    return isinstance(leaf, Tracer) and leaf.to_concrete_value() is not None


def _watched(tree: Any, on_nan: Callable[[], None]) -> Any:
    """The same tree. A NaN in a leaf's cotangent calls `on_nan`."""

    def watch(leaf: Any) -> Any:
        return _identity.bind(leaf, on_nan=on_nan) if _is_watchable(leaf) else leaf

    return jax.tree.map(watch, tree)


def _checked_cotangent(cotangent: Any, _: Any, *, on_nan: Callable[[], None]) -> list[Any]:
    if not isinstance(cotangent, Tracer | ad.Zero) and np.isnan(cotangent).any():
        on_nan()
    return [cotangent]


_identity = Primitive("watched_cotangent")
_identity.def_impl(lambda x, on_nan: x)
_identity.def_abstract_eval(lambda x, on_nan: x)
ad.deflinear2(_identity, _checked_cotangent)
batching.defvectorized(_identity)
mlir.register_lowering(_identity, lambda _, x, on_nan: [x])
