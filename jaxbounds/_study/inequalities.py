"""Convex terms on the host: in another basis, and as the vector inequality that SciPy takes."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import nnls

# A term's `ConicForm` with NumPy arrays in place of JAX's, and no Gram matrix.
HostForm = Any

# Below q = 2 a norm has kinks. Its curvature takes smaller entries at this share of its value.
_SMOOTHING = 1e-7
# Entries of β that a solver means to be 0, as a share of a label or of a projection's step.
_NEGLIGIBLE = 1e-8
# A fit that would have to shrink by more than this factor is projected first, so often at most.
_MOST_SHRINKING, _MOST_PROJECTIONS = 1.001, 100
# The least-distance problem has no solution if its residual is below this.
_EMPTY = 1e-12
# Of the terms that a row sums. `certify` accepts a hundred times as much.
_TOLERANCE = 1e-7


def mapped(form: HostForm, function: Callable[[np.ndarray], np.ndarray]) -> HostForm:
    """The term with a linear function applied to its rows, as for a change of basis."""
    matrix, slopes = (None if a is None else function(a) for a in (form.matrix, form.slopes))
    # An equality keeps its exact rows.
    if (
        form.q == 2
        and not _is_by_row(form)
        and matrix is not None
        and len(matrix) > matrix.shape[1]
    ):
        matrix = np.linalg.qr(matrix, "r")
    return form._replace(matrix=matrix, slopes=slopes)


def _is_by_row(form: HostForm) -> bool:
    """Whether the term bounds each entry of Mβ by itself: an ℓ∞ norm, or an equality."""
    return form.slopes is None and (form.q == math.inf or not form.bound.any())


def span(rows: np.ndarray, forms: Sequence[HostForm], intercept: bool) -> np.ndarray | None:
    """Orthonormal columns that hold the rows and the terms, or None if that saves nothing.

    The rest of β changes no prediction and only adds to its norm. The intercept stays last.
    """
    weights = rows.shape[1] - intercept
    parts = [rows, *(form.slopes for form in forms if form.slopes is not None)]
    for M, q, *_ in forms:
        if M is not None:
            is_round = q == 2 and len(M) >= weights and (M[0, 0] * np.eye(*M.shape) == M).all()
            parts += [] if is_round else [M]
    count = sum(map(len, parts))
    if count >= weights:
        return None
    basis = np.zeros((rows.shape[1], count + intercept))
    basis[:weights, :count] = np.linalg.qr(np.vstack(parts)[:, :weights].T)[0]
    if intercept:
        basis[-1, -1] = 1
    return basis


class _Norm(NamedTuple):
    """‖Mβ‖_q, which is added to these rows."""

    matrix: np.ndarray
    q: float
    rows: slice

    def value(self, beta: np.ndarray) -> float:
        image = self.matrix @ beta
        largest = np.abs(image).max()
        return largest and largest * np.linalg.norm(image / largest, self.q)

    def weights(self, beta: np.ndarray) -> np.ndarray:
        """The gradient is Mᵀ·diag(weights)·Mβ."""
        value = self.value(beta) or 1.0
        return np.maximum(np.abs(self.matrix @ beta) / value, _SMOOTHING) ** (self.q - 2) / value


class Inequalities:
    """excess(β) = linear·β + norms − bound ≤ 0. Each other array has an entry for each row.

    Attributes:
        size: About the most that the excess changes when β moves by 1.
        norm_rows: For a norm by itself, ‖1‖_q²/‖1‖₂², which converts it to ℓ2. Else 0.
    """

    def __init__(self, forms: Sequence[HostForm], p: int):
        self.norms: list[_Norm] = []
        blocks, start = [(np.zeros((0, p)), *np.zeros((3, 0)))], 0
        for form in forms:
            M, q, slopes, bound, *_ = form
            if _is_by_row(form):
                M, slopes, bound = None, np.vstack([M, -M]), np.resize(bound, 2 * len(M))
            linear = np.zeros((1, p)) if slopes is None else -slopes
            bound = np.broadcast_to(bound, len(linear))
            linear, bound = linear[bound < np.inf], bound[bound < np.inf]
            size, norm_rows = np.linalg.norm(linear, axis=1), np.zeros(len(linear))
            if M is not None:
                self.norms.append(_Norm(M, q, slice(start, start + len(linear))))
                size += np.linalg.norm(M) / math.sqrt(min(M.shape))
                norm_rows[:] = len(M) ** (2 / q - 1) if slopes is None else 0
            blocks.append((linear, bound, np.where(size > 0, size, 1), norm_rows))
            start += len(linear)
        columns = map(np.concatenate, zip(*blocks, strict=True))
        self.linear, self.bound, self.size, self.norm_rows = columns

    def excess(self, beta: np.ndarray) -> np.ndarray:
        excess = self.linear @ beta - self.bound
        for norm in self.norms:
            excess[norm.rows] += norm.value(beta)
        return excess

    def distances(self, beta: np.ndarray) -> np.ndarray:
        """About how far β is outside each row."""
        return self.excess(beta) / self.size

    def jacobian(self, beta: np.ndarray) -> np.ndarray:
        jacobian = self.linear.copy() if self.norms else self.linear
        for norm in self.norms:
            jacobian[norm.rows] += (norm.weights(beta) * (norm.matrix @ beta)) @ norm.matrix
        return jacobian

    def hessian(self, beta: np.ndarray, multipliers: np.ndarray) -> np.ndarray:
        """A bound on that of multipliers·excess."""
        hessian = np.zeros((len(beta), len(beta)))
        for norm in self.norms:
            if pull := multipliers[norm.rows].sum() * max(norm.q - 1, 1):
                hessian += pull * (norm.matrix.T * norm.weights(beta)) @ norm.matrix
        return hessian

    def is_met(self, beta: np.ndarray) -> np.ndarray:
        """For each row, whether it holds up to a small share of its own terms."""
        terms = np.abs(self.linear) @ np.abs(beta) + np.abs(self.bound)
        return self.excess(beta) <= _TOLERANCE * terms

    def snapped(self, beta: np.ndarray) -> np.ndarray:
        """A fit, moved to meet the rows. A solver's tolerance can dwarf a small constant."""
        beta = np.where(np.abs(beta) < _NEGLIGIBLE, 0, beta)
        for _ in range(_MOST_PROJECTIONS):
            factor = self._shrinking(beta)
            is_done = factor < _MOST_SHRINKING and self.is_met(beta / factor).all()
            if is_done or (step := self._step(beta)) is None:
                break
            beta = np.where(np.abs(beta + step) < _NEGLIGIBLE * np.abs(step).max(), 0, beta + step)
        return beta / self._shrinking(beta)

    def _shrinking(self, beta: np.ndarray) -> float:
        """β over this meets the positive bounds, and every bound of 0 that β meets."""
        positive = self.bound > 0
        return 1 + (self.excess(beta)[positive] / self.bound[positive]).max(initial=0)

    def _step(self, beta: np.ndarray) -> np.ndarray | None:
        """The shortest into the linearized rows, if any: Lawson and Hanson's least distance."""
        distances = self.distances(beta)
        # In units of the worst row, the step is as accurate for small constants as for large.
        if not (unit := distances.max()) > 0:
            return None
        near = distances > -unit / _NEGLIGIBLE
        system = np.vstack([-(self.jacobian(beta).T / self.size), distances / unit])[:, near]
        target = np.append(np.zeros(len(beta)), 1)
        residual = system @ nnls(system, target, maxiter=100 * near.sum())[0] - target
        return unit * residual[:-1] / -residual[-1] if residual[-1] < -_EMPTY else None
