import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import jaxbounds as jb
from jaxbounds._numerics.nan_slopes import refusing_nan_slopes

# Its slope at 0 is 0·∞.
flat = refusing_nan_slopes(jax.jit(lambda x, y: 0 * jnp.sqrt(x) + y**2))


def test_a_nan_slope_raises_if_it_is_concrete_and_asked_for():
    with pytest.raises(NotImplementedError, match="no derivative at these numbers"):
        jax.grad(flat)(0.0, 3.0)
    assert jax.grad(flat, 1)(0.0, 3.0) == 6
    assert jax.grad(jax.grad(flat, 1), 1)(0.0, 3.0) == jax.hessian(flat, 1)(0.0, 3.0) == 2
    assert np.isnan(jax.jit(jax.grad(flat))(0.0, 3.0))
    slopes = jax.vmap(jax.grad(flat))(np.float32([0, 1]), np.float32([3, 3]))
    assert np.isnan(slopes).tolist() == [True, False]


def test_a_nan_from_elsewhere_passes():
    assert np.isnan(jax.grad(flat)(-1.0, 3.0))
    assert np.isnan(jax.grad(lambda x: flat(x, 3.0) * np.nan)(1.0))


def test_an_infinite_result_may_have_a_nan_slope():
    def loss(c):
        return jb.trace_bound([[1.0, 1.0]], jb.energy([[1.0, 0.0]], c)) ** 2

    assert jax.value_and_grad(loss)(1.0)[0] == np.inf


def test_a_loop_may_log_fields_that_have_no_derivative():
    def loss(radii):
        def step(carry, radius):
            result = jb.support(jb.ball(radius), [3.0, 4.0])
            return (carry[0] + result.upper, carry[1] + result.lower), result

        (upper, lower), results = lax.scan(step, (0.0, 0.0), radii)
        return upper + results.upper[0], (lower, results.lower)

    slopes, (total, each) = jax.grad(loss, has_aux=True)(np.float32([1, 2]))
    np.testing.assert_allclose([*slopes, total, *each], [10, 5, 15, 5, 10], rtol=1e-3)
