"""A β that `certify` accepts on an equality lies in the class whose complexity it takes."""

import jax
import numpy as np
import pytest

import jaxbounds as jb
from jaxbounds._linear import membership
from tests.linear.test_certify import KEY, X, Y

EQUALITIES = {
    "energy": lambda M: jb.energy(M, 0.0),
    "sparse_labels": lambda M: jb.sparse_labels(M, 0.0),
    "bounded_labels": lambda M: jb.bounded_labels(M, 0.0),
    "ellipsoid": lambda M: jb.ellipsoid(M.T @ M, 0.0),
}


@pytest.mark.parametrize("name", ["energy", "sparse_labels", "bounded_labels"])
def test_a_large_row_does_not_excuse_a_violation_of_a_small_one(name):
    F = jb.ball(2.0) & EQUALITIES[name](np.array([[1e6, 1e6, 0], [0, 0, 1]]))
    assert jb.certify(X, Y, [1.0, -1.0, 0.0], F).risk < np.inf
    with pytest.raises(ValueError, match="outside the class"):
        jb.certify(X, Y, [1.0, -1.0, 1.0], F)


@pytest.mark.parametrize(
    ("name", "key"), [*((name, None) for name in EQUALITIES), ("energy", KEY), ("ellipsoid", KEY)]
)
def test_the_complexity_covers_every_accepted_miss(name, key):
    # β is held near the diagonal, so that all of its entries are large at once.
    p, a = 16, np.repeat([1.0, -1.0], 8)
    near_diagonal = jb.energy(np.eye(p) - 1 / p - np.outer(a, a) / p, 1e-4)
    F = jb.ball(4.01) & EQUALITIES[name](a[None]) & near_diagonal
    assert_misses_are_covered(F, np.ones(p), a, key)


@pytest.mark.parametrize("name", ["energy", "ellipsoid"])
def test_without_a_ball_too(name):
    long, a = jb.energy(np.diag([1, 1, 29.5]), 2.002), np.array([1.0, -1.0, 0.0])
    assert_misses_are_covered(long & long & long & EQUALITIES[name](a[None]), np.abs(a), a, None)


def assert_misses_are_covered(F, inside, a, key):
    betas = np.float32(inside + np.geomspace(1e-7, 1e-2, 100)[:, None] * a)

    def complexity(beta):
        return jb.certify([a], [1.0], beta, F, tuned=False, key=key, draws=4).complexity

    complexities = np.asarray(jax.jit(jax.vmap(complexity))(betas))
    accepted = ~np.isnan(complexities)
    assert accepted[0] and not accepted[-1]
    # With one row, and with −β accepted too, the complexity is at least the prediction.
    assert (complexities / 2 >= betas.astype(float) @ a)[accepted].all()


@pytest.mark.slow
def test_a_fit_under_equalities_is_accepted_and_a_key_still_sees_them():
    F = jb.ball(2.0) & jb.energy([[0.3, 1.1, -0.7]], 0.0) & jb.halfspaces([[-1.0, 0, 0]], 0.0)
    beta = jb.fit(X, Y, F, loss="hinge").beta
    certificate = jb.certify(X, Y, beta, F, tuned=False, key=KEY)
    exact = jb.rademacher_complexity(KEY, X, F).mean
    assert certificate.complexity == pytest.approx(2 * float(exact), rel=2e-3)


@pytest.mark.parametrize("name", EQUALITIES)
@pytest.mark.parametrize(
    ("rows", "size"), [(1e-15, 1e-6), (1, 1e-20), (1e-15, 1e-15), (1e15, 1e15)]
)
def test_units_do_not_decide_what_is_met(name, rows, size):
    F = EQUALITIES[name](np.float32([[rows, -rows, 0]]))
    for beta, met in (([1, 1 + 1e-7, 0], True), ([0, 0, 0], True), ([1, 0.9, 0], False)):
        beta = np.float32(beta) * np.float32(size)
        assert membership._each_holds(beta.dtype, (True,), F, beta).item() == met


@pytest.mark.parametrize("name", ["energy", "bounded_labels"])
def test_moving_an_equality_out_costs_next_to_nothing(name):
    F = jb.ball(2.0) & EQUALITIES[name](np.array([[0, 1.0, 1], [0, 1e-3, 0]]))
    ours = jb.certify(X, Y, [1.0, 0, 0], F, tuned=False).complexity
    assert ours == pytest.approx(4 * np.linalg.norm(X[:, 0]) / len(X), rel=1e-4)


def test_a_paid_widening_is_never_short(x64):
    first, _ = membership.paid_widening(np.float64(1), np.dtype(float))
    least = first * 1.05 ** np.arange(400)[:, None] * (1 + np.linspace(-1e-14, 1e-14, 200))
    assert (membership.paid_widening(least, np.dtype(float))[0] >= least).all()


def test_the_complexity_covers_an_accepted_miss_at_a_given_gamma():
    # Nearly all weight is on the ball, and the row lies nearly along the forbidden direction.
    forbidden, free = np.array([[1.0, 1.0], [1.0, -1.0]]) / 2**0.5
    F, x = jb.ball(1.0) & jb.ellipsoid(np.ones((2, 2)), 0.0), free + 400 * forbidden
    misses = np.geomspace(1e-5, 1e-2, 100)[:, None]
    betas = np.sqrt(1 - misses**2) * free + misses * forbidden

    def complexity(beta):
        return jb.certify([x], [1.0], beta, F, tuned=False, gamma=0.999).complexity

    complexities = np.asarray(jax.jit(jax.vmap(complexity))(betas))
    accepted = ~np.isnan(complexities)
    assert accepted[0] and not accepted[-1]
    assert (complexities / 2 >= betas @ x)[accepted].all()


@pytest.mark.parametrize(
    ("name", "size"), [("sparse_labels", 2), ("bounded_labels", 1e-3), ("energy", 1e-3)]
)
def test_the_slope_in_the_zero_of_an_equality_is_that_from_above(name, size):
    def risk(c):
        F = jb.ball(2.0) & getattr(jb, name)(np.array([[0, 3.0, 3], [0, size, 0]]), c)
        return jb.certify(X, Y, [1.0, 0, 0], F, tuned=False).risk

    slope, nearby = map(float, map(jax.jit(jax.grad(risk)), (0.0, 1e-4 * size)))
    # Under a square the class opens like √c.
    assert slope > 1e9 * nearby > 0 if name == "energy" else slope == pytest.approx(nearby, 0.02)


def test_that_slope_is_steep_under_tuning_and_refused_where_rows_are_brought_to_one_size():
    def risk(c, size, **options):
        F = jb.ball(2.0) & jb.sparse_labels(np.array([[0, 3.0, 3], [0, size, 0]]), c)
        return jb.certify(X, Y, [1.0, 0, 0], F, **options).risk

    assert jax.grad(risk)(0.0, 2.0, smooth=True) > 1e9
    with pytest.raises(NotImplementedError, match="no derivative at these numbers"):
        jax.grad(risk)(0.0, 1e-3, smooth=True)
