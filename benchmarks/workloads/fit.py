"""A grid of fits under a ball and graph smoothness, beside a CVXPY loop."""

import warnings

import jax
import numpy as np

import jaxbounds as jb
from benchmarks import harness


def cvxpy_loop(X, y, M, loss):
    """A function from pairs (radius, c) to objectives. The problem is parametrized once."""
    import cvxpy as cp

    from benchmarks.cvxpy_peer import LOSSES

    beta, radius, root = cp.Variable(X.shape[1]), cp.Parameter(), cp.Parameter()
    limits = [cp.norm(beta) <= radius, cp.norm(np.linalg.qr(M, mode="r") @ beta) <= root]
    problem = cp.Problem(cp.Minimize(LOSSES[loss](X @ beta, y) / len(y)), limits)

    def solve(constants):
        radius.value, root.value = constants[0], constants[1] ** 0.5
        with warnings.catch_warnings(action="ignore"):
            return problem.solve("CLARABEL", tol_gap_rel=1e-5, tol_gap_abs=1e-7, tol_feas=1e-6)

    return lambda grid: np.array([solve(constants) for constants in grid])


def row(loss, n, p, side, repeats):
    rng = np.random.default_rng(0)
    X, U = rng.normal(size=(2, n, p))
    y = np.sign(X @ rng.normal(size=p) + p**0.5 / 2 * rng.normal(size=n))
    edges, weights = jb.knn_graph(U, k=5)
    F = jb.ball(1.0) & jb.graph_smoothness(U, edges, 1.0, weights)
    radii = np.geomspace(0.1, 10, side)
    grid = np.array([(radius, 5 * n * c**2) for radius in radii for c in radii])
    few = slice(None, None, side + 1 if side > 2 else 1)

    @jax.jit
    def fits(X, y, F, grid):
        return jax.vmap(lambda constants: jb.fit(X, y, F.with_constants(constants), loss=loss))(
            grid
        )

    loop = cvxpy_loop(X, y, np.asarray(F.terms[1].matrix, float), loss)
    own, peer = harness.side_by_side(
        lambda: fits(X, y, F, grid), lambda: loop(grid[few]), repeats=repeats
    )
    unsure = np.flatnonzero(~own.answer.converged)
    np.testing.assert_allclose(own.answer.objective[unsure], loop(grid[unsure]), rtol=1e-3)
    np.testing.assert_allclose(own.answer.objective[few], peer.answer, rtol=1e-3)
    work = f"{len(grid)} {loss} fits of {n} × {p}, against CVXPY"
    work += f" ({len(unsure)} agree with it, but do not report `converged`)" if len(unsure) else ""
    return harness.speedup(work, own, peer.scaled(len(grid) / len(peer.answer)), 10)


def run(quick):
    if not harness.installed("cvxpy"):
        return
    if quick:
        yield row("squared", 20, 3, 2, 1)
        return
    for loss in ("hinge", "logistic", "absolute", "squared"):
        yield row(loss, 300, 60, 16, 3)
