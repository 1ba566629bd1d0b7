"""Ridge's exact leave-one-out error, and the γ that makes it least. In NumPy or JAX, in float64."""

from typing import Any, NamedTuple

import numpy as np

from jaxbounds._numerics.namespace import namespace, while_loop
from jaxbounds._numerics.solve import solved

# Each log γ has a Cauchy prior of this scale. It holds γ near 1 where the labels say little, and
# its tails let them switch a term off.
_PRIOR_SCALE = 2.0
# The search stops when it expects to gain less than this, in units of log-probability.
_LEAST_GAIN = 2e-3
# Up to this many columns a step costs nothing, so it goes on until γ has about five digits.
_FEW_COLUMNS, _LEAST_GAIN_WITH_FEW = 64, 1e-10
_MOST_STEPS = 60
# In log γ. The error is flat far from its minimum, so a longer step could leap over it.
_LONGEST_STEP = 2.0


class Problem(NamedTuple):
    """Minimize ‖Zβ − Y‖² + ‖b‖² + tr(βᵀA_γβ), where Z's last column is 1 and b is β's last row.

    `matrices` are the A_k, with zeros for b. `gram` is ZᵀZ with b's penalty added. `count` is the
    number of labels in Y that are free to vary.
    """

    matrices: Any
    gram: Any
    Z: Any
    Y: Any
    count: Any

    @classmethod
    def of(cls, matrices: Any, Z: Any, Y: Any, count: Any) -> "Problem":
        matrices = namespace(matrices).pad(matrices, ((0, 0), (0, 1), (0, 1)))
        intercept_penalty = np.diag(np.append(np.zeros(Z.shape[1] - 1), 1))
        return cls(matrices, Z.T @ Z + intercept_penalty, Z, Y, count)


class Solution(NamedTuple):
    """β = influence·Y. `residuals` are those of each row under the fit to the other rows."""

    beta: Any
    influence: Any
    leverages: Any
    residuals: Any


def solution(problem: Problem, gamma: Any) -> Solution:
    penalty = (gamma @ problem.matrices.reshape(len(gamma), -1)).reshape(problem.gram.shape)
    solve = solved_on_host if namespace(penalty) is np else solved
    influence = solve(problem.gram + penalty, problem.Z.T)
    beta, leverages = influence @ problem.Y, (problem.Z.T * influence).sum(0)
    residuals = (problem.Y - problem.Z @ beta) / (1 - leverages)[:, None]
    return Solution(beta, influence, leverages, residuals)


def objective(problem: Problem, log_gamma: Any) -> tuple[Any, Any]:
    """(count/2)·log Σ residuals² + Σ log(1 + (log γ/scale)²), and its gradient in log γ."""
    xp = namespace(problem)
    gamma = xp.exp(log_gamma)
    beta, influence, leverages, residuals = solution(problem, gamma)
    squares = (residuals**2).sum()
    # Labels of 0 are fitted exactly at any γ.
    squares = xp.where(squares == 0, 1, squares)
    # Along dA, the plain residuals move by influenceᵀ·dA·β, and leverage i by −wᵢᵀ·dA·wᵢ for
    # influence's column wᵢ.
    pull = residuals / (1 - leverages)[:, None]
    slope = influence @ (pull @ beta.T - (pull * residuals).sum(1)[:, None] * influence.T)
    slopes = problem.matrices.reshape(len(gamma), -1) @ slope.ravel()
    spread = _PRIOR_SCALE**2 + log_gamma**2
    value = problem.count / 2 * xp.log(squares) + xp.log(spread).sum()
    return value, problem.count * (gamma * slopes / squares) + 2 * log_gamma / spread


class _Search(NamedTuple):
    point: Any
    value: Any
    gradient: Any
    inverse_hessian: Any
    longest: Any
    step: Any


def learned_log_gamma(problem: Problem) -> Any:
    """A local minimum of `objective`, by BFGS from γ = 1, with one evaluation a step."""
    xp = namespace(problem)
    identity = xp.eye(len(problem.matrices))
    least_gain = _LEAST_GAIN if problem.Z.shape[1] > _FEW_COLUMNS else _LEAST_GAIN_WITH_FEW

    def is_open(state: _Search) -> Any:
        gain = state.gradient @ state.inverse_hessian @ state.gradient / 2
        return (state.step == 0) | ((gain > least_gain) & (state.step < _MOST_STEPS))

    def advance(state: _Search) -> _Search:
        move = -state.inverse_hessian @ state.gradient
        move = move * state.longest / xp.maximum(abs(move).max(), state.longest)
        value, gradient = objective(problem, state.point + move)
        change = gradient - state.gradient
        is_convex = move @ change > 0
        curvature = xp.where(is_convex, move @ change, 1.0)
        keep = identity - xp.outer(move, change) / curvature
        updated = keep @ state.inverse_hessian @ keep.T + xp.outer(move, move) / curvature
        is_better = value < state.value
        # BFGS has no update where the objective is concave, and there a longer step is safe.
        stretched = xp.where(is_better & (state.step > 0), 2.0, 1.0) * state.inverse_hessian
        return _Search(
            point=xp.where(is_better, state.point + move, state.point),
            value=xp.where(is_better, value, state.value),
            gradient=xp.where(is_better, gradient, state.gradient),
            inverse_hessian=xp.where(is_convex, updated, stretched),
            longest=xp.where(is_better, _LONGEST_STEP, abs(move).max() / 2),
            step=state.step + 1,
        )

    # With no gradient yet, the first step stays at γ = 1 and evaluates it.
    zeros, prior_variance = xp.zeros(len(identity)), identity * _PRIOR_SCALE**2 / 2
    start = _Search(zeros, np.float64(np.inf), zeros, prior_variance, np.float64(_LONGEST_STEP), 0)
    return while_loop(is_open, advance, start).point


def solved_on_host(H: np.ndarray, right: np.ndarray) -> np.ndarray:
    """H⁻¹·right for a positive definite H."""
    from scipy.linalg import cho_factor, cho_solve

    return cho_solve(cho_factor(H, check_finite=False), right, check_finite=False)
