"""What a learner is given, the loss that it minimizes, and what it returns."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit, log_expit, log_softmax

HUBER_WIDTH = 0.2
# Fits are judged on this many rows at most, the first of the sample.
VALIDATION_ROWS = 2000
_LEAST_MEAN_ERROR = 1e-9
_FOLDS = 5
LBFGS: dict[str, Any] = {
    "method": "L-BFGS-B",
    "jac": True,
    "tol": 1e-7,
    "options": {"maxiter": 100},
}


class Sample(NamedTuple):
    """Rows with a mean squared norm of 1, and labels with a spread of 1.

    Attributes:
        y: ±1, with a column for each class if there are more than two. Or real labels.
        weights: Of the rows, with a mean of about 1.
        clip: The largest error that counts, for real labels.
        intercept: Whether the last column is the intercept's.
        groups: Each row's, counted from 0, if rows depend on each other.
        streamed: The `moments` of further rows, too many to hold. Least squares adds them.
    """

    X: np.ndarray
    y: np.ndarray
    weights: np.ndarray
    clip: float | None
    intercept: bool
    groups: np.ndarray | None = None
    streamed: tuple[np.ndarray, np.ndarray] | None = None

    @property
    def real(self) -> bool:
        return self.clip is not None

    @property
    def validation(self) -> "Sample":
        return self.take(slice(VALIDATION_ROWS))

    def take(self, rows: np.ndarray | slice) -> "Sample":
        return Sample(self.X[rows], self.y[rows], self.weights[rows], self.clip, self.intercept)

    def on_columns(self, columns: np.ndarray) -> "Sample":
        if len(columns) == self.X.shape[1]:
            return self
        more = self.streamed and (self.streamed[0][columns][:, columns], self.streamed[1][columns])
        return self._replace(X=self.X[:, columns], streamed=more)

    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        """XᵀWX and XᵀWy."""
        roots, (gram, products) = np.sqrt(self.weights), self.streamed or (0, 0)
        weighted = roots[:, None] * self.X
        return gram + weighted.T @ weighted, products + weighted.T @ (roots * self.y.T).T

    def loss(self, scores: np.ndarray) -> float:
        """The weighted sum for one output: logistic, or a smoothed absolute error."""
        if self.real:
            return float(self.weights @ np.hypot(scores - self.y, HUBER_WIDTH))
        return -float(self.weights @ log_expit(self.y * scores))

    def derivatives(self, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The slope and the curvature of each row's loss."""
        if self.real:
            size = np.hypot(scores - self.y, HUBER_WIDTH)
            slope, curvature = (scores - self.y) / size, (HUBER_WIDTH / size) ** 2 / size
        else:
            miss = expit(-self.y * scores)
            slope, curvature = -self.y * miss, miss * (1 - miss)
        return self.weights * slope, self.weights * curvature

    def negative_log_likelihoods(
        self, scores: np.ndarray, scales: np.ndarray, least_chance: float = 0.0
    ) -> np.ndarray:
        """Of each row, up to a constant. Real labels take a Laplace law.

        The scores of classes are taken at the best of `scales`, since that changes no prediction.
        """
        if self.clip is not None:
            errors = np.minimum(np.abs(scores - self.y), self.clip)
            scale = max(errors.mean(), _LEAST_MEAN_ERROR)
            return errors / scale + np.log(scale)

        def at(scale: float) -> np.ndarray:
            if self.y.ndim == 1:
                logs = log_expit(scale * self.y * scores)
            else:
                logs = log_softmax(scale * scores, axis=1)[self.y > 0]
            if least_chance:
                logs = np.log(least_chance + (1 - 2 * least_chance) * np.exp(logs))
            return -self.weights * logs

        return min(map(at, scales), key=np.sum)


class Fits(NamedTuple):
    """Several fits, along the first axis.

    Attributes:
        held_out: Each validation row's score under a fit that leaves it out, or None.
        inside: Whether the fit meets the hard constraints.
    """

    betas: np.ndarray
    held_out: Any
    inside: np.ndarray


def validated(fit: Callable[[Sample], Fits], sample: Sample) -> Fits:
    """Cross-validates fits that have no leave-one-out scores, or whose rows come in groups."""
    fits, n, X = fit(sample), len(sample.X), sample.validation.X
    if fits.held_out is not None and sample.groups is None:
        return fits
    folds = np.arange(n) * _FOLDS // n if sample.groups is None else sample.groups % _FOLDS
    held_out = np.empty((len(fits.betas), *sample.validation.y.shape))
    for fold in np.unique(folds[: len(X)]):
        rows = folds[: len(X)] == fold
        held_out[:, rows] = [X[rows] @ beta for beta in fit(sample.take(folds != fold)).betas]
    return fits._replace(held_out=held_out)
