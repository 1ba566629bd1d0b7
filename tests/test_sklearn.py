import pickle

import jax
import numpy as np
import pandas as pd
import pytest
from sklearn.utils.estimator_checks import parametrize_with_checks

import jaxbounds as jb
from jaxbounds.sklearn import CertifiedClassifier, CertifiedRegressor
from tests.study.samples import clouds, low_energy


@parametrize_with_checks(
    [CertifiedClassifier(), CertifiedClassifier(method="pac_bayes"), CertifiedRegressor()]
)
def test_the_estimator_protocol(estimator, check):
    check(estimator)


@pytest.mark.parametrize("method", ["holdout", "pac_bayes", "best"])
def test_the_classifier_is_an_entry_of_compare(method):
    (X, y), (U, _) = clouds(0, 250), clouds(1, 100)
    model = CertifiedClassifier(method=method, delta=0.01).fit(X, y, unlabeled=U)
    key = jax.random.key(np.random.RandomState(0).randint(2**31 - 1))
    report = jb.compare(key, X, y, unlabeled=U, delta=0.01)
    entry = report.best if method == "best" else report[method]
    assert (model.certificate_.risk, model.certificate_.delta) == (entry.risk, 0.01)
    np.testing.assert_array_equal(model.predict(U), entry.predict(U))


def test_a_model_with_knowledge_and_a_raw_frame_pickles():
    (X, y), (U, _) = clouds(0, 250), clouds(1, 100)
    X, U = (pd.DataFrame(rows, columns=["a", "b", "c"]) for rows in (X, U))
    X.loc[:9, "b"] = np.nan
    model = CertifiedClassifier(knowledge=low_energy).fit(X, y, unlabeled=U)
    copy = pickle.loads(pickle.dumps(model))
    assert copy.certificate_.risk == model.certificate_.risk < 0.3
    np.testing.assert_array_equal(copy.predict(X), model.predict(X))
    assert np.square(copy.decision_function(U)).sum() <= len(U) * (1 + 1e-6)


def test_text_columns_and_named_signs():
    X, y = clouds(0, 250)
    frame = pd.DataFrame({"kind": np.where(X[:, 0] > 0, "up", "down"), "size": X[:, 0]})
    model = CertifiedClassifier(signs={"size": -1}).fit(frame, y)
    assert model.beta_[model.feature_map_.names.index("size")] <= 0
    assert model.score(frame, y) > 0.8


def test_signs_that_leave_nothing_warn():
    X, _ = clouds(0, 250)
    with pytest.warns(UserWarning, match="only β = 0"):
        CertifiedRegressor(signs={0: -1}).fit(X[:, :1], X[:, 0])


def test_the_default_clip_comes_from_uncounted_labels():
    X, _ = clouds(0, 250)
    y, key = X[:, 0].copy(), jax.random.key(np.random.RandomState(0).randint(2**31 - 1))
    before = CertifiedRegressor().fit(X, y)
    y[jb.prepare(key, X).second] += 100
    after = CertifiedRegressor().fit(X, y)
    assert before.clip_ == after.clip_ == after.certificate_.ceiling
    assert before.certificate_.risk < 0.1 * before.clip_
    assert after.certificate_.vacuous


@pytest.mark.parametrize(
    ("estimator", "y", "message"),
    [
        (CertifiedClassifier(method="pac_bayes_gibbs"), np.arange(30) % 2, "method must be"),
        (CertifiedClassifier(method="vc"), np.arange(30) % 3, "Only binary classification"),
        (CertifiedClassifier(), np.r_[np.nan, np.arange(29) % 2], r"missing \(NaN\) labels"),
        (CertifiedRegressor(), np.r_[np.nan, np.arange(29)], r"missing \(NaN\) labels"),
    ],
)
def test_bad_input_is_named(estimator, y, message):
    with pytest.raises(ValueError, match=message):
        estimator.fit(clouds(0, 30)[0], y)
