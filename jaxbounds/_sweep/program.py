"""The function of a sweep, compiled for batches and spread over the devices."""

import contextlib
import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from jaxbounds._numerics.chunks import scan_in_chunks
from jaxbounds._numerics.compilation import CPU_OPTIONS
from jaxbounds._numerics.host_numbers import device_type
from jaxbounds._numerics.padding import padded
from jaxbounds._numerics.precision import enable_x64
from jaxbounds._numerics.retrace import Program, Snapshot, snapshot
from jaxbounds._sweep.batches import Batch
from jaxbounds._sweep.cases import Layout, Slot
from jaxbounds._sweep.digits import Trace, in_fewest_bits, with_whole_constants
from jaxbounds._sweep.doubts import watched
from jaxbounds._sweep.task import Task

# The leaves of a batch, and for each case and point whether a plain loop could differ.
Computed = tuple[list[np.ndarray], np.ndarray]

_EACH, _ALL = PartitionSpec("cases"), PartitionSpec()
_GRID_POINTS_AT_ONCE = 16
# For one device: the most bytes of a batch's input, and of its largest intermediate array.
_CPU_BYTES = 2**24, 2**26


class Runner:
    """Runs batches of a task on this process's devices."""

    def __init__(self, task: Task, devices: Sequence[Any]):
        self.task, self.platform = task, devices[0].platform
        self.mesh = Mesh(np.array(devices), ("cases",), axis_types=(AxisType.Auto,))
        self._to_each, self._to_all = (NamedSharding(self.mesh, spec) for spec in (_EACH, _ALL))
        self.traced, self.watched = functools.cache(self._trace), functools.cache(self._watch)
        self._compiled, self._shared = functools.cache(self._compile), functools.cache(self._move)

    def _trace(self, layout: Layout) -> Trace:
        given = self.task.arrays(layout.slots, (0,))

        def trace(x64: bool, arrays: list[Any] = given) -> Trace:
            with _own_settings(x64):
                call = functools.partial(self.task.call, layout)
                function, result = snapshot(call, np.uint32(0), *map(_abstract, arrays))
            return Trace(function, result, x64, exact=function)

        is_wide = any(device_type(array.dtype) != array.dtype for array in given)
        found = in_fewest_bits(trace, is_wide, has_float64=self.platform != "tpu")
        return with_whole_constants(found, lambda: trace(True, list(map(_long, given))))

    def _watch(self, layout: Layout, rounds_settings: bool) -> Snapshot | None:
        with _own_settings(self.traced(layout).x64):
            return watched(self.traced(layout).function, rounds_settings)

    def capacity(self, layout: Layout, most: int) -> int:
        """How many such cases the devices' memory takes at once, up to `most`."""
        largest = self.traced(layout).function.program.summary.largest
        largest *= min(math.prod(self.task.grid_shape), _GRID_POINTS_AT_ONCE)
        memory = (self.mesh.devices[0].memory_stats() or {}).get("bytes_limit")
        inputs, intermediate = (2**28, memory // 32) if memory else _CPU_BYTES
        each = min(inputs // max(layout.nbytes, 1), intermediate // largest)
        # A power of two divides the usual numbers of cases.
        return min(most, self.mesh.size << max(each.bit_length() - 1, 0))

    def _move(self, x64: bool) -> Any:
        arrays = self.task.common.arrays, list(self.task.points.values())
        arrays = jax.tree.map(lambda a: a.astype(device_type(a.dtype), copy=False), arrays)
        return jax.device_put(arrays, self._to_all)

    def _compile(self, layout: Layout, size: int, rounds_settings: bool) -> Callable[..., Any]:
        trace = self.traced(layout)
        function = self.watched(layout, rounds_settings) or trace.function
        constants = [
            c if isinstance(c, jax.Ref) else jax.device_put(c, self._to_all)
            for c in function.constants
        ]
        cases = [
            jax.ShapeDtypeStruct((size, *x.shape), device_type(x.dtype), sharding=self._to_each)
            for x in [np.uint32(0), *layout.slots]
        ]
        fixed = constants, *self._shared(trace.x64)
        batched = _batched(function.program, self.mesh, self.platform)
        return functools.partial(batched.lower(*fixed, cases).compile(), *fixed)

    def prepare(self, batch: Batch) -> Callable[[], Computed]:
        """Compiles and moves a batch. The result computes its leaves and doubts, on any thread."""
        x64, count = self.traced(batch.layout).x64, len(batch.cases)
        length = len(jax.tree.leaves(self.traced(batch.layout).result))
        rounds_settings = self.traced(batch.layout).rounds_settings(self._numbers(batch))
        cases = batch.cases + batch.cases[:1] * (batch.size - count)
        with _own_settings(x64):
            compiled = self._compiled(batch.layout, batch.size, rounds_settings)
            arrays = [
                _stack([case.arrays[k] for case in cases], slot.shape, device_type(slot.dtype))
                for k, slot in enumerate(batch.layout.slots)
            ]
            positions = np.array([case.position for case in cases], np.uint32)
            moved = jax.device_put([positions, *arrays], self._to_each)

        def compute() -> Computed:
            with enable_x64(x64):
                # A view could keep the memory of the whole input alive.
                leaves = [np.asarray(leaf)[:count].copy() for leaf in compiled(moved)]
            results, doubts = leaves[:length], leaves[length:]
            return results, doubts[0] if doubts else np.zeros((count, *self.task.grid_shape), bool)

        return compute

    def would_round(self, batch: Batch) -> bool:
        """Whether the compiled code would get other numbers than a plain loop."""
        return self.traced(batch.layout).would_round(self._numbers(batch))

    def _numbers(self, batch: Batch) -> Iterator[np.ndarray]:
        own = (array for case in batch.cases for array in case.arrays)
        return itertools.chain(self.task.common.arrays, *self.task.axes.values(), own)


def _long(array: Any) -> Any:
    """Integers in 64 bits, but for the words of a key. Signed indices would add constants."""
    is_key = array.dtype == np.uint32 and array.shape[-1:] in ((2,), (4,))
    is_kept = is_key or array.dtype.kind not in "iu"
    return array if is_kept else Slot(array.shape, np.dtype(f"{array.dtype.kind}8"))


def _abstract(array: Any) -> jax.ShapeDtypeStruct:
    """A single number is weakly typed: as in an eager call, it widens no array."""
    is_weak = not array.shape and array.dtype in (np.float64, np.int64)
    return jax.ShapeDtypeStruct(array.shape, device_type(array.dtype), weak_type=is_weak)


@contextlib.contextmanager
def _own_settings(x64: bool) -> Iterator[None]:
    """A sweep has a mesh of its own, so the caller's is set aside."""
    with enable_x64(x64), jax.set_mesh(Mesh(np.empty((), object), ())):
        yield


@functools.lru_cache(maxsize=32)
def _batched(program: Program, mesh: Mesh, platform: str) -> Any:
    """It is kept, so a second sweep of an equal program is warm."""

    def batch(constants: list[Any], common: list[Any], points: list[Any], cases: list[Any]) -> Any:
        def one_case(position: Any, *own: Any) -> Any:
            at = functools.partial(Snapshot(program, constants), position, common, own)
            if not points:
                return at()

            def step(_: None, indices: Any) -> tuple[None, Any]:
                return None, jax.vmap(at)([values[indices] for values in points])

            return scan_in_chunks(step, None, jnp.arange(len(points[0])), _GRID_POINTS_AT_ONCE)

        return jax.tree.leaves(jax.vmap(one_case)(*cases))

    if mesh.size > 1:
        # Each device then runs its loops to their end, without waiting for the others.
        specs = {"in_specs": (_ALL, _ALL, _ALL, _EACH), "out_specs": _EACH}
        batch = jax.shard_map(batch, mesh=mesh, check_vma=False, **specs)
    return jax.jit(batch, compiler_options=(CPU_OPTIONS or None) if platform == "cpu" else None)


def _stack(arrays: list[np.ndarray], shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """The padded arrays, aligned to 64 bytes so that a CPU device takes them without a copy."""
    nbytes = len(arrays) * math.prod(shape) * dtype.itemsize
    memory = np.empty(nbytes + 64, np.uint8)
    stack = memory[-memory.ctypes.data % 64 :][:nbytes].view(dtype).reshape(len(arrays), *shape)
    parts = [array if array.shape == shape else padded(array, *shape) for array in arrays]
    np.concatenate(parts, axis=None, out=stack.reshape(-1), casting="unsafe")
    return stack
