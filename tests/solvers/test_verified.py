"""lower ≤ h ≤ upper with no tolerance, from the solvers' proposals and from corrupted ones."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxbounds as jb
from jaxbounds._complexity.draws import signed_sums
from jaxbounds._numerics.wide import widened
from jaxbounds._solvers.conic import support as conic
from jaxbounds._solvers.conic.program import factor
from jaxbounds._solvers.ellipsoids.whitening import quadrics_of
from jaxbounds._verified import pencil
from jaxbounds._verified.feasible import feasible_points, lower_values
from jaxbounds._verified.inequalities import inequalities_of
from jaxbounds._verified.sums import BLOCK_LIMIT, BLOCK_ROWS, off_grid, sums_error
from jaxbounds._verified.support import Multipliers, upper_values
from tests.solvers import exact
from tests.solvers.exact import digits, mp, rational

pytestmark = pytest.mark.usefixtures("x64")
DOUBLE = np.dtype(float)


def assert_bracketed(lower, upper, truth, closeness=None, number=digits):
    lower, upper = np.float64(lower), np.float64(upper)
    found, bounded = lower > -np.inf, upper < np.inf
    assert not np.isnan([lower, upper]).any()
    assert (number(lower[found]) <= truth[found]).all()
    assert (truth[bounded] <= number(upper[bounded])).all()
    if closeness is not None:
        assert (upper - lower).max() <= closeness * float(abs(truth).max())


def polytope(seed):
    """A box cut by planes, in skewed and graded coordinates. Every third is flat."""
    rng = np.random.default_rng(seed)
    C = np.vstack([np.eye(3), -np.eye(3), rng.normal(size=(3, 3))])
    C = np.float32(C @ (np.eye(3) + rng.normal(size=(3, 3)) / 2) * 10.0 ** rng.integers(-4, 5, 3))
    inside = np.linalg.lstsq(C[:3], rng.normal(size=3) * 10 ** rng.uniform(-1, 2))[0]
    d = np.float32(C @ inside + rng.uniform(0.1, 1, 9))
    if seed % 3 == 0:
        d[0] = C[0] @ inside
        C[3], d[3] = -C[0], -d[0]
    return C, d, np.float32(rng.normal(size=(5, 9)) @ C)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_polytope_without_a_ball(dtype):
    for seed in range(30):
        C, d, V = polytope(seed)
        result = jb.support(jb.halfspaces(dtype(C), dtype(d)), dtype(V), tol=1e-8)
        assert_bracketed(result.lower, result.upper, exact.of_polytope(C, d, V), 1e-5, rational)


def test_a_polytope_with_room_around_0():
    for seed in range(12):
        rng = np.random.default_rng(seed)
        C, d = rng.normal(size=(4, 3)), 10 ** rng.uniform(-3, 0, 4)
        V = rng.normal(size=(5, 3))
        result = jb.support(jb.ball(1.0, q=np.inf) & jb.halfspaces(C, d), V, tol=1e-8)
        truth = exact.of_polytope(np.vstack([C, np.eye(3), -np.eye(3)]), np.r_[d, np.ones(6)], V)
        assert_bracketed(result.lower, result.upper, truth, 1e-6, rational)


def corrupted(rows):
    """Of five rows, the first stays. The others get noise, zeros, NaN and a wrong sign."""
    noise = 1 + jnp.sin(jnp.arange(rows[1].size)).reshape(rows[1].shape) / 3
    return jnp.stack([rows[0], rows[1] * noise, 0 * rows[2], jnp.nan * rows[3], -1e3 * rows[4]])


def test_corrupted_iterates_leave_the_bounds_valid(monkeypatch):
    def iterate(*arguments, sound=conic.iterate):
        return jax.tree.map(corrupted, sound(*arguments))

    monkeypatch.setattr(conic, "iterate", iterate)
    for seed in range(12):
        C, d, V = polytope(seed)
        # No other test has ten rows, so nothing compiled is shared.
        result = jb.support(jb.halfspaces(np.vstack([C, C[:1]]), np.append(d, d[0])), V)
        assert_bracketed(result.lower, result.upper, exact.of_polytope(C, d, V), number=rational)
        assert result.converged[0] and not result.converged[2:].any()


@jax.jit
def checked(F, V, multipliers, points, spoil):
    """The checks alone, beside a ball that does not bind. The anchor is 0."""
    F, p = widened(F & jb.ball(1e3)), V.shape[1]
    inequalities = inequalities_of(F, p, lambda *given: factor(*given) * spoil)
    if (own := inequalities[0]).leak is not None:
        multipliers = Multipliers(own.image(multipliers.y), None)
    upper = upper_values(inequalities, V, 0.0, [multipliers, Multipliers(0 * V, None)])
    points = feasible_points(inequalities, jnp.vstack([points, 0 * V[0]]), DOUBLE)
    return lower_values(F, V, 0.0, points, DOUBLE)[0], upper


def norm_case(q, rng, V):
    """Each case gives a class, h, and the optimal multipliers and points, rounded."""
    scales, c = rng.uniform(0.5, 2, 4), rng.uniform(0.5, 2)
    truth = np.array([c * exact.dual_norm(v / digits(scales), q) for v in digits(V)])
    U = V / scales
    largest = abs(U) == abs(U).max(1, keepdims=True)
    images = np.sign(U) * (largest if q == 1 else abs(U) ** (1 / (q - 1)))
    points = c * images / np.linalg.norm(images, q, axis=1, keepdims=True) / scales
    return jb.norm_constraint(np.diag(scales), c, q), truth, Multipliers(U, None), points


def matrix_case(rng, V):
    M, c = rng.normal(size=(6, 4)), rng.uniform(0.5, 2)
    A = M.T @ M
    A = (A + A.T) / 2
    truth = np.array([mp.sqrt(c * (v @ exact.solved(digits(A), v))) for v in digits(V)])
    images = np.linalg.solve(A, V.T).T
    points = c * images / np.float64(truth)[:, None]
    return jb.ellipsoid(A, c), truth, Multipliers(images, None), points


def cone_case(rng, V):
    a, d = rng.uniform(-0.4, 0.4, 4), rng.uniform(0.5, 2)
    truth = np.array([exact.of_oval(digits(a), d, v) for v in digits(V)])
    t = np.float64(truth)[:, None] / d
    y = V + t * a
    return jb.cone(np.eye(4), a, d), truth, Multipliers(y, t), y * d / (t - (y @ a)[:, None])


CASES = {f"ℓ{q:g}": lambda *a, q=q: norm_case(q, *a) for q in (1, 1.3, 2, 7, np.inf)}
CASES |= {"a given matrix": matrix_case, "a cone": cone_case}


@pytest.mark.parametrize("name", CASES)
def test_the_checks_at_the_optimum_itself_and_far_from_it(name):
    for seed in range(40):
        rng = np.random.default_rng(seed)
        V = rng.normal(size=(5, 4))
        F, truth, multipliers, points = CASES[name](rng, V)
        assert_bracketed(*checked(F, V, multipliers, points, 1.0), truth, 1e-6)
        if seed < 8:
            proposal = jax.tree.map(corrupted, (multipliers, points))
            spoil = (0.9, 1.1, 0.0, np.nan)[seed % 4]
            assert_bracketed(*checked(F, V, *proposal, spoil), truth)


def pair(seed, is_indefinite, dtype=np.float64):
    """A ball and a factor with graded, nearly equal columns, or a ball and any matrix."""
    rng = np.random.default_rng(seed)
    M = rng.normal(size=(3, 3)) + 10 ** rng.uniform(0, 4) * rng.normal(size=(3, 1))
    M = dtype(M * 10 ** rng.uniform(-2, 2, 3))
    radius, c, V = map(dtype, (*10 ** rng.uniform(-1, 1, 2), rng.normal(size=(5, 3))))
    if is_indefinite:
        M = dtype(rng.normal(size=(3, 3)) * 10 ** rng.uniform(-1, 3))
        M, V[0] = M + M.T, np.linalg.eigh(M + M.T)[1][:, -1]
    F = jb.ball(radius) & (jb.quadratic if is_indefinite else jb.energy)(M, c)
    B = digits(M) if is_indefinite else digits(M).T @ digits(M)
    A, B = digits(np.eye(3)) / digits(radius) ** 2, B / digits(c)
    return F, V, np.array([exact.of_pencil(A, B, v) for v in digits(V)])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("is_indefinite", [False, True])
def test_two_ellipsoids(is_indefinite, dtype):
    for seed in range(12):
        F, V, truth = pair(seed, is_indefinite, dtype)
        result = jb.support(F, V)
        assert_bracketed(result.lower, result.upper, truth, 1e-3 if dtype is np.float32 else 1e-6)


@pytest.mark.parametrize("is_indefinite", [False, True])
def test_the_sure_ends_of_an_estimate_on_one_row(is_indefinite):
    """The complexity, the trace bound and the Lipschitz constant are all h(v) then."""
    for seed in range(12):
        F, V, truth = pair(seed, is_indefinite)
        result = jb.gaussian_complexity(jax.random.key(0), V[1:2], F, draws=256, delta=1e-300)
        assert truth[1] <= digits(result.upper) <= truth[1] * (1 + 1e-6)
        assert truth[1] ** 2 <= digits(result.variance_bound) <= truth[1] ** 2 * (1 + 1e-3)


@pytest.mark.parametrize("is_indefinite", [False, True])
def test_any_basis_and_any_multipliers_give_valid_values(is_indefinite):
    @jax.jit
    def values(F, V, T, multipliers, Z):
        diagonals, U = pencil.diagonals_of(quadrics_of(F, 3), T), V @ T
        lower, _ = pencil.pencil_lower(diagonals, U, Z)

        def root(u, multipliers):
            return pencil.pencil_image(diagonals, multipliers, jnp.outer(u, u), 1, 0.0).root

        upper = pencil.pencil_upper(diagonals, U, multipliers)
        return lower, jnp.minimum(upper, jax.vmap(root)(U, multipliers))

    rng, finite = np.random.default_rng(0), 0
    for seed in range(6):
        F, V, truth = pair(seed, is_indefinite)
        M = np.asarray(F.terms[1].matrix)
        axes = np.linalg.eigh(M if is_indefinite else M.T @ M)[1]
        for noise in (0, 1e-9, 1e-3, 1, np.nan):
            T = axes + noise * rng.normal(size=(3, 3))
            multipliers = corrupted(10 ** rng.uniform([0, -6], [1, 0], (5, 2)))
            lower, upper = values(F, V, T, multipliers, corrupted(V @ T))
            assert_bracketed(lower, upper, truth)
            finite += ((upper < np.inf) & (lower > 0)).sum()
    assert finite > 15


@pytest.mark.parametrize("kind", ["energy", "ellipsoid"])
def test_rows_that_only_rounding_keeps_independent_leave_only_0(kind):
    M = np.array([[1, 1, 0], [0, 1, 1], [1, 2, 1]], float)
    M = M if kind == "energy" else M.T @ M
    dependent = jb.support(jb.ball(1.0) & getattr(jb, kind)(M, 0.0), [1.0, 0.0, 0.0])
    assert dependent.converged and 3**-0.5 - 1e-6 < dependent.lower <= 3**-0.5
    M[2, 2] = np.nextafter(M[2, 2], 9)
    assert jb.support(jb.ball(1.0) & getattr(jb, kind)(M, 0.0), [1.0, 0.0, 0.0]).lower == 0


@pytest.mark.parametrize("c", [0.0, 0.3])
def test_a_factor_of_few_rows(c):
    rng = np.random.default_rng(0)
    M, V = np.eye(2, 140) * [[3.0], [1e3]], rng.normal(size=(5, 140))
    order = rng.permutation(140)
    result = jb.support(jb.ball(2.0) & jb.energy(M[:, order], c), V[:, order])
    reduced = [np.array([*v[:2], exact.norm(v[2:])]) for v in digits(V)]
    A, B = digits(np.eye(3) / 4), digits(np.diag([9, 1e6, 0]))
    truth = [exact.of_pencil(A, B / digits(c), v) if c else 2 * v[2] for v in reduced]
    assert_bracketed(result.lower, result.upper, np.array(truth), 1e-7)


def test_the_sums_of_signs():
    key, rng = jax.random.key(0), np.random.default_rng(0)
    # Equal rows and a draw of equal signs make the largest partial sums that there can be.
    X = np.column_stack([np.full(4100, 0.1), 1e6 + rng.normal(size=4100)])
    signs = np.int64(signed_sums(key, np.eye(4100, dtype=np.float32), 3, "rademacher"))
    X *= signs[0][:, None]
    error = rational(signed_sums(key, X, 3, "rademacher")) - signs @ rational(X)
    assert abs(error).max() > 0 and (abs(error) <= rational(sums_error(X, 1.0))).all()

    step = abs(X[:BLOCK_ROWS]).sum(0) / (0.999 * BLOCK_LIMIT)
    K = np.int32(np.round(X / step))
    moved = np.asarray(off_grid(X, np.eye(2), K, step))
    np.testing.assert_array_equal(signed_sums(key, K, 3, "rademacher"), signs @ np.int64(K))
    assert ((rational(X) - K * rational(step)) ** 2).sum() <= rational(moved) ** 2
    assert moved < 1e-4 * np.linalg.norm(X)
    K[BLOCK_ROWS] += 2**19
    assert off_grid(X, np.eye(2), K, step) == np.inf
