"""scikit-learn estimators that come with a certificate.

A scaler, an encoder, a feature selector or a grid search that is fitted around them on the same
rows voids the certificate. They fill, encode and scale raw columns themselves, or take all of
those steps as `estimator`.
"""

from collections.abc import Hashable, Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import Tags, check_random_state, get_tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted, validate_data

from jaxbounds._numerics.progress import progress
from jaxbounds._study.compare import METHODS, compare, flag
from jaxbounds._study.entry import Entry
from jaxbounds._study.estimator import certified_clone
from jaxbounds._study.knowledge import Knowledge
from jaxbounds._study.manifold_classifier import ManifoldClassifier, check_numbered_columns
from jaxbounds._study.split import host_random, split
from jaxbounds._study.targets import fit_labels, read_targets
from jaxbounds._tables.frames import as_array, has_names

__all__ = ["CertifiedClassifier", "CertifiedRegressor", "ManifoldClassifier"]

# What only the library's own model can use.
_OWN_OPTIONS = ("knowledge", "signs", "method", "features", "fit_intercept", "soft")


@dataclass(eq=False, repr=False)
class _CertifiedModel(BaseEstimator):
    estimator: Any = None
    _: KW_ONLY
    method: str = "holdout"
    knowledge: Knowledge | None = None
    signs: Mapping[Hashable, int] | None = None
    features: str = "linear"
    fit_intercept: bool = True
    delta: float = 0.05
    random_state: Any = 0
    soft: bool = False
    train_share: float = 0.4

    @property
    def entry_(self) -> Entry:
        """The model with its certificate, as `compare` returns it. It has `save`."""
        check_is_fitted(self)
        return self._entry

    @property
    def estimator_(self) -> Any:
        """The clone of `estimator` that was fitted on the training rows."""
        return self.entry_.estimator  # type: ignore[attr-defined]

    def predict(self, X: Any) -> np.ndarray:
        """The predictions that `certificate_` is about, for raw rows."""
        return self.entry_.predict(self._checked(X, reset=False))

    def _checked(self, X: Any, *, reset: bool) -> Any:
        if self.estimator is not None:
            check_numbered_columns(self, X, reset=reset)
            return validate_data(self, X, reset=True, skip_check_array=True) if reset else X
        is_typed = has_names(X) or hasattr(X, "toarray") or isinstance(X, pd.Series)
        rows: Any = X if is_typed else as_array(X)
        options: Any = {"dtype": None, "ensure_all_finite": "allow-nan"}
        return validate_data(self, rows, reset=reset, skip_check_array=is_typed, **options)

    def _key(self) -> Any:
        """The raw form of `jax.random.key(seed)`, which would start a backend."""
        return np.array([0, check_random_state(self.random_state).randint(2**31 - 1)], np.uint32)

    def _fit(self, key: Any, X: Any, y: Any, **options: Any) -> Self:
        allowed = [name for name in METHODS if name != "pac_bayes_gibbs"]
        if self.method not in (*allowed, "best"):
            raise ValueError(f'method must be one of {allowed} or "best", got {self.method!r}.')
        options |= {"delta": self.delta, "train_share": self.train_share}
        if self.estimator is not None:
            self._refuse_own_options(options.pop("iid_unlabeled", None))
            with progress("Fitting and certifying", delay=2):
                self._entry = certified_clone(host_random(key), self.estimator, X, y, **options)
        else:
            self._entry = compare(
                key,
                X,
                y,
                knowledge=self.knowledge,
                signs=self.signs,
                features=self.features,
                intercept=self.fit_intercept,
                methods=None if self.method == "best" else [self.method],
                soft=self.soft,
                **options,
            ).best
        self.certificate_ = self._entry.certificate
        self.feature_map_ = self._entry.feature_map
        self.beta_ = self._entry.beta
        return self

    def _refuse_own_options(self, iid_unlabeled: Any) -> None:
        given = [
            name
            for name in _OWN_OPTIONS
            if getattr(self, name) not in ({}, getattr(_CertifiedModel, name))
        ]
        if iid_unlabeled is not None:
            given.append("iid_unlabeled")
        if given:
            raise ValueError(
                f"estimator is certified as it is, by hold-out. It cannot use "
                f"{', '.join(given)}. Leave out one or the other."
            )

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "certificate_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        if isinstance(self.estimator, BaseEstimator):
            tags.input_tags = get_tags(self.estimator).input_tags
        else:
            tags.input_tags.allow_nan = tags.input_tags.sparse = tags.input_tags.string = True
        return tags


@dataclass(eq=False, repr=False, kw_only=True)
class CertifiedClassifier(ClassifierMixin, _CertifiedModel):
    """A classifier with a bound on its error rate: one method of `compare`, or any `estimator`.

    A scaler or a grid search fitted around it on the same rows voids the certificate.

    Args:
        estimator: Any classifier, pipeline or search, in place of the library's model. A clone
            gets the raw training rows, and is certified by hold-out. It must hold nothing that
            was fitted before. A semi-supervised one also gets the rows labelled −1.
        method: "holdout" is the tightest as a rule, and trains on `train_share` of the rows.
            "rademacher" trains on all; so do "pac_bayes", "margin" and "vc", for two classes.
            "best" runs those under one δ. "worst_first" learns from the rows it gets wrong.
        knowledge: From the mapped unlabeled rows to a convex class, as in `compare`. To pickle
            the estimator, pass a named function. With a lambda, use `entry_.save`.
        signs: −1 or +1 for a column, by name or position, towards the later class.
        features: "linear", "rbf", "manifold" or "auto".
        fit_intercept: Whether the model has an intercept.
        delta: The probability that the bound fails.
        random_state: Decides the split. Do not search over it.
        soft: Whether the labels can overrule the knowledge and the signs.
        balanced: Trains with class weights, and bounds each class's error.
        train_share: The share of the rows, or of the groups, to train on.

    Attributes:
        certificate_: The `Certificate` of `predict`.
        feature_map_: From raw rows to features. None with an `estimator`.
        beta_: Their coefficients, in the order of `entry_.classes`. None with an `estimator`.
        classes_: The labels, sorted.

    Examples:
        >>> from jaxbounds.sklearn import CertifiedClassifier
        >>> X = np.random.default_rng(0).normal(size=(250, 3))
        >>> model = CertifiedClassifier(signs={0: +1}).fit(X, X[:, 0] > X[:, 1])
        >>> print(model.certificate_.risk < 0.1, model.predict([[2.0, -1.0, 0.0]]))
        True [ True]
    """

    balanced: bool = False

    def fit(
        self,
        X: Any,
        y: Any,
        *,
        unlabeled: Any = None,
        iid_unlabeled: Any = None,
        groups: Any = None,
    ) -> Self:
        """Trains and certifies. The keywords are those of `compare`."""
        X = self._checked(X, reset=True)
        fit_labels(y)
        rows = {"unlabeled": unlabeled, "iid_unlabeled": iid_unlabeled, "groups": groups}
        self._fit(self._key(), X, y, clip=None, balanced=flag("balanced", self.balanced), **rows)
        # scikit-learn's scorers take the classes for sorted, whatever order y declares.
        self.classes_ = pd.factorize(self._entry.classes, sort=True)[1]
        return self

    @available_if(
        lambda self: self.estimator is None or hasattr(self.estimator, "decision_function")
    )
    def decision_function(self, X: Any) -> np.ndarray:
        """The score of `classes_[1]`, or with more than two classes a column for each."""
        check_is_fitted(self)
        X, known = self._checked(X, reset=False), np.asarray(self._entry.classes)
        if self.estimator is None:
            scores = self.feature_map_(X) @ self.beta_
        else:
            known, scores = self._fitted_classes, self.estimator_.decision_function(X)
        if np.array_equal(known, self.classes_):
            return scores
        if scores.ndim == 1:
            scores = np.column_stack([np.zeros(len(scores)), scores])
        scores = self._by_class(scores, known, np.finfo(float).min)
        return scores[:, 1] - scores[:, 0] if len(self.classes_) == 2 else scores

    @available_if(lambda self: hasattr(self.estimator, "predict_proba"))
    def predict_proba(self, X: Any) -> np.ndarray:
        """Those of `estimator`, with a column for each of `classes_`. They are not certified."""
        chances = self.estimator_.predict_proba(self._checked(X, reset=False))
        return self._by_class(chances, self._fitted_classes, 0.0)

    @property
    def _fitted_classes(self) -> Any:
        return getattr(self.estimator_, "classes_", self.classes_)

    def _by_class(self, columns: np.ndarray, known: Any, absent: float) -> np.ndarray:
        """From a column for each class that the training rows hold, to one for each class."""
        result = np.full((len(columns), len(self.classes_)), absent)
        result[:, pd.Index(self.classes_).get_indexer(known)] = columns
        return result

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        if tags.classifier_tags is not None and self.method in METHODS:
            tags.classifier_tags.multi_class = not METHODS[self.method].binary_only
        return tags


@dataclass(eq=False, repr=False, kw_only=True)
class CertifiedRegressor(RegressorMixin, _CertifiedModel):
    """A regressor with a bound on the mean of min(|f − y|, clip), as `CertifiedClassifier`.

    A scaler or a grid search fitted around it on the same rows voids the certificate.

    Args:
        clip: The largest error that counts. By default twice the standard deviation of the
            training labels, which the bound does not count.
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

    clip: float | None = None

    def fit(self, X: Any, y: Any, *, unlabeled: Any = None, groups: Any = None) -> Self:
        """Trains and certifies. The keywords are those of `compare`."""
        X, key, clip = self._checked(X, reset=True), self._key(), self.clip
        n = len(fit_labels(y, are_classes=False))
        if clip is None:
            # The split depends on the key and the groups alone, so `_fit` repeats it.
            training = split(host_random(key), X, n, self.train_share, groups).training
            clip = 2 * float(read_targets(y, X, n, 1.0).responses(training).std()) or 1.0
        self._fit(key, X, y, clip=clip, balanced=False, unlabeled=unlabeled, groups=groups)
        self.clip_ = clip
        return self
