"""The promises that every compiled public function keeps. `cases_*.py` list the family."""

import collections

import jax
import numpy as np
import pytest
from jax.sharding import AbstractMesh, AxisType, NamedSharding, PartitionSpec

from tests.contract.case import arrays, each_case, of_dict

STEP = 1e-5

pytestmark = each_case()


@pytest.fixture(scope="module")
def compilations():
    """JAX's own count, which also sees the programs of single operations."""
    counter = collections.Counter()

    def count(event, duration, **_):
        counter[event] += event.endswith("jaxpr_to_mlir_module_duration")

    jax.monitoring.register_event_duration_secs_listener(count)
    jax.jit(lambda: 0)()
    assert counter.total() == 1
    return counter


def test_gradients_under_jit_and_vmap_and_a_nan_that_stays_in_its_element(case, x64):
    good = arrays(case, np.float64)
    first = next(iter(case.arguments))
    spoiled = good[first].copy()
    spoiled.flat[0] = np.nan
    rng = np.random.default_rng(0)
    directions = {name: value * rng.normal(size=value.shape) for name, value in good.items()}
    batch = [good, {**good, first: spoiled}] + [
        {**good, name: good[name] + sign * STEP * direction}
        for name, direction in directions.items()
        for sign in (1, -1)
    ]
    stacked = jax.tree.map(lambda *leaves: np.stack(leaves), *batch)
    if not case.differentiable:
        values = jax.jit(jax.vmap(of_dict(case)))(stacked)
        assert np.flatnonzero(~np.isfinite(values)).tolist() == [1] and np.isnan(values[1])
        with pytest.raises(NotImplementedError, match="derivative"):
            jax.eval_shape(jax.grad(of_dict(case)), good)
        return
    values, gradients = jax.device_get(
        jax.jit(jax.vmap(jax.value_and_grad(of_dict(case))))(stacked)
    )

    assert np.isnan(values[1])
    assert np.isfinite(np.delete(values, 1)).all()
    assert all(np.isfinite(np.delete(leaf, 1, axis=0)).all() for leaf in gradients.values())
    assert any(np.isnan(leaf[1]).any() for leaf in gradients.values())
    for i, (name, direction) in enumerate(directions.items()):
        slope = (values[2 + 2 * i] - values[3 + 2 * i]) / (2 * STEP)
        assert (gradients[name][0] * direction).sum() == pytest.approx(
            slope, rel=case.tolerance, abs=case.tolerance * abs(values[0]) / 10
        ), name


def test_eager_calls_compile_once_and_name_a_nan(case, compilations):
    good = arrays(case, np.float32)
    value = case.function(**good)
    assert value.dtype == np.float32
    assert np.isfinite(value)
    before = compilations.total()
    case.function(**{name: np.asarray(x * np.float32(0.999)) for name, x in good.items()})
    assert compilations.total() == before

    first = next(iter(case.arguments))
    with pytest.raises(ValueError, match=first):
        case.function(**{**good, first: np.asarray(good[first] * np.nan)})


@pytest.mark.slow
def test_gradients_with_x64_off_are_those_of_float64(case):
    if not case.differentiable or case.draws_by_type:
        pytest.skip("float64 gives no derivative to compare with")
    gradient, single = jax.jit(jax.grad(of_dict(case))), arrays(case, np.float32)
    found = gradient(single)
    with jax.enable_x64(True):
        expected = jax.device_get(gradient(jax.tree.map(np.float64, single)))
    size = max(abs(expected[name] * single[name]).max() for name in single)
    for name, value in single.items():
        assert found[name].dtype == np.float32
        np.testing.assert_allclose(found[name] * value, expected[name] * value, atol=1e-2 * size)


def test_traces_on_a_mesh_and_under_strict_promotion(case):
    """`test_devices.py` also runs these on two devices."""
    mesh = AbstractMesh((2,), ("batch",), axis_types=(AxisType.Explicit,))
    spec, batched = PartitionSpec("batch"), jax.vmap(of_dict(case))
    batch = {
        name: jax.ShapeDtypeStruct((4, *x.shape), x.dtype, sharding=NamedSharding(mesh, spec))
        for name, x in arrays(case, np.float32).items()
    }
    with (
        jax.numpy_rank_promotion("raise"),
        jax.numpy_dtype_promotion("strict"),
        jax.sharding.use_abstract_mesh(mesh),
    ):
        mapped = jax.shard_map(batched, in_specs=spec, out_specs=spec)
        for function in (batched, mapped):
            assert jax.eval_shape(function, batch).shape == (4,)
