"""The general solver without a ball, with other balls, and on classes that are not convex."""

import contextlib

import jax
import numpy as np
import pytest

import jaxbounds as jb
from benchmarks.cvxpy_peer import support_solver
from tests.device.pretending import TPU, pretending
from tests.solvers.mixtures import padded

pytestmark = pytest.mark.filterwarnings("ignore:Solution may be inaccurate")

RNG = np.random.default_rng(1)
P = 4
U, V = RNG.normal(size=(8, P)), RNG.normal(size=(70, P))
EYE = np.eye(P)


def without_ball(rows=(0.0,), d=0.0, cone=(0 * EYE, 0 * EYE[0], 1.0), norm=0 * U):
    return jb.halfspaces(*padded(rows, d, 8, P)) & jb.cone(*cone) & jb.norm_constraint(norm, 1, 1.2)


@pytest.mark.parametrize(
    "parts",
    [
        {"rows": np.vstack([EYE, -EYE]), "d": [1, 2, 3, 1e3, 1, 0, -2, 1]},
        {"rows": np.vstack([EYE, -EYE]), "d": [1, 2, 3, 4, -1, 0, 1, 1]},
        {"rows": np.vstack([-EYE, np.ones(P)]), "d": [0, 0, 0, 0, 1]},
        {"cone": (EYE + 0.2, 0.5 * EYE[0], 1.0)},
        {"cone": (EYE * np.c_[[0, 1, 1, 1]], EYE[0], -1.0), "rows": EYE[0], "d": 3.0},
        {"norm": U},
        {"norm": U * [1e-4, 1, 1, 1e4]},
    ],
    ids=["box", "flat box", "simplex", "oval cone", "cut cone", "norm", "raw columns"],
)
def test_other_constraints_bound_a_class(parts):
    F = without_ball(**parts)
    result, truth = jb.support(F, V), support_solver(F, P)(V[-6:])
    slack = 1e-6 * np.abs(truth).max()
    assert (result.upper - result.lower).mean() <= 1e-3 * np.abs(result.upper).mean()
    assert (result.lower[-6:] - slack <= truth).all()
    assert (truth <= result.upper[-6:] + slack).all()
    assert max(F.violation(beta) for beta in result.beta[:6]) < 1e-6


@pytest.mark.parametrize(
    "parts",
    [
        {},
        {"rows": -EYE},
        {"rows": U[:3], "d": -1.0},
        {"rows": np.vstack([U[:3], -U[:3]]), "d": 1.0},
        {"cone": (EYE, 1.5 * EYE[0], 0.0)},
        {"norm": U[:, [0, 1, 2, 2]]},
    ],
    ids=["everything", "signs", "far corner", "slabs", "open cone", "repeated column"],
)
def test_an_unbounded_class_gives_infinity(parts):
    F = without_ball(**parts)
    result = jb.support(F, V)
    assert (result.upper == np.inf).all()
    assert not result.converged.any()
    assert np.isfinite(result.lower).all()
    assert max(F.violation(beta) for beta in result.beta[:6]) == 0


def test_an_empty_class_is_named_though_nothing_bounds_it():
    with pytest.raises(ValueError, match="F is empty"):
        jb.support(without_ball(np.vstack([U[0], -U[0]]), -1.0), V)


def test_a_column_of_zeros_changes_nothing():
    F = without_ball(np.vstack([EYE[:3], -EYE[:3]]), 1.0)
    result = jb.support(F, V * [1, 1, 1, 0])
    assert result.converged.all()
    assert np.allclose(result.upper, np.abs(V[:, :3]).sum(1), rtol=1.1e-3)
    assert (jb.support(F, V).upper == np.inf).all()


def in_balls(radii, A=0 * EYE, c=1.0, product=1e9, sign=np.inf):
    F = jb.ball(radii[0], q=1) & jb.ball(radii[1], q=20) & jb.halfspaces(-EYE[:1], sign)
    return F & jb.quadratic(A, c) & jb.label_product(U, [[0, 1], [2, 3]], product)


@pytest.mark.parametrize(("radii", "dual"), [((1.0, 9.0), np.inf), ((9.0, 1.0), 20 / 19)])
def test_a_ball_gives_the_dual_norm(radii, dual):
    result, truth = jb.support(in_balls(radii), V), np.linalg.norm(V, dual, axis=1)
    assert result.converged.all()
    assert ((result.lower <= truth) & (truth <= result.upper)).all()


@pytest.mark.parametrize(
    "parts",
    [
        {"A": np.diag([4.0, -4, 4, -4])},
        {"product": 0.01},
        {"product": 0.0},
        {"A": np.diag([-1.0, 1, 1, 1]), "c": -0.1, "sign": -0.5},
    ],
)
@pytest.mark.slow
def test_beta_meets_the_constraints_that_the_upper_value_leaves_out(parts):
    F = in_balls((1.0, 9.0), **parts)
    result = jb.support(F, V)
    assert 0 < result.converged.mean() < 1
    assert np.allclose(result.lower, (V * result.beta).sum(1), atol=1e-6)
    assert max(F.violation(beta) for beta in result.beta) == 0


def test_no_point_found_gives_a_lower_value_of_minus_infinity():
    result = jb.support(in_balls((1.0, 9.0), A=EYE, c=-1.0), V)
    assert (result.lower == -np.inf).all()
    assert not result.converged.any()


@pytest.mark.slow
def test_gradients_are_the_multipliers_and_lie_between_the_slopes_at_a_kink():
    # On the box |β| ≤ 1 with the rows β₀ ≤ d₀ = 0.5 and β₁ ≤ d₁ = 1, the second of them redundant.
    def upper(d):
        F = jb.ball(1.0, q=np.inf) & jb.halfspaces(EYE[:2], d)
        return jb.support(F, [2.0, 3.0, -1.0, 0.0]).upper

    slopes = jax.grad(upper)(np.array([0.5, 1.0], np.float32))
    assert slopes[0] == pytest.approx(2, rel=1e-2)
    assert 0 < slopes[1] < 3


def test_the_lower_value_refuses_a_derivative():
    with pytest.raises(NotImplementedError, match=r"Support\.lower"):
        jax.eval_shape(jax.grad(lambda r: jb.support(jb.ball(r), [1.0, 2.0]).lower), 1.0)


def unscaled_twice():
    """An income column given twice. The energy binds long before the ball."""
    rng = np.random.default_rng(0)
    income = np.round(np.exp(rng.normal(10.5, 0.7, 60)))
    rows = np.float32(np.column_stack([income, income, rng.normal(size=(60, 2))]))
    V = np.float32(rng.choice([-1.0, 1.0], (8, 20)) @ rows[:20])
    V[:, 1] = V[:, 0]
    once = rows[20:, 1:].astype(float) / [5e4, 1, 1]
    same = jb.energy(once, 1.0) & jb.poset(once, [[0, 1], [2, 3]])
    F = jb.ball(10.0) & jb.energy(rows[20:], 1.0) & jb.poset(rows[20:], [[0, 1], [2, 3]])
    return F, V, support_solver(same, 3)(V[:, 1:] / [5e4, 1, 1])


@pytest.mark.parametrize("accelerator", [None, TPU])
def test_converged_means_that_the_gap_is_closed(accelerator):
    F, V, truth = unscaled_twice()
    with pretending(accelerator) if accelerator else contextlib.nullcontext():
        cut, full = (jb.support(F, V, max_steps=steps) for steps in (1, 50))
        program = jax.jit(lambda V: jb.support(F, V).upper).lower(V).as_text()
    assert not cut.converged.any() and full.converged.all()
    np.testing.assert_allclose([full.lower, full.upper], [truth] * 2, atol=1.1e-3 * truth.max())
    # A TPU keeps the iterations, and only those.
    assert "spotrf" in program and "dpotrf" not in program if accelerator else "dpotrf" in program
