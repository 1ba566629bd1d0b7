"""Ridge fits under hard and soft knowledge, by SciPy, with their leave-one-out scores.

`fit` takes no ridge, weights or penalty, gives no such scores, and compiles for seconds.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.linalg import cholesky, solve_triangular
from scipy.optimize import minimize
from scipy.special import expit

from jaxbounds._study.inequalities import HostForm, Inequalities, mapped, span
from jaxbounds._study.sample import HUBER_WIDTH, LBFGS, Fits, Sample

# The excess over which a soft term's penalty turns on, in log odds. A wide one lets scores stay
# confident although some statements are wrong.
_SOFT_WIDTH = 3.0
# The curvature that stands for an active constraint, as a multiple of the rows.
_STIFFNESS = 1e4
# SLSQP has one tolerance. In this unit, it settles the constraints far more than the loss.
_SLACK_UNIT = 1e-3
# A working set grows by so many rows at least, unless all others are this near to being met.
_FEWEST_ADDED_ROWS, _ROUNDING = 128, 1e-12
_MOST_LEVERAGE = 1 - 1e-8


def fits(
    sample: Sample,
    ridges: np.ndarray,
    centre: np.ndarray,
    hard: Sequence[HostForm],
    soft: Sequence[HostForm] = (),
    strength: float = 1.0,
) -> Fits:
    """For each row of `ridges`, the least of Σ loss + Σ_j ridge_j·(β_j − centre_j)²/2 + penalties.

    `strength` is the slope of a soft term's penalty, as a multiple of a label's. Columns of y are
    fitted apart.
    """
    forms, checked = [*hard, *soft], Inequalities(hard, len(centre))
    basis = span(np.vstack([sample.X, centre]), forms, sample.intercept)
    if basis is not None:
        sample, centre = sample._replace(X=sample.X @ basis), centre @ basis
        forms = [mapped(form, lambda rows: rows @ basis) for form in forms]
        ridges = ridges[:, -len(centre) :]
    hard_rows = Inequalities(forms[: len(hard)], len(centre))
    soft_rows = Inequalities(forms[len(hard) :], len(centre))

    def one_output(y: np.ndarray) -> Fits:
        problem = _Problem(sample._replace(y=y), centre, hard_rows, soft_rows, strength)
        betas, held_out = problem.path(ridges)
        betas = np.apply_along_axis(checked.snapped, 1, betas if basis is None else betas @ basis.T)
        return Fits(betas, held_out, np.array([checked.is_met(beta).all() for beta in betas]))

    if sample.y.ndim == 1:
        return one_output(sample.y)
    each = zip(*map(one_output, sample.y.T), strict=True)
    betas, held_out, inside = (np.stack(part, axis=-1) for part in each)
    return Fits(betas, held_out, inside.min(-1))


class _Problem(NamedTuple):
    sample: Sample
    centre: np.ndarray
    hard: Inequalities
    soft: Inequalities
    strength: float

    def path(self, ridges: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The fits and their held-out scores. Each fit starts from the one before."""
        hard, betas, held_out = self.hard, [], []
        beta, multipliers = self.centre, np.zeros(len(hard.bound))
        hessian = self.hessian(beta, multipliers)
        for ridge in ridges:
            whitening = solve_triangular(_root(hessian + np.diag(ridge)), np.eye(len(beta)))
            beta, multipliers = self.minimum(ridge, beta, whitening, multipliers > 0)
            hessian = self.hessian(beta, multipliers)
            normals = (hard.jacobian(beta) / hard.size[:, None])[multipliers > 0]
            active = _STIFFNESS * len(self.sample.X) * (normals.T @ normals)
            betas.append(beta)
            held_out.append(self.held_out(beta, _root(hessian + np.diag(ridge) + active)))
        return np.array(betas), np.array(held_out)

    def minimum(
        self, ridge: np.ndarray, beta: np.ndarray, whitening: np.ndarray, rows: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """β and its multipliers, from a working set of the hard rows that grows as it must."""
        distances, added = self.hard.distances(beta), max(len(beta), _FEWEST_ADDED_ROWS)
        while True:
            rows[np.argsort(np.where(rows, -np.inf, distances))[-added:]] = True
            beta, multipliers = self.minimum_under(ridge, beta, whitening, rows)
            distances = self.hard.distances(beta)
            if not (distances[~rows] > distances[rows].max(initial=_ROUNDING)).any():
                return beta, multipliers

    def minimum_under(
        self, ridge: np.ndarray, start: np.ndarray, whitening: np.ndarray, rows: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """By SLSQP, or without rows by L-BFGS. Whitening gives both a good first Hessian."""
        hard, units = self.hard, _SLACK_UNIT * self.hard.size[rows]

        def objective(step: np.ndarray) -> tuple[float, np.ndarray]:
            beta = start + whitening @ step
            scores, pull = self.sample.X @ beta, ridge * (beta - self.centre)
            penalties, slopes, _ = self.penalties(beta)
            value = self.sample.loss(scores) + pull @ (beta - self.centre) / 2 + penalties.sum()
            gradient = self.sample.derivatives(scores)[0] @ self.sample.X + pull
            return value, (gradient + slopes @ self.soft.jacobian(beta)) @ whitening

        def slack(step: np.ndarray) -> np.ndarray:
            return -hard.distances(start + whitening @ step)[rows] / _SLACK_UNIT

        def normals(step: np.ndarray) -> np.ndarray:
            return -hard.jacobian(start + whitening @ step)[rows] @ whitening / units[:, None]

        slsqp = {"method": "SLSQP", "constraints": {"type": "ineq", "fun": slack, "jac": normals}}
        found = minimize(objective, np.zeros(len(start)), **LBFGS | (slsqp if rows.any() else {}))
        multipliers = np.zeros(len(rows))
        multipliers[rows] = found.get("multipliers", 0) / units
        return start + whitening @ found.x, multipliers

    def penalties(self, beta: np.ndarray) -> np.ndarray:
        """The value, slope and curvature of each soft row's."""
        width = HUBER_WIDTH if self.sample.real else _SOFT_WIDTH
        excess, rows = self.soft.excess(beta), self.soft.norm_rows
        over, share = np.maximum(excess, 0), expit(excess / width)
        softplus = width * np.logaddexp(0, excess / width), share, share * (1 - share) / width
        # A norm sums many rows, and a penalty that acts inside its bound would leave only β = 0.
        square = np.array([over**2 / 2, over, over > 0]) / (width * np.where(rows > 0, rows, 1))
        return self.strength * np.where(rows > 0, square, softplus)

    def hessian(self, beta: np.ndarray, multipliers: np.ndarray) -> np.ndarray:
        """The Lagrangian's, without the ridge."""
        X, (_, slopes, curvatures) = self.sample.X, self.penalties(beta)
        rows = X * np.sqrt(self.sample.derivatives(X @ beta)[1][:, None])
        soft_rows = self.soft.jacobian(beta) * np.sqrt(curvatures[:, None])
        norms = self.soft.hessian(beta, slopes) + self.hard.hessian(beta, multipliers)
        return rows.T @ rows + soft_rows.T @ soft_rows + norms

    def held_out(self, beta: np.ndarray, root: np.ndarray) -> np.ndarray:
        """Each row's score after one Newton step towards the fit without that row."""
        sample = self.sample.validation
        scores = sample.X @ beta
        slope, curvature = sample.derivatives(scores)
        leverage = np.square(solve_triangular(root, sample.X.T, trans=1)).sum(0)
        return scores + leverage * slope / (1 - np.minimum(leverage * curvature, _MOST_LEVERAGE))


def _root(hessian: np.ndarray) -> np.ndarray:
    # A stiff constraint can round a small ridge away.
    return cholesky(hessian + np.diag(len(hessian) * np.finfo(float).eps * np.diag(hessian)))
