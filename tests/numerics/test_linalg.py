import jax
import numpy as np
import pytest

from jaxbounds._numerics import linalg


@pytest.mark.parametrize("p", [3, 32, 33, 200, 257])
def test_inverse_root_whitens_and_marks_an_indefinite_matrix(p):
    M = np.random.default_rng(0).normal(size=(3 * p, p))
    A = np.float32(M.T @ M)
    good, bad = np.asarray(jax.jit(jax.vmap(linalg.inverse_root))(np.stack([A, -A])))
    np.testing.assert_allclose(good.T @ A @ good, np.eye(p), atol=1e-5)
    assert np.isnan(bad).any()
