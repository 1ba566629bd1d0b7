"""The scikit-learn classifier for few labels and many unlabeled rows."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.special import softmax
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_consistent_length, check_is_fitted, validate_data
from threadpoolctl import threadpool_limits

from jaxbounds._classes.linear_class import LinearClass, checked_class
from jaxbounds._numerics.checks import dense
from jaxbounds._numerics.pairing import paired_features, require_paired
from jaxbounds._numerics.progress import progress
from jaxbounds._study.host import on_the_host
from jaxbounds._study.manifold_features import DIMENSION, learn_manifold
from jaxbounds._study.manifold_head import fit_head
from jaxbounds._study.targets import fit_labels, marks_unlabeled

# More labels or classes get more features, up to these. The time grows with their cube.
_MOST_FOR_LABELS, _MOST_FOR_CLASSES = 512, 1024


@dataclass(eq=False, repr=False)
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

    knowledge: Callable[[np.ndarray], LinearClass] | None = None
    random_state: Any = None

    def fit(self, X: Any, y: Any, unlabeled: Any = None) -> Self:
        """Trains on every label. A label of −1 marks an unlabeled row, unless all are −1 or +1."""
        if self.knowledge is not None and not callable(self.knowledge):
            raise TypeError(
                f"knowledge must be a function of the unlabeled rows' features, got a "
                f"{type(self.knowledge).__name__}. Pass lambda U: jb.must_link(U, pairs, 1.0)."
            )
        require_paired(X=X, y=y)
        rows, labels = self._rows(X, reset=True), fit_labels(y)
        check_consistent_length(rows, labels)
        is_labelled = ~marks_unlabeled(labels)
        codes, self.classes_ = pd.factorize(labels.to_numpy()[is_labelled], sort=True)
        if len(self.classes_) < 2:
            raise ValueError(f"y needs two classes or more, got only one class: {self.classes_}.")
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
        check_numbered_columns(self, X, reset=reset)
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


def check_numbered_columns(estimator: Any, X: Any, *, reset: bool) -> None:
    """`validate_data` checks only names that are text, and takes others by position."""
    if reset:
        estimator._feature_names = tuple(n for n in paired_features(X=X) if not isinstance(n, str))
    paired_features(**{"the training rows": estimator, "X": X})
