"""Classes without an interior: lower values with no tolerance, and slopes at constants of 0."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxbounds as jb
from jaxbounds._numerics.precision import enable_x64
from jaxbounds._verified import equalities
from jaxbounds._verified.equalities import Equations, distances
from tests.solvers import exact
from tests.solvers.exact import rational

pytestmark = pytest.mark.usefixtures("x64")
EYE, V = np.eye(3), np.array([[1.0, 0.7, 0.4], [-1.0, 2.0, 0.1]])
A, B = np.random.default_rng(0).normal(size=(2, 3))
COARSE = np.round(64 * np.array([A, B])) / 64
BOX = np.vstack([EYE, -EYE])


def flat_polytope(rows, d=0.0):
    """Up to four rows in a box, with their exact values."""
    C = np.vstack([BOX, rows, np.zeros((4 - len(rows), 3))])
    d = np.r_[np.ones(6), np.broadcast_to(d, len(rows)), np.zeros(4 - len(rows))]
    return jb.support(jb.halfspaces(C, d), V), exact.of_polytope(C, d, V)


@pytest.mark.parametrize(
    ("rows", "d"),
    [
        ([A, -A], [0.3, -0.3]),
        ([A, -A], [0.3 + 1e-12, -0.3]),
        ([A, -A, B, -B], [0.3, -0.3, 0, 0]),
        ([COARSE[0], -3 * COARSE[0]], [0.25, -0.75]),
        ([*COARSE, -COARSE.sum(0)], 0.0),
    ],
    ids=["a plane", "a thin slab", "a line", "a multiple", "a cycle"],
)
def test_rows_that_are_exactly_dependent_leave_no_gap(rows, d):
    result, truth = flat_polytope(rows, d)
    assert (rational(result.lower) <= truth).all() and (truth <= rational(result.upper)).all()
    assert result.converged.all()


@pytest.mark.parametrize("error", [2e-16, 1e-15, 1e-14])
def test_rows_that_are_dependent_up_to_rounding_give_no_value_above_the_truth(error):
    tilt = error * np.array([0, 1, -1])
    for rows in ([A, -A + tilt], [A, -A - tilt], [A, B, -A - B + tilt]):
        result, truth = flat_polytope(rows)
        assert (result.lower >= 0).all() and (rational(result.lower) <= truth).all()


def test_a_slab_that_is_empty_by_one_rounding_has_no_lower_value():
    C, d = np.vstack([BOX, A, -A, 0 * BOX[:2]]), np.r_[np.ones(6), 0.3, -np.nextafter(0.3, 1), 0, 0]
    assert not (jax.jit(lambda d: jb.support(jb.halfspaces(C, d), V).lower)(d) > -np.inf).any()


def test_a_factor_of_few_rows_that_are_dependent_up_to_rounding():
    M = np.zeros((2, 140))
    M[:, :2] = [[1, 1], [1, 1 + 2e-16]]
    assert jb.support(jb.ball(1.0) & jb.energy(M, 0.0), np.eye(140)[0]).lower == 0


@pytest.mark.parametrize("spoil", [1.0, 0.5, np.nan])
def test_an_exact_solution_lies_within_the_distances(spoil, monkeypatch):
    def spoiled(rows, sound=equalities.independent_rows):
        pivots, inverse = sound(rows)
        return pivots, inverse * spoil

    monkeypatch.setattr(equalities, "independent_rows", spoiled)

    @jax.jit
    def check(M, b, points):
        return distances(Equations(M, b, np.zeros(3, bool), M, 0 * M), points, np.ones(3))

    for seed in range(30):
        rng = np.random.default_rng(seed)
        M = rng.normal(size=3) + 10 ** rng.uniform(-5, 0) * rng.normal(size=(3, 3))
        b = rng.normal(size=3)
        point = np.linalg.solve(M, b) * (1 + seed % 2 * 1e-3 * rng.normal(size=3))
        near = check(M, b, point[None])
        error = abs(exact.solved(exact.digits(M), exact.digits(b)) - exact.digits(point))
        assert near.is_proved == (spoil == 1)
        assert spoil != 1 or (error <= exact.digits(near.factors * near.widths)).all()


@pytest.mark.parametrize("angle", [1e-9, 1e-12, 1e-13])
def test_a_far_wedge_is_not_empty(angle):
    wedge = [[1, -1, 0], [-1, 1 - angle, 0], [-1, 1 + angle, 0]]
    C, d = np.vstack([wedge, BOX[2::3], np.zeros((5, 3))]), np.r_[-1, 0, 4, np.ones(7)]
    result, truth = jb.support(jb.halfspaces(C, d), V), np.float64(exact.of_polytope(C, d, V))
    assert (result.lower <= truth).all() and (truth <= result.upper).all()


def test_a_contradiction_is_named_beside_directions_that_nothing_bounds():
    turn = np.linalg.qr(np.random.default_rng(1).normal(size=(3, 3)))[0]
    C = np.vstack([-EYE, EYE[:1], np.zeros((6, 3))]) @ turn
    with pytest.raises(ValueError, match="F is empty"):
        jb.support(jb.halfspaces(C, np.r_[0, 0, 0, -1e-3, np.ones(6)]), V)


@jax.jit
@jax.jacfwd
def slopes(constants, M):
    """Of `upper` and β, in a radius, a norm's bound and a half-space's."""
    radius, c, d = constants
    F = jb.ball(radius) & jb.norm_constraint(M, c) & jb.halfspaces(EYE[:1], d)
    result = jb.support(F, V[0])
    return result.upper, result.beta


def test_the_slopes_at_a_ball_of_radius_0():
    for d, direction in ((0.0, V[0] * [0, 1, 1]), (1.0, V[0])):
        upper, beta = slopes(jnp.array([0.0, 1.0, d]), EYE)
        np.testing.assert_allclose(upper, [np.linalg.norm(direction), 0, 0], rtol=2e-3)
        np.testing.assert_allclose(beta[:, 0], direction / np.linalg.norm(direction), atol=0.02)


@pytest.mark.parametrize(
    ("M", "d", "slope"),
    [
        (np.diag([1.0, 100, 0]), 9.0, np.hypot(1, 0.007)),
        (np.diag([1e4, 1, 0]), 9.0, np.hypot(1e-4, 0.7)),
        (np.outer([3.0, 400, 0], EYE[0]), 9.0, 1 / np.hypot(3, 400)),
        (np.diag([1e9, 1, 0]), 9.0, np.nan),
        (np.diag([1.0, 1, 0]), 0.0, np.nan),
    ],
    ids=["uneven", "far apart", "dependent", "too far apart", "on a half-space"],
)
def test_the_slope_in_an_equality_is_right_or_nan(M, d, slope):
    upper, beta = slopes(jnp.array([1.0, 0.0, d]), M)
    np.testing.assert_allclose(upper[1], slope, rtol=0.01)
    assert np.isnan(beta[:, 1]).all()
    np.testing.assert_allclose(upper[0], 0.4 if M[1, 1] else np.hypot(0.7, 0.4), rtol=0.01)


@pytest.mark.slow
@pytest.mark.parametrize("p", [3, 140])
def test_the_exact_methods_slope_in_an_equality_of_uneven_rows(p):
    def upper(c):
        F = jb.ball(1.0) & jb.norm_constraint(np.eye(2, p) * [[1e4], [1]], c)
        return jb.support(F, np.pad(V[0], (0, p - 3))).upper

    np.testing.assert_allclose(jax.grad(upper)(0.0), 0.7, rtol=0.01)


@pytest.mark.slow
def test_a_point_that_an_indefinite_ellipsoid_cuts_back_has_no_derivative():
    def beta(t, c):
        F = jb.ball(1.0) & jb.ellipsoid(np.diag([1, 0.5, -1e-7]), c)
        return jb.support(F & jb.halfspaces(EYE[:1], 5.0), V[0] + t * EYE[1]).beta[1]

    slope = jax.jit(jax.grad(beta))
    assert np.isnan(slope(0.0, 1e-7))
    np.testing.assert_allclose(slope(0.0, 0.1), 0.2457, rtol=0.01)


def in_a_ball(M, v, radius=1.0):
    return jb.support(jb.ball(radius) & jb.energy(M, 0.0), v)


def test_evening_the_rows_does_not_magnify_an_underflow():
    v = np.array([3.0, -2, 0])
    assert in_a_ball([[0, 0, 1], [2e-308, 3e-308, 0]], v).upper >= np.sqrt(13)
    assert in_a_ball([[1, 0, 0], [1e160, 1e-160, 0]], v).lower == 0


@pytest.mark.parametrize("first", [0.0, 2e-310])
def test_subnormal_entries_keep_their_rank(first):
    assert in_a_ball([[1, first, 0], [1, 1e-310, 0]], EYE[1]).lower == 0
    assert in_a_ball([[1, 0, 0], [0, 1e-310, 0]], EYE[1]).lower == 0


def test_a_subnormal_column_is_no_column_of_zeros():
    X, free = [[1, 1e-310, 0]], jb.energy(np.diag([1.0, 0, 1]), 1.0)
    assert jb.trace_bound(X, free) == jb.support(free, X[0]).upper == np.inf
    closed = jb.ball(1.0) & jb.energy([[0, 1e-310, 0], [1, 0, 0]], 0.0)
    assert jb.lower_bound(EYE[1:2], closed) == 0


@pytest.mark.parametrize(("knowledge", "is_wide"), [(jb.poset, False), (jb.must_link, True)])
def test_a_cycle_of_rounded_differences_leaves_its_line(knowledge, is_wide):
    U = np.random.default_rng(2).normal(size=(3, 3)) * [[1], [0.03], [7]]
    rows = U - U[[1, 2, 0]]
    assert rational(rows).sum(0).any(), "The rounded rows have to be independent."
    line = np.cross(*rows[:2])
    with enable_x64(is_wide):
        F = jb.ball(1.0) & knowledge(U, [[0, 1], [1, 2], [2, 0]], 0.0)
        result = jb.support(F, V)
    np.testing.assert_allclose(result.lower, abs(V @ line) / np.linalg.norm(line), rtol=1e-3)
    assert np.all(result.converged)


def test_differences_that_only_round_to_the_same_row_are_independent():
    U = np.array([[1, 1, 0], [0, 0, 0], [1e-20, 0, 0]])
    F = jb.ball(1.0) & jb.must_link(U, [[0, 1], [0, 2], [1, 1]], 0.0)
    assert not jb.support(F, V * [1, -1, 0]).lower.any()


def test_long_integers_keep_the_last_digit_of_their_differences():
    U = np.array([[0, 0, 0], [2**60, 2**60, 0], [2**60 + 1, 2**60, 0]])
    F = jb.ball(1.0) & jb.must_link(U, [[1, 0], [2, 0], [1, 1]], 0.0)
    assert not jb.support(F, V * [1, -1, 0]).lower.any()


def test_traced_pairs_keep_the_digits_of_their_differences():
    U = np.array([[1, 1, 0], [0, 0, 0], [1e-20, 0, 0]])

    def lower(pairs):
        return jb.support(jb.ball(1.0) & jb.graph_smoothness(U, pairs, 0.0), [1.0, -1, 0]).lower

    with enable_x64(True):
        assert jax.jit(lower)(np.array([[0, 1], [0, 2]])) == 0


def test_padding_keeps_the_digits_of_differences_at_a_tiny_constant():
    U = np.array([[1, 1, 0], [0, 0, 0], [1e-20, 0, 0]])
    F = jb.ball(1e4) & jb.graph_smoothness(U, [[0, 1], [0, 2]], 1e-36)
    # The rows differ by 1e-20·β₀, so |β₀| and |β₁| are below 200.
    assert jb.rademacher_complexity(jax.random.key(0), [[1.0, -1, 0]], F, draws=300).lower < 400


@pytest.mark.parametrize("size", [1e-100, 1e200])
def test_a_ball_of_radius_0_gives_0_beside_rows_of_any_size(size):
    result = in_a_ball(size * COARSE, V[0], radius=0.0)
    assert result.lower == result.upper == 0


def test_large_traced_rows_are_solved_as_an_equality():
    def solve(M):
        return jb.support(jb.ball(1.0) & jb.energy(M, 1.0), V[0])

    result, line = jax.jit(solve)(1e14 * COARSE), np.cross(*COARSE)
    truth = abs(V[0] @ line) / np.linalg.norm(line)
    np.testing.assert_allclose([result.lower, result.upper], truth, rtol=1e-4)


@pytest.mark.parametrize("p", [3, 40])
def test_a_tiny_constant_on_a_singular_form_gives_the_bounds_of_its_null_space(p):
    rng = np.random.default_rng(0)
    X, a = rng.normal(size=(50, p)), rng.normal(size=p)
    free = X - np.outer(X @ a, a) / (a @ a)
    for c in (1e-15, 1e-18, 1e-25, 1e-37, 1e-100):
        term = jb.ellipsoid(np.outer(a, a), c) if p == 3 else jb.energy(a[None], c)
        F = jb.ball(1.0) & term
        np.testing.assert_allclose(jb.support(F, X[0]).upper, np.linalg.norm(free[0]), rtol=1e-4)
        np.testing.assert_allclose(jb.trace_bound(X, F), np.linalg.norm(free) / 50, rtol=1e-4)
