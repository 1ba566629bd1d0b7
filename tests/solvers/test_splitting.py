"""The iterations in float32, which large work and a TPU take, and ADMM, against Clarabel."""

import functools

import jax
import numpy as np
import pytest

import jaxbounds as jb
from benchmarks.classes import draws_of, flagship
from benchmarks.cvxpy_peer import support_solver
from jaxbounds._solvers import support
from jaxbounds._solvers.conic import support as conic
from jaxbounds._solvers.conic.cones import SecondOrderCones
from jaxbounds._solvers.problem import Directions, Options, Problem
from tests.solvers.mixtures import KINDS, P, assembled, cast, mixture
from tests.solvers.test_conic import UNTIDY, U

pytestmark = pytest.mark.filterwarnings("ignore:Solution may be inaccurate")

PLAIN = [kind for kind in KINDS if kind not in ("sparse", "power")]
V = np.float32(np.random.default_rng(3).normal(size=(512, P)))
SINGLE = np.dtype(np.float32)
LARGE = Options(SINGLE, SINGLE, is_large=True, on_average=True, method=conic)


def plain(F):
    """A mixture without its ℓ1 and ℓ3 terms, for which there is no ADMM."""
    return jb.LinearClass(tuple(t for t in F.terms if getattr(t, "q", 2) not in (1, 3)))


CLASSES = {
    name: plain(assembled(2.0, **parts))
    for name, parts in UNTIDY.items()
    if set(parts) <= {*PLAIN, "noise"}
} | {
    " and ".join(kinds): plain(mixture(np.random.default_rng(k), U, kinds))
    for k, kinds in enumerate([[kind] for kind in PLAIN] + [PLAIN])
}


def solved(F, V, tol=1e-3, max_steps=50):
    problem = Problem(F, V, Directions(), np.float32(tol), np.int32(max_steps))
    return support._solve(LARGE, problem)


@pytest.mark.parametrize("name", CLASSES)
def test_bounds_hold_wherever_it_stops_and_then_close(name):
    F = cast(CLASSES[name], np.float32)
    truth = support_solver(F, P)(V[-4:])
    for steps in (1, 50):
        result = jax.device_get(solved(F, V, max_steps=steps))
        slack = 1e-7 * np.abs(truth).max()
        assert (result.lower[-4:] - slack <= truth).all()
        assert (truth <= result.upper[-4:] + slack).all()
    assert result.converged.all()
    assert (result.upper - result.lower).mean() <= 1.1e-3 * np.abs(result.upper).mean()


@pytest.mark.slow
def test_admm_closes_an_easy_class_alone_with_the_right_gradient(monkeypatch):
    def stay(self, draws, *rest, follow=conic.CentralPath.follow):
        return follow(self, draws._replace(scale=0 * draws.scale), *rest)

    X, F = flagship(16, 50)
    F, draws = cast(F, np.float32), draws_of(X, 512).astype(np.float32)

    @functools.partial(jax.grad, has_aux=True)
    def mean(F):
        result = solved(F, draws)
        return result.upper.mean(), result.converged

    with monkeypatch.context() as patch:
        patch.setattr(conic.CentralPath, "follow", stay)
        gradient, converged = mean(F)
    assert converged.all()
    exact = jax.grad(lambda F: jb.support(F, draws, tol=1e-7).upper.mean())(F)
    for found, true in zip(*map(jax.tree.leaves, (gradient, exact)), strict=True):
        assert np.linalg.norm(found - true) <= 0.02 * np.linalg.norm(true)


@pytest.mark.parametrize(
    ("has_head", "point", "nearest"),
    [
        (False, [0, 0.3, 0.4], [0, 0.3, 0.4]),
        (False, [0, 3, 4], [0, 0.6, 0.8]),
        (False, [0, 0, 0], [0, 0, 0]),
        (True, [-9, 3, 4], [-9, 3, 4]),
        (True, [0, 3, 4], [-2, 1.8, 2.4]),
        (True, [9, 3, 4], [1, 0, 0]),
        (True, [-1, 0, 0], [-1, 0, 0]),
    ],
)
def test_the_projection_on_a_cone(has_head, point, nearest):
    block = SecondOrderCones(matrix=np.diag([has_head * 1.0, 1, 1]), constant=np.ones(1), weight=2)
    assert np.allclose(block.nearest(np.float32([point]), np.eye(1, 3)), nearest, atol=1e-6)
