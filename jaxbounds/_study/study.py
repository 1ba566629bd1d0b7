"""What the methods of one comparison share: the rows, the knowledge and the fitted models."""

import warnings
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from jaxbounds._classes.linear_class import LinearClass
from jaxbounds._risk.certificate import Certificate
from jaxbounds._study import paths
from jaxbounds._study.knowledge import bounded, with_signs
from jaxbounds._study.preparation import Preparation
from jaxbounds._study.targets import Targets

_FOLDS = 5
_ENOUGH_TO_VALIDATE = 300


class Certified(NamedTuple):
    """A method's result. A randomized classifier draws from N(beta, deviation²·I)."""

    beta: np.ndarray
    certificate: Certificate
    trained_on: np.ndarray
    deviation: float = 0.0


class FirstModel(NamedTuple):
    """The model of the first part, and a cross-validated guess at its loss."""

    beta: np.ndarray
    expected_loss: float


@dataclass(frozen=True, eq=False)
class Study:
    prepared: Preparation
    targets: Targets
    knowledge: LinearClass | None
    signs: np.ndarray
    iid_unlabeled: np.ndarray | None
    seed: int

    @property
    def all_rows(self) -> np.ndarray:
        return np.arange(len(self.prepared.X))

    @cached_property
    def F(self) -> LinearClass | None:
        """The knowledge and the signs."""
        return with_signs(self.knowledge, self.signs)

    @cached_property
    def origin(self) -> np.ndarray:
        """The constant model that real labels are measured from: the first part's median.

        Knowledge that limits the intercept is about the labels as they are, so it gets 0.
        """
        unit = np.zeros(self.prepared.X.shape[1])
        if self.targets.clip is None or not self.prepared.feature_map.intercept:
            return unit
        unit[-1] = 1
        terms = () if self.knowledge is None else self.knowledge.terms
        if any(np.any(term.left_side(unit) != term.left_side(0 * unit)) for term in terms):  # type: ignore[arg-type]
            return 0 * unit
        return np.median(self.targets.values[self.prepared.first]) * unit

    @cached_property
    def responses(self) -> np.ndarray:
        """What the fits see: ±1, or real labels less the origin."""
        if self.targets.clip is None:
            return self.targets.signed
        return self.targets.values - self.origin[-1]

    @cached_property
    def spread(self) -> float:
        """The typical size of a response, from the first part."""
        return float(np.abs(self.responses[self.prepared.first]).mean()) or 1.0

    @cached_property
    def full_path(self) -> np.ndarray:
        """Fits to every label."""
        return self._warned_if_constant(self._path(self.all_rows))

    @cached_property
    def first_model(self) -> FirstModel:
        """The fit to the first part that cross-validation within that part prefers."""
        rows = self.prepared.first
        folds = np.array_split(rows, min(_FOLDS, len(rows)))
        folds = folds[: -(-_ENOUGH_TO_VALIDATE // len(folds[0]))]
        results = [
            [self._validation(beta, fold) for beta in self._path(np.setdiff1d(rows, fold))]
            for fold in folds
        ]
        surrogates, losses = np.sum(results, axis=0).T
        best, count = surrogates.argmin(), sum(map(len, folds))
        beta = self._warned_if_constant(self._path(rows))[best]
        return FirstModel(beta, (losses[best] + 1) / (count + 2))

    def _validation(self, beta: np.ndarray, rows: np.ndarray) -> tuple[float, float]:
        """The loss to choose by and the loss itself. A few mistakes are too noisy to choose by."""
        scores = self.prepared.X[rows] @ beta
        loss = self.targets.losses(scores, rows).sum()
        if self.targets.clip is not None:
            return loss, loss
        return np.logaddexp(0, -self.responses[rows] * scores).sum(), loss

    def _path(self, rows: np.ndarray) -> np.ndarray:
        X, y, feature_map = self.prepared.X[rows], self.responses[rows], self.prepared.feature_map
        real = self.targets.clip is not None
        if self.knowledge is None:
            path = self.spread * paths.penalized_path(
                X, y / self.spread, self.signs, intercept=feature_map.intercept, real=real
            )
        else:
            radii = self.spread * paths.RADII
            classes = [bounded(self.F, feature_map, r, r + 10 * self.spread) for r in radii]
            # One shape for all subsets: compiling the solver takes longer than running it.
            path = paths.constrained_path(X, y, classes, real=real, pad_to=len(self.all_rows))
        return path + self.origin if real else path

    def _warned_if_constant(self, path: np.ndarray) -> np.ndarray:
        weights = path[:, :-1] if self.prepared.feature_map.intercept else path
        if self.F is not None and np.abs(weights).max() < 1e-5 * self.spread:
            warnings.warn(
                "The side knowledge leaves only β = 0, or nothing that fits these labels better, "
                "so the model is constant. Give its constants some slack, and check the signs.",
                stacklevel=1,
            )
        return path
