import re

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import scipy.linalg

import jaxbounds as jb
from tests import oracles

PAIRS = np.arange(12).reshape(6, 2)


def data(seed, n=7, m=12, p=5):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(n, p)), rng.normal(size=(m, p))


def mixed(U):
    F = jb.ball(2.0) & jb.must_link(U, PAIRS, 1.5) & jb.energy(U, 14.0)
    links = [oracles.outer(U[i] - U[j], U[i] - U[j]) / 1.5**2 for i, j in PAIRS]
    return F, [np.eye(5) / 4, *links, U.T @ U / 14]


def products(U):
    F = jb.ball(2.0) & jb.label_product(U, PAIRS, 0.4)
    return F, [np.eye(5) / 4, *(oracles.outer(U[i], U[j]) / 0.4 for i, j in PAIRS)]


def one_product(U):
    F = jb.label_product(U, PAIRS[:1], 0.1) & jb.ball(2.0)
    return F, [oracles.outer(U[0], U[1]) / 0.1, np.eye(5) / 4]


def no_ball(U):
    """Neither matrix is definite, but their mean is."""
    A, twist = U.T @ U, 40 * oracles.outer(U[0], U[1])
    return jb.quadratic(A + twist) & jb.quadratic(A - twist, 3.0), [A + twist, (A - twist) / 3]


KINDS = pytest.mark.parametrize("make", [mixed, products, one_product, no_ball])


@KINDS
def test_best_gamma_reaches_the_semidefinite_program(make, x64):
    for seed in range(8):
        X, U = data(seed)
        F, matrices = make(U)
        bound, gamma = jb.trace_bound(X, F), np.asarray(jb.optimal_gamma(X, F))
        assert bound * 7 == pytest.approx(oracles.least_root(X, matrices), rel=1e-6)
        assert gamma.min() >= 0 and gamma.sum() == pytest.approx(1)
        value = oracles.objective(X, matrices, gamma)
        assert (bound * 7) ** 2 == pytest.approx(value, rel=1e-9)
        assert jb.trace_objective(X, F, 3 * gamma) == pytest.approx(value, rel=1e-9)


@KINDS
def test_float32_is_sound_and_tight_for_every_kind(make):
    for seed in range(8):
        X, U = data(seed, n=1 + 6 * (seed % 2))
        F, matrices = make(U)
        padded, mask = np.resize(X, (7, 5)), np.arange(7) < len(X)
        ratio = jb.trace_bound(padded, F, mask=mask) * len(X) / oracles.least_root(X, matrices)
        assert 1 - 1e-6 <= ratio <= 1.002


def test_enclosing_ellipsoid_follows_the_order_of_the_terms(x64):
    F, matrices = mixed(data(0)[1])
    gamma = np.arange(1.0, 9.0)
    expected = np.tensordot(gamma / gamma.sum(), matrices, 1)
    np.testing.assert_allclose(jb.enclosing_ellipsoid(F, gamma), expected, rtol=1e-12)


def test_an_optimum_at_an_end_is_returned_exactly():
    X, U = data(0)
    assert jb.optimal_gamma(X, jb.ball(1.0) & jb.energy(U, 1e3)).tolist() == [1, 0]
    assert jb.optimal_gamma(X, jb.ball(1.0) & jb.energy(U, 1e-3)).tolist() == [0, 1]


def test_a_singular_or_indefinite_matrix_gives_infinity_with_a_finite_gradient():
    x = np.array([[0.0, 1.0]])
    flat, saddle = jb.ellipsoid(np.diag([1.0, 0.0])), jb.quadratic([[1.0, 2.0], [2.0, 1.0]])
    assert jb.trace_bound(x, flat) == np.inf
    assert jb.trace_bound(x, jb.energy([[1.0, 3.0]], 1.0)) == np.inf
    assert jb.trace_bound(x, jb.halfspaces([[1.0, 3.0]], 1.0)) == np.inf
    value, gradient = jax.value_and_grad(jb.trace_objective)(x, jb.ball(1.0) & saddle, 0.0)
    assert value == np.inf and (gradient == 0).all()
    assert jb.trace_bound(x, jb.ball(1.0) & saddle) == pytest.approx(1, rel=1e-4)


def test_the_search_stops_at_a_pole_that_the_sample_does_not_see(x64):
    x, A = np.array([[1.0, 0.0]]), np.diag([4.0, -4.0])

    def bound(c):
        return jb.trace_bound(x, jb.ball(1.0) & jb.quadratic(A, c))

    value, slope = jax.value_and_grad(bound)(1.0)
    # Both constraints are tight, so β₁² = (4 + c)/8.
    assert value == pytest.approx(np.sqrt(5 / 8)) and slope == pytest.approx(1 / 16 / value)
    F = jb.ball(1.0) & jb.quadratic(A)
    assert jb.optimal_gamma(x, F)[0] == pytest.approx(0.8)
    assert jb.trace_bound(x, F, jb.optimal_gamma(x, F)) == pytest.approx(value)


def test_gradient_at_a_pole_among_more_than_two(x64):
    F = jb.ball(1.0) & jb.quadratic(np.diag([4.0, -4.0])) & jb.ball(10.0)
    slopes = jax.grad(lambda c: jb.trace_bound([[1.0, 0.0]], F.with_constants(c)))(F.constants)
    np.testing.assert_allclose(slopes, np.array([1 / 2, 1 / 16, 0]) / np.sqrt(5 / 8), atol=1e-4)


def test_constants_of_zero():
    X, U = data(0)
    assert jb.trace_bound(X, jb.ball(0.0) & jb.energy(U, 1.0)) == 0
    left_out = jb.trace_bound(X, jb.label_product(U, PAIRS[:1], 0.0) & jb.ball(2.0))
    assert left_out == pytest.approx(2 * np.linalg.norm(X) / 7, rel=1e-4)

    U[2:] = 0
    value, slope = jax.value_and_grad(lambda c: jb.trace_bound(X, jb.ball(1.0) & jb.energy(U, c)))(
        0.0
    )
    free = X - X @ np.linalg.pinv(U) @ U
    assert value == pytest.approx(np.linalg.norm(free) / 7, rel=1e-4) and slope == np.inf


@pytest.mark.parametrize("q", [1, 1.5, 4, np.inf])
def test_other_norms_enter_through_the_ellipsoid_around_them(q):
    X, _ = data(0)
    columns = np.linalg.norm(X, axis=0)
    expected = columns.sum() if q == np.inf else np.linalg.norm(X) * max(1, 5 ** (0.5 - 1 / q))
    assert jb.trace_bound(X, jb.ball(2.0, q)) == pytest.approx(2 * expected / 7, rel=1e-4)


def test_masked_rows_may_hold_anything():
    X, U = data(0)
    F, mask = jb.ball(1.0) & jb.energy(U, 3.0), np.arange(7) % 2 == 0
    expected = oracles.BallAndFactor(1.0, U, 3.0).root(X[mask]) / 4
    X[~mask] = np.nan
    value, gradient = jax.value_and_grad(lambda X: jb.trace_bound(X, F, mask=mask))(X)
    assert value == pytest.approx(expected, rel=1e-4) and np.isfinite(gradient).all()


@pytest.mark.slow
def test_low_rank_knowledge_builds_no_square_matrix():
    X, U = data(0, n=20, m=12, p=300)

    def bounds(X, U):
        F = jb.ball(2.0) & jb.energy(U, 3.0)
        return jb.trace_bound(X, F), (jb.lower_bound(X, F), jb.support(F, X))

    function = jax.jit(jax.value_and_grad(bounds, argnums=(0, 1), has_aux=True))
    assert "300x300" not in function.lower(X, U).as_text()
    (value, (lower, result)), (_, by_U) = function(X, U)
    oracle = oracles.BallAndFactor(2.0, U, 3.0)
    assert 1 <= value * 20 / oracle.root(X) <= 1.0001 and 0.9 * value < lower < value
    assert (result.lower <= oracle.support(X)).all() and (oracle.support(X) <= result.upper).all()
    assert result.converged.all() and np.square(result.beta @ U.T).sum(1).max() <= 3.0
    step = 1e-5 * data(1, m=12, p=300)[1]
    ahead, behind = (oracles.BallAndFactor(2.0, U + s * step, 3.0).root(X) for s in (1, -1))
    assert (by_U * step).sum() == pytest.approx((ahead - behind) / 40, rel=1e-3)


def test_a_thousand_must_links_stay_rows():
    X, U = data(0, n=50, m=200, p=20)
    pairs = np.random.default_rng(0).integers(200, size=(1000, 2))
    F = jb.ball(1.0) & jb.must_link(U, pairs, 2.0)
    assert not re.search("100[01]x20x20", jax.jit(jb.trace_bound).lower(X, F).as_text())
    gamma, rows = np.asarray(jb.optimal_gamma(X, F), float), (U[pairs[:, 0]] - U[pairs[:, 1]]) / 2
    V = np.linalg.solve(gamma[0] * np.eye(20) + rows.T * gamma[1:] @ rows, X.T)
    slopes = np.append(np.square(V).sum(), np.square(rows @ V).sum(1))
    assert slopes.max() <= np.trace(X @ V) * 1.0005


def test_gradient_at_repeated_eigenvalues_and_at_large_scale():
    X = np.array([[1.0, 2, 0], [0, 1, 1]])
    gradient = jax.jit(jax.grad(lambda A: jb.trace_objective(X, jb.ellipsoid(A), [1.0])))
    for A in (np.eye(3), 1e8 * np.array([[1, 0.2, 0], [0.2, 2, 0], [0, 0, 3]])):
        V = np.linalg.solve(A, X.T)
        np.testing.assert_allclose(gradient(A), -V @ V.T, rtol=1e-4, atol=1e-5 * (V**2).max())


@pytest.mark.parametrize("end", [0.0, 1.0])
def test_gradient_in_gamma_at_the_ends(end, x64):
    X, U = data(0)
    matrices, inside = [np.eye(5), U.T @ U / 9], abs(end - 1e-7)
    values = [oracles.objective(X, matrices, [g, 1 - g]) for g in (end, inside)]
    slope = jax.grad(jb.trace_objective, 2)(X, jb.ball(1.0) & jb.energy(U, 9.0), end)
    assert slope == pytest.approx((values[1] - values[0]) / (inside - end), rel=1e-4)


def test_gradient_is_finite_at_a_sample_of_zeros():
    F = jb.ball(1.0) & jb.energy(data(0)[1], 3.0)
    value, gradients = jax.value_and_grad(jb.trace_bound, (0, 1))(np.zeros((7, 5)), F)
    assert value == 0 and all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(gradients))


@pytest.mark.slow
def test_batched_factorizations_do_not_deadlock():
    X, U = data(0, n=40, m=40, p=30)
    constants = jnp.linspace(5.0, 50.0, 128)

    def four(c):
        classes = (jb.ball(1.0) & jb.energy(U[k:], c) for k in range(4))
        return sum(jb.trace_bound(X, F, 0.5) for F in classes)

    batched = jax.jit(jax.vmap(four))
    for _ in range(100):
        assert np.isfinite(batched(constants)).all()


def test_a_best_weight_nearer_to_1_than_float32_resolves():
    F = jb.ball(1.0) & jb.norm_constraint([[0.0, 100.0]], 0.01)
    assert jb.trace_bound([[1.0, 1.0]], F) == pytest.approx(1.0001, rel=1e-5)


def test_slopes_at_a_radius_a_length_and_a_weight_of_zero():
    x, rows = np.ones((1, 2), np.float32), np.float32([[0, 0], [0, 100]])

    def bounds(zero):
        linked = jb.ball(1.0) & jb.norm_constraint(rows, zero)
        smooth = jb.ball(1.0) & jb.graph_smoothness(rows / 50, [[0, 1]], 1.0, zero)
        at_half = jb.trace_objective(x, smooth, 0.5)
        return jnp.stack([jb.trace_bound(x, jb.ball(zero)), jb.trace_bound(x, linked), at_half])

    np.testing.assert_allclose(jax.jit(jax.jacrev(bounds))(0.0), [2**0.5, 0.01, -8], rtol=1e-3)


def test_a_mask_whose_index_disagrees_with_the_frames_is_refused():
    X, mask = pd.DataFrame([[3.0], [4.0]]), pd.Series([True, False], index=[1, 0])
    with pytest.raises(ValueError, match=r"mask.loc\[X.index\]"):
        jb.trace_bound(X, jb.ball(1.0), mask=mask)
    assert jb.trace_bound(X, jb.ball(1.0), mask=mask.loc[X.index]) == pytest.approx(4)


def test_a_best_weight_near_0_is_found_beside_columns_of_unlike_scales():
    rng, gamma = np.random.default_rng(0), np.geomspace(1e-12, 1, 4000)[:, None, None]
    for _ in range(60):
        scales = 10 ** rng.uniform(-4, 4, 5)
        X, U = (np.float32(rows * scales) for rows in data(rng))
        Y, V = X / scales, U / scales
        A = gamma * np.diag(scales**-2) + (1 - gamma) * V.T @ V
        truth = np.sqrt(np.linalg.solve(A, Y.T @ Y).trace(axis1=1, axis2=2).min()) / len(X)
        bound = jb.trace_bound(X, jb.ball(1.0) & jb.energy(U, 1.0))
        np.testing.assert_allclose(bound, truth, rtol=1e-4)


@pytest.mark.parametrize("offset", [0.0, 1e4])
@pytest.mark.parametrize("rank", [1, 5])
def test_an_equality_of_few_dependent_rows_is_resolved(rank, offset):
    rng = np.random.default_rng(0)
    U = rng.integers(-9, 9, (12, rank)) @ rng.integers(-9, 9, (rank, 200)) + offset
    span = scipy.linalg.orth(U.T, rcond=1e-10)
    for X in (rng.normal(size=(7, 200)), rng.integers(-9, 9, (7, 12)) @ U):
        truth, of_ball = (np.linalg.norm(rows) / 7 for rows in (X - X @ span @ span.T, X))
        bound = jb.trace_bound(X, jb.ball(1.0) & jb.energy(U, 0.0))
        assert truth - 1e-12 * of_ball <= bound <= truth + 1e-6 * of_ball


@pytest.mark.parametrize(("radius", "first_row", "rtol"), [(1e6, 1.0, 0.15), (1.0, 1e12, 1e-3)])
def test_few_rows_bound_a_sample_in_their_span_far_below_the_ball(radius, first_row, rtol):
    rng = np.random.default_rng(0)
    U, mix = rng.normal(size=(12, 200)), rng.normal(size=(7, 12))
    sizes, gamma = np.r_[first_row, np.ones(11)], np.geomspace(1e-14, 1, 3000)[:-1, None, None]
    # In the coordinates Uβ.
    A = gamma * np.linalg.inv(U @ U.T) / radius**2 + (1 - gamma) * np.diag(sizes**2)
    truth = np.sqrt((np.linalg.inv(A) * (mix.T @ mix)).sum((1, 2)).min()) / 7
    bound = jb.trace_bound(mix @ U, jb.ball(radius) & jb.energy(sizes[:, None] * U, 1.0))
    np.testing.assert_allclose(bound, truth, rtol=rtol)


def test_a_slope_that_passes_beyond_the_range_of_float32():
    def relative(t, size):
        F = jb.ball(9 * size) & jb.energy(t / size * jnp.eye(2), 1.0)
        return jb.trace_bound(size * jnp.ones((1, 2)), F) / size**2

    slopes = jax.jit(jax.vmap(jax.grad(relative), (None, 0)))(1.0, np.float32([1e-15, 1, 1e15]))
    np.testing.assert_allclose(slopes, -np.sqrt(2), rtol=1e-4)


def test_a_batch_of_slopes_has_a_derivative():
    slopes = jax.vmap(jax.grad(lambda t: jb.trace_bound(t * jnp.ones((1, 4)), jb.ball(t))))
    curvatures = jax.jit(jax.grad(lambda t: slopes(t).sum()))(jnp.array([1.0, 2.0]))
    np.testing.assert_allclose(curvatures, 4, rtol=1e-4)
