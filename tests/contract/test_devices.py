"""Every case gives the one-device result on two. They are a CPU's, so it needs a new process."""

import os
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
from jax.sharding import AxisType, NamedSharding, PartitionSpec

from tests.contract.case import all_cases, arrays, of_dict

SPLIT = PartitionSpec("devices")


def check(case):
    function = jax.value_and_grad(of_dict(case)) if case.differentiable else of_dict(case)
    single, batched = arrays(case, np.float32), jax.vmap(function)
    batch = {name: np.stack([x, x * np.float32(0.999)]) for name, x in single.items()}
    expected = jax.device_get(jax.jit(batched)(batch))

    def assert_same(found, expected):
        size = max(abs(leaf).max() for leaf in jax.tree.leaves(expected))
        for pair in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
            np.testing.assert_allclose(*pair, rtol=1e-3, atol=1e-3 * size, err_msg=case.name)

    for kind in (AxisType.Auto, AxisType.Explicit):
        mesh = jax.make_mesh((2,), ("devices",), axis_types=(kind,))
        split = NamedSharding(mesh, SPLIT)
        rows = {
            name: jax.device_put(x, split) if x.ndim == 2 and len(x) % 2 == 0 else x
            for name, x in single.items()
        }
        mapped = jax.shard_map(batched, mesh=mesh, in_specs=SPLIT, out_specs=SPLIT)
        with jax.set_mesh(mesh):
            for way in (batched, mapped) if kind == AxisType.Explicit else (batched,):
                assert_same(jax.jit(way)(jax.device_put(batch, split)), expected)
            assert_same(jax.jit(function)(rows), jax.tree.map(lambda leaf: leaf[0], expected))


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(
            case.name, marks=() if case.name == "enclosing_ellipsoid" else pytest.mark.slow
        )
        for case in all_cases()
    ],
)
def test_batches_and_rows_that_are_sharded_and_shard_map(name):
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "2", "JAX_PLATFORMS": "cpu"}
    command = [sys.executable, "-m", "tests.contract.test_devices", name]
    subprocess.run(command, check=True, cwd=Path(__file__).parents[2], env=environment)


if __name__ == "__main__":
    check(next(case for case in all_cases() if case.name == sys.argv[1]))
