"""The scikit-learn classifier for few labels and many unlabeled rows."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
from scipy.special import softmax
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import (
    check_consistent_length,
    check_is_fitted,
    column_or_1d,
    validate_data,
)
from threadpoolctl import threadpool_limits

from jaxbounds._classes.linear_class import LinearClass, checked_class
from jaxbounds._numerics.checks import dense
from jaxbounds._numerics.pairing import paired_features, require_paired
from jaxbounds._numerics.progress import progress
from jaxbounds._study.host import on_the_host
from jaxbounds._study.manifold_features import DIMENSION, learn_manifold
from jaxbounds._study.manifold_head import fit_head

# More labels or classes get more features, up to these. The time grows with their cube.
_MOST_FOR_LABELS, _MOST_FOR_CLASSES = 512, 1024


class ManifoldClassifier(ClassifierMixin, BaseEstimator):
    """Learns from a few labels and many unlabeled embeddings. It certifies nothing.

    It maps raw rows to kernel features, learns the γ of `manifold`'s terms and your own as `ridge`
    does, and then trains on its own guesses for the unlabeled rows. Up to 10,000 random rows shape
    the features and the graph. It runs on the host. Scale the columns of a table first.

    Args:
        knowledge: From the features of the unlabeled rows to more terms that `ridge` takes, such
            as `lambda U: jb.must_link(U, pairs, 1.0)`. U holds the rows of `unlabeled`, and then
            those labelled −1; if there are none, those of X. The size of a term's constant does not
            matter. To pickle the estimator, pass a named function.
        random_state: Draws the rows and the kernel's landmarks.

    Attributes:
        classes_: The labels, sorted.
        gamma_: The learned weight of each term, by name. It starts at 1. A term that the labels
            contradict ends far below the largest.

    Examples:
        >>> from sklearn.datasets import make_moons
        >>> from jaxbounds.sklearn import ManifoldClassifier
        >>> X, y = make_moons(300, noise=0.05, random_state=0)
        >>> model = ManifoldClassifier(random_state=0).fit(X[:20], y[:20], unlabeled=X[20:])
        >>> print(model.score(X, y) > 0.95)
        True
    """

    def __init__(
        self,
        knowledge: Callable[[np.ndarray], LinearClass] | None = None,
        random_state: Any = None,
    ):
        self.knowledge, self.random_state = knowledge, random_state

    def fit(self, X: Any, y: Any, unlabeled: Any = None) -> Self:
        """Trains on every label. A label of −1 marks an unlabeled row, unless all are −1 or +1."""
        if self.knowledge is not None and not callable(self.knowledge):
            raise TypeError(
                f"knowledge must be a function of the unlabeled rows' features, got a "
                f"{type(self.knowledge).__name__}. Pass lambda U: jb.must_link(U, pairs, 1.0)."
            )
        require_paired(X=X, y=y)
        paired_features(X=X, U=unlabeled)
        rows = self._rows(X, reset=True)
        is_labelled, self.classes_, codes = _read_labels(y, rows)
        labelled, others = rows[is_labelled], [rows[~is_labelled]]
        if unlabeled is not None:
            others.insert(0, self._unlabeled_rows(unlabeled))
        # A few labelled rows in float64 must not double the memory of many in float32.
        dtype = max([labelled, *others], key=len).dtype
        rows = np.concatenate([labelled, *others], dtype=dtype)
        n, classes = len(codes), len(self.classes_)

        random = np.random.default_rng(check_random_state(self.random_state).randint(2**31 - 1))
        dimension = max(
            DIMENSION, min(n // 2, _MOST_FOR_LABELS), min(2 * classes, _MOST_FOR_CLASSES)
        )
        with on_the_host(), progress("Learning the manifold and γ", delay=1):
            manifold = learn_manifold(random, rows, dimension)
            features, F = manifold.features(labelled), None
            if self.knowledge is not None:
                U = manifold.features(rows[n:]) if len(rows) > n else features.copy()
                F = checked_class(self.knowledge(U), U.shape[1], "The U given to knowledge")
            guessed = manifold.mapped[manifold.sample >= n]
            # The search factors small matrices, on which a second thread only waits.
            with threadpool_limits(1, "blas"):
                head = fit_head(manifold, features, codes, classes, guessed, F)
        self._features = manifold.features
        self._beta, self._intercept, self.gamma_ = head
        return self

    def decision_function(self, X: Any) -> np.ndarray:
        """The logit of `classes_[1]`, or with more than two classes a column for each."""
        logits = self._logits(X)
        return logits[:, 1] - logits[:, 0] if logits.shape[1] == 2 else logits

    def predict_proba(self, X: Any) -> np.ndarray:
        """A column for each of `classes_`, calibrated on the leave-one-out predictions."""
        return softmax(self._logits(X), axis=1)

    def predict(self, X: Any) -> np.ndarray:
        """The most probable label of each row."""
        best = self._logits(X).argmax(1)
        return self.classes_[best]

    def _logits(self, X: Any) -> np.ndarray:
        check_is_fitted(self, "gamma_")
        return self._features(self._rows(X, reset=False)) @ self._beta + self._intercept

    def _rows(self, X: Any, *, reset: bool, least: int = 1) -> np.ndarray:
        options: Any = {"accept_sparse": "csr", "dtype": [np.float64, np.float32]}
        rows: Any = validate_data(self, X, reset=reset, ensure_min_samples=least, **options)
        return dense("X", rows) if hasattr(rows, "toarray") else rows

    def _unlabeled_rows(self, unlabeled: Any) -> np.ndarray:
        try:
            return self._rows(unlabeled, reset=False, least=0)
        except ValueError as error:
            raise ValueError(f"unlabeled must hold rows like those of X. {error}") from None

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


def _read_labels(y: Any, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Which rows have a label, the classes, and each of those rows' place among the classes."""
    if y is None:
        raise ValueError("fit requires y to be passed, but the target y is None.")
    labels = column_or_1d(y, warn=True)
    check_consistent_length(rows, labels)
    # NumPy turns a list of words and −1 into text, and so does a file.
    text = labels.astype(str)
    is_labelled = ~np.isin(text, ["-1", "-1.0"])
    if np.isin(text[is_labelled], ["1", "+1", "1.0"]).all():
        is_labelled[:] = True
    labels = labels[is_labelled]
    check_classification_targets(labels)
    classes, codes = np.unique(labels, return_inverse=True)
    if len(classes) < 2:
        raise ValueError(f"y needs labels of two classes or more, got only one class: {classes}.")
    return is_labelled, classes, codes
