"""A user's function is traced anew on each call, and compiled once for each traced program.

`jax.jit` keeps the globals and arrays that it first saw. Here the arrays that a function reads
become arguments, and all else that it reads shows in the digest of its program.
"""

import functools
import hashlib
import math
import re
import weakref
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import Tracer, eval_jaxpr
from jax.extend.core import Literal

from jaxbounds._numerics.compilation import compiled
from jaxbounds._numerics.trees import STATIC

Function = TypeVar("Function", bound=Callable[..., Any])

_LACK_OF_MEMORY = re.compile(
    "resource.exhausted|out.of.memory|bad_alloc|alloc_failed|failed to allocate", re.IGNORECASE
)


class Summary(NamedTuple):
    """What one pass over a traced program finds.

    Attributes:
        digest: Of its operations and numbers, the same in every process. Names and the rules of
            derivatives are left out.
        outside: The callbacks and mutable arrays that it reaches, which no digest describes.
        prints: Its debug prints and callbacks, which change no result.
        largest: The bytes of the largest array that it computes.
        operations: The name of each, with the name of a type that it gives.
    """

    digest: str
    outside: tuple[Any, ...]
    prints: tuple[Any, ...]
    largest: int
    operations: frozenset[tuple[str, str]]


@dataclass(frozen=True)
class Program:
    """A traced function without the arrays that it reads. Equal programs share compiled code."""

    summary: Summary
    result_tree: Any
    # The trees of two dataclasses can compare equal, where their text differs.
    result_text: str
    jaxpr: Any = field(compare=False, repr=False)


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Snapshot:
    """A function as it is now, for arguments of one shape and type.

    It is a pytree whose leaves are the arrays that the function reads, so it can be an argument
    of a compiled function. That may `vmap` it, but takes gradients inside it: two snapshots that
    differ only in a custom derivative are equal.
    """

    program: Program = field(metadata=STATIC)
    constants: list[Any]

    def __call__(self, *arguments: Any) -> Any:
        results = eval_jaxpr(self.program.jaxpr, [], *self.constants, *jax.tree.leaves(arguments))
        return self.program.result_tree.unflatten(results)


def snapshot(function: Callable[..., Any], *arguments: Any) -> tuple[Snapshot, Any]:
    """`function` traced on arrays or `ShapeDtypeStruct`s, and the shapes of its result."""
    # JAX remembers the trace of a function that it has met, so it gets a new one.
    closed, result = jax.make_jaxpr(lambda *a: function(*a), return_shape=True)(*arguments)
    tree = jax.tree.structure(result)
    # JAX reuses its conversion of a NumPy array while that lives, even after a write to the array.
    # So neither the program nor the snapshot may keep one.
    on_device = jax.Array | jax.Ref | Tracer
    constants = [c if isinstance(c, on_device) else np.array(c) for c in closed.consts]
    jaxpr = closed.jaxpr.replace(constvars=[], invars=closed.jaxpr.constvars + closed.jaxpr.invars)
    return Snapshot(Program(_summary(jaxpr), tree, str(tree), jaxpr), constants), result


def in_shard_map() -> bool:
    """There the trace has to be the caller's, since its types say over which axes values vary."""
    return bool(jax.sharding.get_abstract_mesh().manual_axes)


def retraced(function: Function, light: bool = False) -> Function:
    """`jax.jit(function)` that sees every change. `light` compiles sooner, and runs slower."""

    def call(*arguments: Any) -> Any:
        if in_shard_map():
            return function(*arguments)
        return run_snapshot(light, snapshot(function, *arguments)[0], *arguments)

    return cast(Function, call)


@functools.partial(compiled, static_argnums=0, size=lambda light, *_: 1 if light else math.inf)
def run_snapshot(light: bool, function: Snapshot, *arguments: Any) -> Any:
    return function(*arguments)


def is_out_of_memory(error: BaseException) -> bool:
    """Whether a device or the host lacked memory, when compiling, moving data or running.

    JAX raises `JaxRuntimeError`, and `ValueError` from a compiled function's second call on.
    """
    if isinstance(error, RuntimeError | ValueError):
        return bool(_LACK_OF_MEMORY.search(str(error)))
    return isinstance(error, MemoryError)


def array_digest(array: Any) -> str:
    """A hash of an array's type, shape and every digit."""
    if isinstance(array, jax.Ref):
        array = array[...]
    if isinstance(array, jax.Array) and jnp.issubdtype(array.dtype, jax.dtypes.prng_key):
        array = jax.random.key_data(array)
    array = np.asarray(array)
    sha = hashlib.sha256(f"{array.dtype.name}{array.shape}".encode())
    sha.update(array.ravel().view(np.uint8).data)
    return sha.hexdigest()


# Most of a program is calls of functions that JAX has traced before, so their summaries are kept.
_summaries: weakref.WeakKeyDictionary[Any, Summary] = weakref.WeakKeyDictionary()


def _summary(jaxpr: Any) -> Summary:
    sha, outside, prints, sizes, operations = hashlib.sha256(), [], [], [1], set()
    variables = [*jaxpr.constvars, *jaxpr.invars, *(v for e in jaxpr.eqns for v in e.outvars)]
    numbers = {id(variable): k for k, variable in enumerate(variables)}

    def described(item: Any) -> Any:
        if id(item) in numbers:
            return numbers[id(item)]
        if isinstance(item, tuple | list):
            return list(map(described, item))
        if isinstance(item, Literal):
            return str(item.aval), array_digest(item.val)
        if isinstance(item, jax.Ref):
            return outside.append(id(item))
        if hasattr(item, "__array__") and not isinstance(item, type):
            return array_digest(item)
        if hasattr(item, "eqns"):
            if item not in _summaries:
                _summaries[item] = _summary(getattr(item, "jaxpr", item))
            inner = _summaries[item]
            outside.extend(inner.outside)
            prints.extend(inner.prints)
            sizes.append(inner.largest)
            operations.update(inner.operations)
            return inner.digest, described(getattr(item, "consts", ()))
        return None if callable(item) and not isinstance(item, type) else repr(item)

    for equation in jaxpr.eqns:
        options = sorted(item for item in equation.params.items() if item[0] != "name")
        inputs = described([equation.invars, options])
        text = repr((equation.primitive.name, equation.ctx, inputs))
        functions = [v for _, v in options if callable(v) and not isinstance(v, type)]
        if equation.primitive.name.startswith("debug"):
            prints.append((sha.hexdigest(), text, *functions))
            continue
        sha.update(text.encode())
        # Beside an inner program, a function is only a rule for transforming it.
        if not any(hasattr(part, "eqns") for part in jax.tree.leaves(options)):
            outside += functions
        arrays = [v.aval for v in equation.outvars if hasattr(v.aval, "dtype")]
        sizes += [array.size * array.dtype.itemsize for array in arrays]
        operations.update((equation.primitive.name, array.dtype.name) for array in arrays)
    sha.update(repr(([str(v.aval) for v in variables], described(jaxpr.outvars))).encode())
    return Summary(
        sha.hexdigest(), tuple(outside), tuple(prints), max(sizes), frozenset(operations)
    )
