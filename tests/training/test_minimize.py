import itertools

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxbounds as jb

N, P = 300, 6
RNG = np.random.default_rng(0)
Y = RNG.choice([-1.0, 1.0], N)
# The first feature is good and smooth on U. The second is good too, but its sign is ruled out.
X = RNG.normal(size=(N, P)) * np.geomspace(0.5, 5, P) + np.outer(Y, [1, -1, 0, 0, 0, 0])
U = RNG.normal(size=(20, P)) * [0.02, 1, 3, 3, 3, 3]
SIGNS = jb.coefficient_bounds([-np.inf, 0, 0, -np.inf, -np.inf, -np.inf], np.inf)
ALL = np.ones(N, bool)
CASES = {
    "a start that is too tight": (X, Y, ALL, [50.0, 1e-4]),
    "a start that is too loose": (X, Y, ALL, [0.01, 1e5]),
    "masked": (np.where(np.arange(N)[:, None] < 250, X, np.nan), Y, np.arange(N) < 250, [1.0, 1.0]),
    "random labels": (X, RNG.permutation(Y), ALL, [1.0, 1.0]),
    "NaN": (X * np.nan, Y, ALL, [1.0, 1.0]),
}


def knowledge(constants):
    return jb.ball(constants[0]) & jb.smoothness(U, constants[1]) & SIGNS


@jax.jit
def minimize(X, y, mask, constants):
    return jb.minimize_bound(X, y, knowledge(constants), mask=mask)


@pytest.fixture(scope="module")
def models():
    return {name: minimize(*map(np.asarray, case)) for name, case in CASES.items()}


@pytest.mark.parametrize("name", list(CASES)[:3])
def test_it_is_as_good_as_a_grid_of_hinge_fits_and_keeps_the_signs(models, name):
    (X, y, mask, _), model = CASES[name], models[name]

    def risk(constants):
        F = knowledge(constants)
        return jb.certify(X, y, jb.fit(X, y, F, loss="hinge", mask=mask).beta, F, mask=mask).risk

    grid = itertools.product(np.geomspace(0.3, 5, 10), np.geomspace(0.01, 100, 10))
    best = min(risk(constants) for constants in grid)
    assert model.certificate.risk <= 1.02 * best < 0.8

    assert (model.beta[1:3] >= -1e-6).all()
    assert_array_equal(model.F.terms[2].constant, SIGNS.terms[0].constant)
    assert_allclose(model.F.terms[1].matrix, U[:-1] - U[1:], atol=1e-6)
    again = jb.certify(X, y, model.beta, model.F, mask=mask)
    assert_allclose(model.certificate.risk, again.risk, rtol=1e-5)
    assert model.certificate.method == again.method


def test_random_labels_and_a_nan(models):
    assert 0.5 < models["random labels"].certificate.risk < 2
    assert np.isnan(models["NaN"].certificate.risk)
    assert np.isnan(models["NaN"].beta).all()


def test_it_traces_under_vmap_and_grad():
    def risk(X):
        return minimize(X, Y, ALL, np.ones(2)).certificate.risk

    assert jax.eval_shape(jax.vmap(jax.grad(risk)), np.stack([X, X])).shape == (2, N, P)


def test_bad_input_is_named():
    for message, (y, F) in {
        "y must be −1 or": (Y > 0, jb.ball(1.0)),
        "must be convex": (Y, jb.ball(1.0) & jb.quadratic(np.eye(P))),
        "no norm or quadratic term": (Y, SIGNS),
    }.items():
        with pytest.raises(ValueError, match=message):
            jb.minimize_bound(X, y, F)
