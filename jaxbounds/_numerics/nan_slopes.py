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
    "pass it through jax.lax.stop_gradient, or allow more steps. Under jax.jit only the missing "
    "slopes are NaN, and the others can be used."
)


def refusing_nan_slopes(function: Function) -> Function:
    """The same function. A NaN passes as usual after a result of NaN or +∞, or a NaN cotangent."""

    @functools.wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Any:
        if not any(map(_is_concrete_tracer, jax.tree.leaves(arguments))):
            return function(*arguments, **keywords)
        is_excused = False

        def excuse(number: Any) -> None:
            nonlocal is_excused
            is_excused |= _is_nan(number)

        def refuse(slope: Any) -> None:
            if _is_nan(slope) and not is_excused:
                raise NotImplementedError(_NO_SLOPE)

        results = function(*_each_watched(arguments, refuse), **keywords)
        for result in filter(_is_concrete_tracer, jax.tree.leaves(results)):
            is_excused |= not (np.asarray(result.to_concrete_value()) < np.inf).all()
        return _each_watched(results, excuse)

    return cast(Function, call)


def _is_concrete_tracer(leaf: Any) -> bool:
    """Whether it is being differentiated, outside `jit` and `vmap`."""
    return isinstance(leaf, Tracer) and leaf.to_concrete_value() is not None


def _is_nan(array: Any) -> bool:
    return not isinstance(array, Tracer) and bool(np.isnan(array).any())


def _each_watched(tree: Any, watch: Callable[[Any], None]) -> Any:
    return jax.tree.map(lambda x: watched(x, watch) if _is_concrete_tracer(x) else x, tree)


def watched(array: Any, watch: Callable[[Any], None]) -> Any:
    """The same array. Reverse mode passes its cotangent to `watch`, unless nothing uses it."""
    return _identity.bind(array, watch=watch)


def _transpose(cotangent: Any, _: Any, *, watch: Callable[[Any], None]) -> list[Any]:
    if not isinstance(cotangent, ad.Zero):
        watch(cotangent)
    return [cotangent]


_identity = Primitive("watched")
_identity.def_impl(lambda x, watch: x)
_identity.def_abstract_eval(lambda x, watch: x)
ad.deflinear2(_identity, _transpose)
batching.defvectorized(_identity)
mlir.register_lowering(_identity, lambda _, x, watch: [x])
