"""Raw labels, and what they ask for: two classes, several, or real values."""

import re
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from jaxbounds._numerics import checks
from jaxbounds._tables.frames import as_labels, column_cells, declared_order
from jaxbounds._tables.lazy import nw, pd

MOST_CLASSES = 5000
# Beyond this many, classes that average under two rows are taken for measurements.
_FEW_CLASSES = 10


@dataclass(frozen=True, eq=False)
class Targets:
    """`values` index into `classes`. Real labels have a `clip`, and keep their digits."""

    values: np.ndarray
    classes: np.ndarray | None = None
    clip: float | None = None

    @property
    def count(self) -> int:
        """Of the classes, or 0 for real labels."""
        return 0 if self.classes is None else len(self.classes)

    @property
    def is_binary(self) -> bool:
        return self.count == 2

    def responses(self, rows: np.ndarray) -> np.ndarray:
        """Real labels, or ±1 for two classes. For more, a column of ±1 for each class."""
        values = self.values[rows]
        if self.clip is not None:
            return values.astype(float)
        chosen = values == 1 if self.is_binary else values[:, None] == np.arange(self.count)
        return np.where(chosen, 1.0, -1.0)

    def losses(self, scores: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """What a certificate bounds the mean of: mistakes, or clipped absolute errors."""
        if self.clip is None:
            return (decisions(scores) != self.values[rows]).astype(float)
        return np.minimum(np.abs(scores - self.responses(rows)), self.clip)

    def margins(self, scores: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """y·f, or the true class's lead over the best other one."""
        if self.is_binary:
            return self.responses(rows) * scores
        labels, others = (np.arange(len(scores)), self.values[rows]), scores.copy()
        others[labels] = -np.inf
        return scores[labels] - others.max(1)

    def class_weights(self, rows: np.ndarray) -> np.ndarray:
        """A weight for each of all labels, under which the classes of `rows` weigh the same."""
        counts = np.bincount(self.values[rows], minlength=self.count)
        return (len(rows) / np.count_nonzero(counts) / np.maximum(counts, 1))[self.values]

    def mean(self, losses: np.ndarray, rows: np.ndarray, balanced: bool) -> float:
        """Over the rows, or if `balanced`, over the means of their classes."""
        weights = self.class_weights(rows)[rows] if balanced else None
        return float(np.average(losses, weights=weights))

    @property
    def baseline(self) -> float:
        """The loss of always predicting the majority class, or the median."""
        if self.clip is None:
            return float(1 - np.bincount(self.values).max() / len(self.values))
        rows = np.arange(len(self.values))
        return float(self.losses(np.median(self.responses(rows)), rows).mean())


def decisions(scores: np.ndarray) -> np.ndarray:
    """The index of the predicted class."""
    return (scores > 0).astype(int) if scores.ndim == 1 else scores.argmax(1)


def read_targets(y: Any, X: Any, n: int, clip: Any) -> Targets:
    """Checked labels. Classes are in their declared order, or else sorted."""
    y = column_cells(y) if nw.dependencies.is_into_series(y) and not hasattr(y, "iloc") else y
    column = one_for_each_row("y", y, X, n)
    if clip is not None:
        clip = float(checks.scalar("clip", clip, checks.POSITIVE))
        if column.dtype.kind not in "biuf" and not all(isinstance(one, Real) for one in column):
            raise TypeError(f"y must be numbers to go with clip, got {column[0]!r}. Drop clip.")
        checks.finite("y", column.to_numpy(float))
        return Targets(column.to_numpy(), clip=clip)
    values, classes = pd.factorize(column, sort=True)
    classes = np.asarray(classes)
    is_declared = isinstance(getattr(y, "dtype", None), pd.CategoricalDtype)
    if is_declared and (order := declared_order(y)):
        ranked = np.argsort(pd.Index(order).get_indexer(classes))
        values, classes = np.argsort(ranked)[values], classes[ranked]
    _require_classes(classes, n, is_declared)
    return Targets(values, classes)


def _require_classes(classes: np.ndarray, n: int, is_declared: bool) -> None:
    if len(classes) == 1:
        raise ValueError(f"y has only one class, {classes.tolist()[0]!r}. It needs at least two.")
    has_fractions = classes.dtype.kind == "f" and (classes != classes.round()).any()
    if len(classes) > (2 if has_fractions else min(MOST_CLASSES, max(n // 2, _FEW_CLASSES))):
        raise ValueError(
            f"y has {len(classes)} different values in {n} rows. For regression pass clip, the "
            f"largest error that counts. Classes are whole numbers or text, at most {MOST_CLASSES} "
            "of them, with two rows each on average."
        )
    # NumPy turns a list of words and −1 into text.
    negative = [text for text in map(str, classes) if re.fullmatch(r"-\d+(\.\d*)?", text)]
    if negative in (["-1"], ["-1.0"]) and len(classes) > 2 and not is_declared:
        raise ValueError(
            "y holds -1 beside other classes, which is scikit-learn's mark for a row without a "
            "label. Take those rows out of X and pass them as unlabeled=. If -1 is a class, pass "
            'pd.Series(y, dtype="category").'
        )


def fit_labels(y: Any, are_classes: bool = True) -> "pd.Series":
    """With the errors and the warning that scikit-learn expects of `fit`."""
    from sklearn.utils import column_or_1d, multiclass

    if y is None:
        raise ValueError("fit requires y to be passed, but the target y is None.")
    cells = column_or_1d(as_labels(y), warn=True)
    labels = one_for_each_row("y", cells, None, len(cells))
    if are_classes and labels.dtype.kind == "f":
        multiclass.check_classification_targets(labels)
    return labels


def marks_unlabeled(labels: "pd.Series") -> np.ndarray:
    """Which labels are −1, unless all are −1 or +1. Beside words, NumPy turns it into text."""
    text = labels.astype(str)
    is_mark = text.isin(["-1", "-1.0"]).to_numpy()
    return is_mark & ~text.loc[~is_mark].isin(["1", "+1", "1.0"]).all()


def one_for_each_row(name: str, values: Any, X: Any, n: int) -> "pd.Series":
    """Labels or groups, without gaps, in the narrowest type that keeps them apart."""
    cells = as_labels(values, X, name)
    if cells.shape not in ((n,), (n, 1)):
        raise ValueError(f"{name} needs one label for each of the {n} rows, got {cells.shape}.")
    column = pd.Series(cells.reshape(n), dtype=object if cells.dtype == object else None)
    if column.isna().any():
        raise ValueError(
            f"{name} has {column.isna().sum()} missing (NaN) labels, first at row "
            f"{column.isna().argmax()}. Drop those rows, or pass them as unlabeled."
        )
    inferred = column.infer_objects()
    is_rounded = inferred.dtype.kind == "f" and inferred.tolist() != column.tolist()
    return column if is_rounded else inferred
