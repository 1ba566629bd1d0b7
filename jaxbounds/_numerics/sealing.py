"""A program sealed in one primitive, so that the caller's settings never reach into it.

JAX reads its flags and the mesh again whenever it batches, differentiates, transposes or lowers a
program. Each rule here sets them: no mesh, the standard promotion and, if `wide`, 64-bit types.
Only at the boundary do arrays have the caller's types. A sealed function closes over no tracer.
"""

import contextlib
import functools
import inspect
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.core import eval_jaxpr
from jax.experimental.compute_on import compute_on
from jax.experimental.xla_metadata import set_xla_metadata
from jax.extend.core import Primitive, jaxpr_as_fun
from jax.extend.mlir import ir
from jax.extend.mlir.dialects import stablehlo
from jax.interpreters import ad, batching, mlir
from jax.sharding import AbstractMesh, PartitionSpec

from jaxbounds._numerics import device
from jaxbounds._numerics.bits import packed, unpacked
from jaxbounds._numerics.precision import enable_x64

_sealed = Primitive("sealed")
_sealed.multiple_results = True
# Newer JAX would want a rule for any high-level primitive inside. Lowering sees to those.
_sealed.is_high = lambda *_, **__: False  # pyright: ignore[reportAttributeAccessIssue]


@contextlib.contextmanager
def own_settings(wide: bool) -> Iterator[None]:
    """Those under which the library's programs are traced."""
    with (
        enable_x64(True) if wide else contextlib.nullcontext(),
        jax.numpy_rank_promotion("allow"),
        jax.numpy_dtype_promotion("standard"),
        jax.sharding.use_abstract_mesh(AbstractMesh((), ())),
    ):
        yield


def meets_other_settings(tree: Any) -> bool:
    """Whether a function of these arrays would be traced under a mesh or strict promotion."""
    values = jax.config.values
    if values["jax_numpy_rank_promotion"] != "allow":
        return True
    if values["jax_numpy_dtype_promotion"] != "standard":
        return True
    arrays = [leaf for leaf in jax.tree.leaves(tree) if isinstance(leaf, jax.Array)]
    meshes = [jax.sharding.get_abstract_mesh(), *(jax.typeof(x).sharding.mesh for x in arrays)]
    return not all(mesh.empty for mesh in meshes)


def call_sealed(function: Callable[..., Any], *arguments: Any, wide: bool) -> Any:
    """`function(*arguments)`, for pytrees of arrays."""
    program, results = _traced(function, arguments, wide)
    leaves = jax.tree.leaves(varying_alike(arguments))
    return jax.tree.structure(results).unflatten(_sealed.bind(*leaves, program=program, wide=wide))


def _traced(function: Callable[..., Any], arguments: Any, wide: bool) -> tuple[Any, Any]:
    shapes = jax.tree.map(lambda leaf: _shape(jax.typeof(leaf)), arguments)
    with own_settings(wide):
        return jax.make_jaxpr(function, return_shape=True)(*shapes)


def _shape(aval: Any) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(aval.shape, aval.dtype, weak_type=aval.weak_type)


def varying_alike(tree: Any) -> Any:
    """Under `shard_map`, each leaf varies over every mesh axis over which any of them does."""

    def axes(array: Array) -> frozenset:
        aval: Any = jax.typeof(array)
        return aval.manual_axis_type.varying if hasattr(aval, "manual_axis_type") else aval.vma

    vary = functools.partial(lax.pcast, to="varying") if hasattr(lax, "pcast") else lax.pvary  # pyright: ignore
    every = frozenset().union(*map(axes, jax.tree.leaves(tree)))
    return jax.tree.map(lambda x: vary(x, tuple(every - axes(x))) if every - axes(x) else x, tree)


def _sharded(array: Array, spec: Any) -> Array:
    """The primitive's results are typed as replicated. The compiler still splits its work."""
    if all(axis is None for axis in spec):
        return array
    return jax.sharding.reshard(array, jax.typeof(array).sharding.update(spec=spec))


@_sealed.def_impl
def _run(*arrays: Any, program: Any, wide: bool) -> Any:
    with own_settings(wide):
        return jaxpr_as_fun(program)(*arrays)


@_sealed.def_abstract_eval
def _types(*avals: Any, program: Any, wide: bool) -> Any:
    on_mesh = next((aval for aval in avals if not aval.sharding.mesh.empty), None)
    if on_mesh is None:
        return program.out_avals
    sharding = on_mesh.sharding.update(spec=PartitionSpec())
    return [
        on_mesh.update(shape=out.shape, dtype=out.dtype, weak_type=out.weak_type, sharding=sharding)
        for out in program.out_avals
    ]


def _batch(arrays: Sequence[Array], axes: Sequence[Any], *, program: Any, wide: bool) -> Any:
    results = call_sealed(jax.vmap(jaxpr_as_fun(program), tuple(axes)), *arrays, wide=wide)
    array, axis = next(pair for pair in zip(arrays, axes, strict=True) if pair[1] is not None)
    spec = PartitionSpec(jax.typeof(array).sharding.spec[axis])
    return [_sharded(result, spec) for result in results], [0] * len(results)


def _of_some(program: Any, arrays: Sequence[Any], inputs: list[int], outputs: list[int]) -> Any:
    """Some of the program's results, as a function of some of its arguments, and all results."""

    def function(*chosen: Array) -> Any:
        replaced = dict(zip(inputs, chosen, strict=True))
        results = jaxpr_as_fun(program)(*(replaced.get(i, x) for i, x in enumerate(arrays)))
        return [results[i] for i in outputs], results

    return function


def _jvp(arrays: Sequence[Array], tangents: Sequence[Any], *, program: Any, wide: bool) -> Any:
    """One program gives the results and the residuals, and a linear one takes those."""
    moving = [i for i, tangent in enumerate(tangents) if not isinstance(tangent, ad.Zero)]
    real = [i for i, out in enumerate(program.out_avals) if jnp.issubdtype(out.dtype, np.inexact)]
    linear = None

    def linearized(*arrays: Array) -> Any:
        nonlocal linear
        point = [arrays[i] for i in moving]
        function = _of_some(program, arrays, moving, real)
        _, push, results = jax.linearize(function, *point, has_aux=True)
        # Tracing `push` gathers all that it closes over.
        linear = jax.make_jaxpr(push)(*point)
        return results, [jnp.asarray(residual) for residual in linear.consts]

    forward, _ = _traced(linearized, tuple(arrays), wide)
    count = len(program.out_avals)

    def with_residuals(*arrays: Array) -> Any:
        outputs = jaxpr_as_fun(forward)(*arrays)
        return outputs[:count], packed(outputs[count:])

    def push(arrays: Any, residuals: Any, changes: list[Array]) -> Any:
        recalled = _recalled(lambda *x: jaxpr_as_fun(forward)(*x)[count:], arrays, residuals)
        assert linear is not None
        return eval_jaxpr(linear.jaxpr, recalled, *changes)

    results, residuals = call_sealed(with_residuals, *arrays, wide=wide)
    pushed = call_sealed(push, tuple(arrays), residuals, [tangents[i] for i in moving], wide=wide)
    changes = dict(zip(real, pushed, strict=True))
    zeros = [ad.Zero(jax.typeof(result).to_tangent_aval()) for result in results]
    return results, [changes.get(i, zero) for i, zero in enumerate(zeros)]


def _recalled(compute: Callable[..., Any], arrays: Any, residuals: Any) -> Any:
    """The stored residuals. Bits have no derivative, so a second one computes them again."""
    recall = jax.custom_jvp(lambda _, residuals: unpacked(residuals))
    # Under `vmap` all stored ones are batched, and the rule's results have to match them.
    recall.defjvp(lambda x, changes: (recall(*x), jax.jvp(compute, x[0], changes[0])[1]))
    return recall(arrays, residuals)


def _transpose(cotangents: Sequence[Any], *arrays: Any, program: Any, wide: bool) -> Any:
    unknown = [i for i, array in enumerate(arrays) if ad.is_undefined_primal(array)]
    used = [i for i, cotangent in enumerate(cotangents) if not isinstance(cotangent, ad.Zero)]
    if not used:
        return [None] * len(arrays)

    def pull(known: list[Any], cotangents: list[Array]) -> Any:
        function = _of_some(program, known, unknown, used)
        shapes = [_shape(arrays[i].aval) for i in unknown]
        return jax.linear_transpose(lambda *x: function(*x)[0], *shapes)(cotangents)

    known = [None if i in unknown else array for i, array in enumerate(arrays)]
    pulled = call_sealed(pull, known, [cotangents[i] for i in used], wide=wide)
    results = dict(zip(unknown, pulled, strict=True))
    return [
        _sharded(results[i], array.aval.sharding.spec) if i in results else None
        for i, array in enumerate(arrays)
    ]


def _lower(context: Any, *arrays: Any, program: Any, wide: bool, on_tpu: bool = False) -> Any:
    function = jaxpr_as_fun(program)
    if wide and (on_tpu or device.pretends_tpu()):
        exported = context.module_context.lowering_parameters.for_export
        function = functools.partial(_offloaded if exported else _called_back, program)
    context = context.replace(avals_in=program.in_avals, avals_out=program.out_avals)
    if wide and context.dim_var_values:
        context = _with_64_bit_indices(context)
    with own_settings(wide):
        return mlir.lower_fun(function)(context, *arrays)


def _with_64_bit_indices(context: Any) -> Any:
    """An export for several platforms passes around a default int that names the platform."""
    index = ir.RankedTensorType.get((), ir.IntegerType.get_signless(64))
    values = [stablehlo.convert(index, value) for value in context.dim_var_values]
    module = context.module_context.replace(lowering_cache={}, cached_primitive_lowerings={})
    return context.replace(dim_var_values=values, module_context=module)


def _called_back(program: Any, *arrays: Array) -> Any:
    """A TPU's float64 is a pair of float32, for which no proof holds. So the host does the work."""
    on_cpu = jax.jit(lambda *bits: packed(jaxpr_as_fun(program)(*unpacked(bits))))

    def on_host(*bits: Any) -> Any:
        with own_settings(wide=True), device.on_host():
            return on_cpu(*bits)

    bits = packed(arrays)
    return unpacked(jax.pure_callback(on_host, jax.eval_shape(on_cpu, *bits), *bits))


def _offloaded(program: Any, *arrays: Array) -> Any:
    """An export cannot hold a callback, so XLA is asked for the host. If it declines: NaN."""

    @jax.jit
    def on_host(*arrays: Array) -> Any:
        one, last_digit = lax.optimization_barrier((jnp.float64(1), jnp.float64(2.0**-52)))
        is_ieee = (one + last_digit > one) & (one + last_digit / 4 == one) & (last_digit**4 > 0)
        return [
            jnp.where(is_ieee, x, jnp.nan) if jnp.issubdtype(x.dtype, np.floating) else x
            for x in jaxpr_as_fun(program)(*arrays)
        ]

    if jax.__version_info__ < (0, 10):
        # There `compute_on` refuses a program that was traced outside it.
        with set_xla_metadata(_xla_compute_type="host"):
            return on_host(*arrays)
    offload: Any = compute_on
    if "out_memory_spaces" not in inspect.signature(compute_on).parameters:
        return offload("device_host")(on_host)(*arrays)
    space = jax.memory.Space.Device
    return offload(on_host, compute_type="device_host", out_memory_spaces=space)(*arrays)


batching.primitive_batchers[_sealed] = _batch
ad.primitive_jvps[_sealed] = _jvp
ad.primitive_transposes[_sealed] = _transpose
mlir.register_lowering(_sealed, _lower)
mlir.register_lowering(_sealed, functools.partial(_lower, on_tpu=True), platform="tpu")
