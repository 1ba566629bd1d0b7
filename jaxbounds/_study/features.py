"""Feature maps, learned from rows that no bound counts."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxbounds._study.columns import Categories, Number, aligned, learn_column

if TYPE_CHECKING:
    from pandas import DataFrame

MOST_LANDMARKS = 256


@dataclass(frozen=True, eq=False)
class Scaling:
    """A shift and one factor, which give the rows it was learned on a mean squared norm of 1."""

    centre: np.ndarray
    size: float

    @classmethod
    def learn(cls, rows: np.ndarray, centred: bool) -> "Scaling":
        centre = rows.mean(0) if centred else np.zeros(rows.shape[1])
        size = float(np.sqrt(np.square(rows - centre).sum(1).mean()))
        return cls(centre, size if size > 1e-12 else 1.0)

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        return (rows - self.centre) / self.size


@dataclass(frozen=True, eq=False)
class Nystroem:
    """Features whose inner products are exp(−‖x − x′‖²/width) on the landmarks."""

    landmarks: np.ndarray
    width: float
    whitening: np.ndarray

    @classmethod
    def learn(cls, landmarks: np.ndarray) -> "Nystroem":
        squares = _squared_distances(landmarks, landmarks)
        apart = squares[squares > 1e-12]
        width = float(np.median(apart)) if len(apart) else 1.0
        values, vectors = np.linalg.eigh(np.exp(-squares / width))
        # Repeated landmarks give columns of zeros, so that the shape does not depend on the rank.
        values = np.where(values > 1e-8 * values[-1], values, np.inf)
        return cls(landmarks, width, (vectors / np.sqrt(values))[:, ::-1].copy())

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        return np.exp(-_squared_distances(rows, self.landmarks) / self.width) @ self.whitening


@dataclass(frozen=True, eq=False, repr=False)
class FeatureMap:
    """A fixed function from raw rows to a float64 matrix. `prepare` makes one; call it on rows.

    Each row is mapped by itself. With an intercept, the last feature is the constant 1.
    """

    columns: tuple[Number | Categories, ...]
    steps: tuple[Scaling | Nystroem, ...]
    intercept: bool

    def __call__(self, X: Any) -> np.ndarray:
        rows = _encoded(self.columns, aligned("X", X, [column.label for column in self.columns]))
        for step in self.steps:
            rows = step(rows)
        return np.column_stack([rows, np.ones(len(rows))]) if self.intercept else rows

    @property
    def is_linear(self) -> bool:
        """Whether each feature comes from one raw column."""
        return not any(isinstance(step, Nystroem) for step in self.steps)

    @property
    def names(self) -> list[str]:
        """A name for each feature, such as "age", "colour=red", "rbf 3" or "intercept"."""
        names = [name for column in self.columns for name in column.names]
        for step in self.steps:
            if isinstance(step, Nystroem):
                names = [f"rbf {k}" for k in range(len(step.landmarks))]
        return names + ["intercept"] * self.intercept

    def __repr__(self) -> str:
        kind = "linear" if self.is_linear else "rbf"
        return f"FeatureMap({len(self.columns)} columns to {len(self.names)} {kind} features)"


def learn_feature_map(
    random: np.random.Generator, table: "DataFrame", features: str, intercept: bool
) -> FeatureMap:
    """The map whose fill values, categories, scales and kernel come from `table` alone."""
    columns = tuple(learn_column(label, cells) for label, cells in table.items())
    rows = _encoded(columns, table)
    if not rows.shape[1]:
        raise ValueError("X has no usable column: each holds text that never repeats.")
    # Without an intercept, centring would move the origin that the models pass through.
    scaling = Scaling.learn(rows, centred=intercept or features == "rbf")
    if features == "linear":
        return FeatureMap(columns, (scaling,), intercept)
    rows = scaling(rows)
    kernel = Nystroem.learn(rows[random.permutation(len(rows))[:MOST_LANDMARKS]])
    steps = (scaling, kernel, Scaling.learn(kernel(rows), centred=intercept))
    return FeatureMap(columns, steps, intercept)


def _encoded(columns: tuple[Number | Categories, ...], table: "DataFrame") -> np.ndarray:
    pairs = zip(columns, table.items(), strict=True)
    return np.hstack([column.encode(cells) for column, (_, cells) in pairs])


def _squared_distances(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.maximum(np.square(a).sum(1)[:, None] + np.square(b).sum(1) - 2 * a @ b.T, 0)
