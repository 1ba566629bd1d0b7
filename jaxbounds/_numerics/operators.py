"""Finds the operations of a traced function that a plain loop leaves to NumPy and Python.

Those are its operators and array methods, as long as they meet only the case's own numbers.
`jnp.add(x, y)` and `x.at[i]` are JAX's in a loop too, and trace to the same equations as `x + y`
and `x[i]`. Only an equation's traceback tells them apart.
"""

import itertools
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Literal

from jaxbounds._numerics.retrace import Snapshot

INDEXING = "gather", "dynamic_slice"
# Their own operators act on JAX's arrays, also in a loop.
_PACKAGES = tuple(
    str(folder / "_") for folder in (Path(jax.__path__[0]), Path(__file__).parents[1])
)


def host_inputs(function: Snapshot) -> list[Any]:
    """The variables of its arguments, and of the NumPy arrays that it reads."""
    pairs = itertools.zip_longest(function.program.jaxpr.invars, function.constants)
    return [v for v, constant in pairs if constant is None or isinstance(constant, np.ndarray)]


def variables(operands: Iterable[Any]) -> list[Any]:
    return [operand for operand in operands if not isinstance(operand, Literal)]


def on_host(jaxpr: Any, inputs: Iterable[Any], any_index: bool = True) -> list[Any]:
    """The host's equations, outside inner programs. NumPy also takes an index that JAX computed."""
    held, found = set(inputs), []
    for equation in jaxpr.eqns:
        is_indexing = any_index and equation.primitive.name in INDEXING
        operands = equation.invars[:1] if is_indexing else equation.invars
        if held.issuperset(variables(operands)) and _is_operator(equation):
            held.update(equation.outvars)
            found.append(equation)
    return found


def _is_operator(equation: Any) -> bool:
    frames = getattr(equation.source_info.traceback, "frames", ())
    return any(
        callee.function_name.startswith("_forward_") and not caller.file_name.startswith(_PACKAGES)
        for callee, caller in itertools.pairwise(frames)
    )


def closures(equation: Any) -> Iterator[tuple[Any, dict[Any, Any]]]:
    """Each inner program, and for those of its variables that it may close over, the operand."""
    for part in jax.tree.leaves(list(equation.params.values())):
        if hasattr(part, "eqns"):
            inner = getattr(part, "jaxpr", part)
            operands = equation.invars[len(equation.invars) - len(inner.invars) :]
            if equation.primitive.name == "jit":
                # What it closes over comes first, and has no name.
                operands = operands[: (inner.debug_info.arg_names or ()).count("")]
            pairs = zip(inner.invars, operands, strict=False)
            if bound := {own: given for own, given in pairs if own.aval == given.aval}:
                yield inner, bound


def on_inputs(jaxpr: Any, inputs: Iterable[Any]) -> Iterator[str]:
    """The names of the host's operations on the inputs, also where inner programs read them."""
    held = set(inputs)
    yield from (e.primitive.name for e in on_host(jaxpr, held) if variables(e.invars))
    for inner, bound in (pair for equation in jaxpr.eqns for pair in closures(equation)):
        yield from on_inputs(inner, (v for v, x in bound.items() if held & {*variables([x])}))


def widens(function: Snapshot) -> bool:
    """Whether integers or flags meet a Python float on the host, where they become float64."""
    return any(
        equation.params["weak_type"]
        and jnp.issubdtype(equation.params["new_dtype"], np.floating)
        and not jnp.issubdtype(equation.invars[0].aval.dtype, np.floating)
        for equation in on_host(function.program.jaxpr, host_inputs(function))
        if equation.primitive.name == "convert_element_type" and variables(equation.invars)
    )


def integer_constants(function: Snapshot, most_bytes: int = 8) -> set[int]:
    """Those that meet an array of such integers on the host. A trace wraps them into its type."""
    equations = on_host(function.program.jaxpr, host_inputs(function))
    indexing = *INDEXING, "min"  # JAX caps a long unsigned index.
    mixed = (e for e in equations if variables(e.invars) and e.primitive.name not in indexing)
    literals: list[Any] = [v for e in mixed for v in e.invars if isinstance(v, Literal)]
    integers = (v for v in literals if jnp.issubdtype(v.aval.dtype, np.integer))
    return {int(v.val) for v in integers if v.aval.dtype.itemsize <= most_bytes}
