"""The function of a sweep, compiled for batches and spread over the devices."""

import contextlib
import functools
import hashlib
import itertools
import json
import math
import uuid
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
from jaxbounds._numerics.retrace import Program, Snapshot, array_digest, snapshot
from jaxbounds._sweep.batches import Batch
from jaxbounds._sweep.cases import Layout
from jaxbounds._sweep.digits import Trace, in_fewest_bits
from jaxbounds._sweep.integers import may_wrap
from jaxbounds._sweep.task import Task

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
        self.traced, self.signature = functools.cache(self._trace), functools.cache(self._signature)
        self._compiled, self._shared = functools.cache(self._compile), functools.cache(self._move)
        self._shared_digests = functools.cache(lambda: list(map(array_digest, task.common.arrays)))

    def _trace(self, layout: Layout) -> Trace:
        given = self.task.arrays(layout.slots, (0,))

        def trace(x64: bool) -> Trace:
            with _own_settings(x64):
                call = functools.partial(self.task.call, layout)
                function, result = snapshot(call, np.uint32(0), *map(_abstract, given))
            return Trace(function, result, x64, exact=function)

        is_wide = any(device_type(array.dtype) != array.dtype for array in given)
        return in_fewest_bits(trace, is_wide, has_float64=self.platform != "tpu")

    def _signature(self, layout: Layout) -> str:
        """The padded shapes, and a hash of the program with every number that it reads."""
        shapes, function = [slot.shape for slot in layout.slots], self.traced(layout).exact
        # Nothing tells that a callback does what it did before.
        if function is None or function.program.summary.outside:
            return json.dumps([shapes, uuid.uuid4().hex])
        numbers = [*map(array_digest, function.constants), *self._shared_digests()]
        text = repr((function.program.summary.digest, numbers))
        return json.dumps([shapes, hashlib.sha256(text.encode()).hexdigest()])

    def has_made(self, layout: Layout, signature: str) -> bool:
        """Whether a stored signature is today's, at the shapes that its batch was padded to."""
        try:
            return self.signature(layout.resized(json.loads(signature)[0])) == signature
        except Exception:  # Today's function may refuse those shapes.
            return False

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

    def _compile(self, layout: Layout, size: int) -> Callable[..., Any]:
        trace = self.traced(layout)
        constants = [
            c if isinstance(c, jax.Ref) else jax.device_put(c, self._to_all)
            for c in trace.function.constants
        ]
        cases = [
            jax.ShapeDtypeStruct((size, *x.shape), device_type(x.dtype), sharding=self._to_each)
            for x in [np.uint32(0), *layout.slots]
        ]
        fixed = constants, *self._shared(trace.x64)
        batched = _batched(trace.function.program, self.mesh, self.platform)
        return functools.partial(batched.lower(*fixed, cases).compile(), *fixed)

    def prepare(self, batch: Batch) -> Callable[[], list[np.ndarray]]:
        """Compiles and moves a batch. The result computes its leaves, on any thread."""
        x64, count = self.traced(batch.layout).x64, len(batch.cases)
        cases = batch.cases + batch.cases[:1] * (batch.size - count)
        with _own_settings(x64):
            compiled = self._compiled(batch.layout, batch.size)
            arrays = [
                _stack([case.arrays[k] for case in cases], slot.shape, device_type(slot.dtype))
                for k, slot in enumerate(batch.layout.slots)
            ]
            positions = np.array([case.position for case in cases], np.uint32)
            moved = jax.device_put([positions, *arrays], self._to_each)

        def compute() -> list[np.ndarray]:
            with enable_x64(x64):
                # A view could keep the memory of the whole input alive.
                return [np.asarray(leaf)[:count].copy() for leaf in compiled(moved)]

        return compute

    def would_round(self, batch: Batch) -> bool:
        """Whether compiled code could give other numbers than a plain loop."""
        inputs: list[Any] = [[array] for array in self.task.common.arrays]
        inputs += zip(*(case.arrays for case in batch.cases), strict=True)
        inputs += self.task.points.values()
        trace = self.traced(batch.layout)
        return may_wrap(trace.function, inputs) or trace.would_round(itertools.chain(*inputs))

    def call_in_a_loop(self, batch: Batch) -> Callable[[], list[np.ndarray]]:
        """Like `prepare`, by eager calls. They run at once, under this thread's JAX settings."""
        rows, grid = [], self.task.grid_shape
        for case in batch.cases:
            pairs = zip(case.arrays, batch.layout.slots, strict=True)
            case = case._replace(arrays=[padded(array, *slot.shape) for array, slot in pairs])
            rows += [jax.tree.leaves(self.task.call_eagerly(case, k)) for k in np.ndindex(grid)]
        leaves = [np.stack(leaf) for leaf in zip(*rows, strict=True)]
        return lambda: [leaf.reshape(len(batch.cases), *grid, *leaf.shape[1:]) for leaf in leaves]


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
