"""scikit-learn estimators that come with a certificate.

A scaler, an encoder, a feature selector or a grid search that is fitted around them on the same
rows voids the certificate. They fill, encode and scale raw columns themselves.
"""

from collections.abc import Hashable, Mapping
from typing import Any, Self

import jax
import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data

from jaxbounds._study.compare import METHODS, compare
from jaxbounds._study.knowledge import Knowledge
from jaxbounds._study.preparation import prepare
from jaxbounds._study.targets import read_targets

__all__ = ["CertifiedClassifier", "CertifiedRegressor"]


class _CertifiedModel(BaseEstimator):
    def __init__(
        self,
        *,
        method: str = "holdout",
        knowledge: Knowledge | None = None,
        signs: Mapping[Hashable, int] | None = None,
        features: str = "linear",
        fit_intercept: bool = True,
        delta: float = 0.05,
        random_state: Any = 0,
    ):
        self.method = method
        self.knowledge = knowledge
        self.signs = signs
        self.features = features
        self.fit_intercept = fit_intercept
        self.delta = delta
        self.random_state = random_state

    def predict(self, X: Any) -> np.ndarray:
        """The predictions that `certificate_` is about, for raw rows."""
        check_is_fitted(self)
        return self._entry.predict(self._checked(X, reset=False))

    def _checked(self, X: Any, *, reset: bool) -> Any:
        # A data frame keeps its column types, and a list keeps numbers beside text as numbers.
        if isinstance(X, list | tuple):
            X = np.asarray(X, dtype=object)
        options: Any = {"dtype": None, "ensure_all_finite": "allow-nan"}
        is_frame = hasattr(X, "columns")
        return validate_data(self, X, reset=reset, skip_check_array=is_frame, **options)

    def _key(self) -> jax.Array:
        return jax.random.key(check_random_state(self.random_state).randint(2**31 - 1))

    def _fit(self, key: jax.Array, X: Any, y: np.ndarray, **options: Any) -> Self:
        allowed = [name for name in METHODS if name != "pac_bayes_gibbs"]
        if self.method not in (*allowed, "best"):
            raise ValueError(f'method must be one of {allowed} or "best", got {self.method!r}.')
        self._entry = compare(
            key,
            X,
            y,
            knowledge=self.knowledge,
            signs=self.signs,
            features=self.features,
            intercept=self.fit_intercept,
            methods=None if self.method == "best" else [self.method],
            delta=self.delta,
            **options,
        ).best
        self.certificate_ = self._entry.certificate
        self.feature_map_ = self._entry.feature_map
        self.beta_ = self._entry.beta
        return self

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "certificate_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags


class CertifiedClassifier(ClassifierMixin, _CertifiedModel):
    """A linear classifier with a bound on its error rate: one method of `compare`.

    A scaler or a grid search fitted around it on the same rows voids the certificate.

    Args:
        method: "holdout" is the tightest as a rule, and trains on 40% of the labels.
            "rademacher" trains on all; so do "pac_bayes", "margin" and "vc", for two classes.
            "best" runs them all under one δ.
        knowledge: From the mapped unlabeled rows to a convex class, as in `compare`. To pickle
            the estimator, pass a named function and not a lambda.
        signs: −1 or +1 for a column, by name or position, towards `classes_[1]`.
        features: "linear" or "rbf".
        fit_intercept: Whether the model has an intercept.
        delta: The probability that the bound fails.
        random_state: Decides the split. Do not search over it.

    Attributes:
        certificate_: The `Certificate` of `predict`.
        feature_map_: From raw rows to features.
        beta_: The coefficients of those features.
        classes_: The labels, sorted.

    Examples:
        >>> from jaxbounds.sklearn import CertifiedClassifier
        >>> X = np.random.default_rng(0).normal(size=(250, 3))
        >>> model = CertifiedClassifier(signs={0: +1}).fit(X, X[:, 0] > X[:, 1])
        >>> print(model.certificate_.risk < 0.1, model.predict([[2.0, -1.0, 0.0]]))
        True [ True]
    """

    def fit(self, X: Any, y: Any, *, unlabeled: Any = None, iid_unlabeled: Any = None) -> Self:
        """Trains and certifies. `unlabeled` and `iid_unlabeled` are those of `compare`."""
        X, y = self._checked(X, reset=True), _labels(y)
        if not pd.isna(y).any():
            check_classification_targets(y)
        self._fit(self._key(), X, y, unlabeled=unlabeled, iid_unlabeled=iid_unlabeled)
        self.classes_ = self._entry.classes
        return self

    def decision_function(self, X: Any) -> np.ndarray:
        """The score of `classes_[1]`, or with more than two classes a column for each."""
        check_is_fitted(self)
        return self.feature_map_(self._checked(X, reset=False)) @ self.beta_

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        if tags.classifier_tags is not None and self.method in METHODS:
            tags.classifier_tags.multi_class = not METHODS[self.method].binary_only
        return tags


class CertifiedRegressor(RegressorMixin, _CertifiedModel):
    """A linear regressor with a bound on the mean of min(|f − y|, clip): one method of `compare`.

    A scaler or a grid search fitted around it on the same rows voids the certificate.

    Args:
        clip: The largest error that counts. By default twice the standard deviation of the
            labels in the 40% of the rows that the bound does not count.
        method: "holdout", "rademacher" or "best". It and the other arguments are those of
            `CertifiedClassifier`.

    Attributes:
        certificate_: The `Certificate` of `predict`.
        clip_: The clip that it is about.
        feature_map_: From raw rows to features.
        beta_: The coefficients of those features.

    Examples:
        >>> from jaxbounds.sklearn import CertifiedRegressor
        >>> X = np.random.default_rng(0).normal(size=(250, 3))
        >>> model = CertifiedRegressor(clip=1.0).fit(X, 100 + X[:, 0])
        >>> print(model.certificate_.risk < 0.05, model.predict([[2.0, 0.0, 0.0]]).round(1))
        True [102.]
    """

    def __init__(
        self,
        *,
        clip: float | None = None,
        method: str = "holdout",
        knowledge: Knowledge | None = None,
        signs: Mapping[Hashable, int] | None = None,
        features: str = "linear",
        fit_intercept: bool = True,
        delta: float = 0.05,
        random_state: Any = 0,
    ):
        super().__init__(
            method=method,
            knowledge=knowledge,
            signs=signs,
            features=features,
            fit_intercept=fit_intercept,
            delta=delta,
            random_state=random_state,
        )
        self.clip = clip

    def fit(self, X: Any, y: Any, *, unlabeled: Any = None) -> Self:
        """Trains and certifies. `unlabeled` is that of `compare`."""
        X, y, key, clip = self._checked(X, reset=True), _labels(y), self._key(), self.clip
        if clip is None:
            # The split depends on the key and the number of rows alone, so `compare` repeats it.
            first = prepare(key, np.zeros((len(X), 1))).first
            clip = 2 * float(read_targets(y, len(X), 1.0).values[first].std()) or 1.0
        self._fit(key, X, y, unlabeled=unlabeled, clip=clip)
        self.clip_ = clip
        return self


def _labels(y: Any) -> np.ndarray:
    if y is None:
        raise ValueError("fit requires y to be passed, but the target y is None.")
    return column_or_1d(y, warn=True)
