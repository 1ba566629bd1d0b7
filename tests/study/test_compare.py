import pickle
import warnings

import jax
import numpy as np
import pandas as pd
import pytest

import jaxbounds as jb
from benchmarks.workloads import tightness
from jaxbounds.sklearn import CertifiedClassifier
from tests.study.samples import clouds, low_energy

KEY = jax.random.key(0)
NAMES = ["vc", "margin", "rademacher", "pac_bayes", "pac_bayes_gibbs", "holdout"]
(X, Y), (U, _) = clouds(0, 250), clouds(1, 100)
pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture(scope="module")
def report():
    return jb.compare(KEY, X, Y, unlabeled=U)


def test_every_method_learns_and_returns_numpy(report):
    assert list(report) == NAMES
    test_rows, test_labels = clouds(2, 5000)
    for name, entry in report.items():
        assert np.mean(entry.predict(test_rows) != test_labels) < min(entry.risk, 0.1)
        assert entry.labels_used == (100 if name == "holdout" else 250)
        assert entry.certificate.randomized == (name == "pac_bayes_gibbs")
        assert entry.certificate.delta == 0.05
        assert {type(leaf) for leaf in jax.tree.leaves(entry.certificate)} == {np.float64}
    assert report["vc"].training_error == np.mean(report["vc"].predict(X) != Y)
    assert report.baseline == pytest.approx(min(np.mean(Y > 0), np.mean(Y < 0)))
    assert not jax.config.jax_enable_x64


def test_best_is_deterministic_and_pays_for_the_choice(report):
    assert not report.best.certificate.randomized
    assert report[report.best.name].risk < report.best.risk < report["rademacher"].risk


def test_a_report_shows_as_text_as_html_and_as_a_frame(report):
    frame = report.to_frame()
    assert list(frame.index) == [*NAMES, "best"]
    assert frame.loc["holdout", "risk"] == report["holdout"].risk
    lines = {line.split()[0]: line.split() for line in str(report).splitlines()}
    for name, risk in frame.risk.items():
        assert 0 <= float(lines[name][1]) - risk < 1e-4
        assert f"<tr><td>{name}</td><td>{lines[name][1]}</td>" in report._repr_html_()
    assert float(lines["majority"][2]) == pytest.approx(report.baseline, abs=1e-4)
    assert "vacuous" in str(jb.compare(KEY, X[:50], Y[:50], methods="vc"))
    assert "vacuous" not in lines["holdout"] and "randomized" in lines["pac_bayes_gibbs"]
    assert str(pickle.loads(pickle.dumps(report))) == str(report)
    with pytest.raises(KeyError, match="only vc, margin"):
        report["pacbayes"]
    with pytest.raises(KeyError, match=r"Write report\.best"):
        report["best"]


def test_best_is_said_to_share_delta_only_where_it_does(report):
    assert "sharing δ" in str(report)
    alone = jb.compare(KEY, X, Y, unlabeled=U, methods=["holdout", "pac_bayes_gibbs"])
    assert alone.best.risk == report["holdout"].risk
    assert "sharing δ" not in str(alone)


@pytest.mark.parametrize("pair", [(0, 1), (False, True), ("no", "yes"), (2.5, 4.5), (1, "a")])
def test_any_two_labels_do(report, pair):
    labels = [pair[int(label > 0)] for label in Y]
    entry = jb.compare(KEY, X, labels, unlabeled=U, methods="holdout").best
    assert entry.risk == report["holdout"].risk
    assert entry.predict([[-3, 0, 0], [3, 0, 0]]).tolist() == list(pair)


def test_masked_labels_are_missing_and_a_shuffled_index_is_refused():
    for fit in (lambda X, y: jb.compare(KEY, X, y, methods="holdout"), CertifiedClassifier().fit):
        with pytest.raises(ValueError, match="missing"):
            fit(X, np.ma.masked_array(Y, np.arange(250) == 3))
        with pytest.raises(ValueError, match=r"y\.loc\[X\.index\]"):
            fit(pd.DataFrame(X), pd.Series(Y)[::-1])


def test_rows_sorted_by_class_are_shuffled():
    order = np.argsort(Y)
    assert jb.compare(KEY, X[order], Y[order], methods="holdout").best.risk < 0.2


def test_a_first_part_with_one_class_is_no_obstacle():
    y = np.zeros(250)
    y[jb.prepare(KEY, X).second[0]] = 1
    assert jb.compare(KEY, X, y).best.risk < 0.05


def test_fresh_unlabeled_rows_never_loosen_a_bound(report):
    entry = jb.compare(
        KEY, X, Y, unlabeled=U, iid_unlabeled=clouds(2, 500)[0], methods="pac_bayes"
    ).best
    assert entry.risk <= report["pac_bayes"].risk
    assert any("unlabeled" in text for text in entry.certificate.assumptions)
    for copies in (U, X[:100]):
        with pytest.warns(UserWarning, match="iid_unlabeled repeats 100 rows"):
            entry = jb.compare(KEY, X, Y, unlabeled=U, iid_unlabeled=copies, methods="holdout").best
        assert entry.certificate.assumptions == report["holdout"].certificate.assumptions


def test_rbf_features_learn_a_ring():
    y = np.square(X[:, 1:]).sum(1) > 1.4
    linear, rbf = (
        jb.compare(KEY, X[:, 1:], y, features=features, methods="holdout").best.risk
        for features in ("linear", "rbf")
    )
    assert rbf < 0.2 < 0.35 < linear


@pytest.mark.parametrize(("knowledge", "methods"), [(None, None), (low_energy, ["holdout"])])
def test_several_classes(knowledge, methods):
    classes = np.array(["a", "b", "c"])
    rows = X - np.outer(Y, [1.5, 0, 0]) + 5 * np.eye(3)[np.arange(250) % 3]
    report = jb.compare(
        KEY, rows, classes[np.arange(250) % 3], knowledge=knowledge, methods=methods
    )
    assert list(report) == (methods or ["rademacher", "holdout"])
    assert report["holdout"].risk < 0.05
    for entry in report.values():
        assert entry.predict(5 * np.eye(3)).tolist() == list(classes)


LINKS = np.arange(20)[:, None] + [0, 60]


def three_clouds(seed, n):
    y = np.arange(n) % 3
    return np.random.default_rng(seed).normal(size=(n, 24)) + 2 * np.eye(3, 24)[y], y


def with_links(seed, c, count=20):
    knowledge = None if c is None else lambda U: jb.must_link(U, LINKS[:count], c)
    options = {"unlabeled": three_clouds(101, 99)[0], "knowledge": knowledge}
    with warnings.catch_warnings(action="ignore"):
        report = jb.compare(KEY, *three_clouds(seed, 60), methods="holdout", **options)
    rows, y = three_clouds(102, 3000)
    return report, np.mean(report.best.predict(rows) != y)


@pytest.mark.parametrize("c", [0.0, 0.1, [0.0, 0.1] * 3], ids=["equal", "near", "both"])
def test_several_classes_obey_must_links(c):
    report, error = with_links(0, c, count=6)
    ends = (report.preparation.U @ report.best.beta)[LINKS[:6]]
    assert (abs(ends[:, 0] - ends[:, 1]).max(1) <= np.add(c, 1e-7)).all()
    assert error < min(report.best.risk, 0.5)


def test_true_must_links_help_several_classes():
    linked, plain = ([with_links(seed, c)[1] for seed in range(12)] for c in (0.1, None))
    assert np.mean(linked) < np.mean(plain)


def test_regression_is_the_same_wherever_the_labels_are_centred():
    y = 3 * X[:, 0] + X[:, 1] + 0.3 * clouds(3, 250)[0][:, 2]
    near, far = (jb.compare(KEY, X, y + shift, clip=4.0) for shift in (0, 1e6))
    assert list(near) == ["rademacher", "holdout"]
    assert "median" in str(near)
    for name, entry in near.items():
        assert far[name].risk == pytest.approx(entry.risk, rel=1e-3)
        np.testing.assert_allclose(far[name].predict(U) - 1e6, entry.predict(U), atol=1e-2)
        assert np.minimum(abs(entry.predict(X) - y), 4).mean() < entry.risk < 4
        assert entry.certificate.ceiling == 4
    assert near["holdout"].risk < 0.6


def test_a_tiny_ball_still_fits_the_base_rate():
    options = {"knowledge": lambda U: jb.ball(1e-3), "clip": 5.0, "methods": "holdout"}
    with pytest.warns(UserWarning, match="contradict ball"):
        entry = jb.compare(KEY, X, 50 + X[:, 0], **options).best
    assert np.linalg.norm(entry.beta[:-1]) < 1.001e-3
    np.testing.assert_allclose(entry.predict(U), 50, atol=1)


def test_without_an_intercept_models_pass_through_the_origin():
    entry = jb.compare(KEY, X + 1, X[:, 0] + 1, clip=1.0, intercept=False, methods="holdout").best
    assert entry.predict([[0, 0, 0], [2, 0, 0]]) == pytest.approx([0, 2], abs=0.01)


def test_every_model_obeys_knowledge_built_on_the_unlabeled_rows_in_order():
    given = []
    report = jb.compare(
        KEY, X, Y, unlabeled=U, knowledge=lambda U: given.append(U) or low_energy(U)
    )
    np.testing.assert_array_equal(given, [report.preparation.feature_map(U)])
    for entry in report.values():
        assert np.square(given[0] @ entry.beta).sum() <= 100 * (1 + 1e-6)
        assert entry.training_error < 0.12


def test_knowledge_about_real_predictions_is_not_shifted():
    options = {"unlabeled": U, "knowledge": low_energy, "clip": 100.0, "methods": "holdout"}
    with pytest.warns(UserWarning, match="contradict energy"):
        entry = jb.compare(KEY, X, 50 + X[:, 0], **options).best
    assert np.square(entry.predict(U)).sum() == pytest.approx(100, rel=1e-2)


@pytest.mark.filterwarnings("ignore:The labels contradict")
def test_signs_by_name_survive_the_encoding_of_other_columns():
    frame = pd.DataFrame({"town": np.array(["x", "y", "z"])[np.arange(250) % 3], "up": X[:, 0]})
    frame["down"] = X[:, 1] + Y
    names = [name for name in NAMES if name != "rademacher"]
    for signs in ({"up": 1, "down": -1}, {1: 1, 2: -1}):
        for entry in jb.compare(KEY, frame, Y, signs=signs, methods=names).values():
            weights = dict(zip(entry.feature_map.names, entry.beta, strict=True))
            assert weights["up"] > 0 >= weights["down"]


@pytest.mark.slow
def test_signs_tighten_the_rademacher_bound():
    # Without unlabeled rows, both count the held-out rows alone.
    plain, signed = (
        jb.compare(KEY, X, Y, signs=signs, methods="rademacher").best
        for signs in (None, {0: 1, 1: 1, 2: 1})
    )
    assert signed.certificate.unused == ()
    assert signed.risk < plain.risk


def test_monte_carlo_is_skipped_only_for_a_vacuous_certificate():
    entry = jb.compare(KEY, X[:60], Y[:60], signs={0: 1})["rademacher"]
    assert entry.risk > 1 and entry.certificate.unused == ("signs",)


@pytest.mark.slow
def test_knowledge_that_leaves_only_zero_warns():
    with pytest.warns(UserWarning, match="only β = 0"):
        report = jb.compare(KEY, X, Y, unlabeled=U, knowledge=lambda U: jb.energy(U, c=0.0))
    assert report.best.risk > 0.4


def test_knowledge_may_exclude_zero_but_not_everything():
    def first_weight_between(low, high):
        return lambda U: jb.halfspaces([[-1, 0, 0, 0], [1, 0, 0, 0]], [-low, high])

    entry = jb.compare(KEY, X, Y, knowledge=first_weight_between(3, 4), methods="vc").best
    assert 3 - 1e-6 <= entry.beta[0] <= 4 + 1e-6
    with pytest.raises(ValueError, match="knowledge leaves no model"):
        jb.compare(KEY, X, Y, knowledge=first_weight_between(4, 3), methods="vc")


@pytest.mark.parametrize("unit", [1e-6, 1e-12])
def test_constraints_may_be_far_smaller_than_the_labels(unit):
    def fitted(knowledge):
        options = {"clip": 9.0, "knowledge": lambda _: knowledge, "methods": "holdout"}
        with pytest.warns(UserWarning, match="labels contradict"):
            return jb.compare(KEY, X, X[:, 0] + 3 * X[:, 1], **options).best.beta

    def at_least(low):
        return jb.halfspaces([[-1, 0, 0, 0]], -low * unit)

    beta = fitted(at_least(1) & jb.halfspaces([[1, 0, 0, 0]], 2 * unit))
    assert 1 - 1e-6 <= beta[0] / unit <= 2 + 1e-6
    assert beta[1] > 3
    beta = fitted(at_least(0.8) & jb.ball(unit)) / unit
    assert beta[0] >= 0.8 - 1e-6
    assert np.linalg.norm(beta[:3]) <= 1 + 1e-6
    with pytest.raises(ValueError, match="knowledge leaves no model"):
        jb.compare(KEY, X, X[:, 0], clip=9.0, knowledge=lambda _: at_least(1.1) & jb.ball(unit))


def test_the_certificate_on_breast_cancer_beats_the_published_one():
    data = tightness.DATA_SETS[0]
    (randomized, _), (deterministic, _), _ = tightness.one_split(*tightness.load(data), 285, 0)
    assert randomized < data.published
    assert deterministic < data.trial


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"y": np.ones(250)}, ValueError, "only one class"),
        ({"y": np.r_[Y[:-1], np.nan]}, ValueError, r"missing \(NaN\) labels, first at row 249"),
        ({"y": ["a", None] * 125}, ValueError, "missing"),
        ({"y": np.arange(250) % 4 - 1}, ValueError, "unlabeled="),
        ({"y": ["a", "b", -1, -1, -1] * 50}, ValueError, "unlabeled="),
        ({"y": np.array(["a", "b", -1, -1, -1] * 50)}, ValueError, "unlabeled="),
        ({"groups": np.arange(249)}, ValueError, "groups needs one"),
        ({"groups": [None, *range(249)]}, ValueError, "groups has 1 missing"),
        ({"groups": np.arange(250) % 4}, ValueError, "too few groups"),
        ({"y": Y[1:]}, ValueError, "one label for each"),
        ({"y": X[:, 0]}, ValueError, "pass clip"),
        ({"y": np.arange(250)}, ValueError, "pass clip"),
        ({"y": ["a", "b"] * 125, "clip": 1.0}, TypeError, "must be numbers"),
        ({"y": np.r_[Y[:-1], np.inf], "clip": 1.0}, ValueError, "y must be finite"),
        ({"clip": 0.0}, ValueError, "clip must be"),
        ({"X": X[:3], "y": Y[:3]}, ValueError, "too few rows"),
        ({"unlabeled": U[:, :2]}, ValueError, "^unlabeled must have the 3 columns"),
        ({"iid_unlabeled": U[:, :2]}, ValueError, "iid_unlabeled must have the 3 columns"),
        ({"y": np.arange(250) % 3, "signs": {0: 1}}, ValueError, "signs need two classes"),
        ({"signs": {"age": 1}}, ValueError, "names the column 'age'"),
        ({"signs": {0: 2}}, ValueError, "−1 or"),
        ({"signs": [1, 1, 1]}, TypeError, "must be a dict"),
        ({"signs": {0: 1}, "features": "rbf"}, ValueError, "signs need features"),
        ({"X": np.char.add("n", X.round().astype(str)), "signs": {0: 1}}, ValueError, "needs two"),
        ({"train_share": 1.0}, ValueError, "train_share must be"),
        ({"train_share": 0.001}, ValueError, "splits 250 rows into 0 and 250"),
        ({"soft": "no"}, TypeError, "soft must be True or False"),
        ({"balanced": True, "clip": 1.0}, ValueError, "balanced is for classes"),
        ({"balanced": True, "methods": "vc"}, ValueError, "With balanced=True"),
        ({"y": np.arange(250) % 3, "methods": "worst_first"}, ValueError, "Only binary"),
        ({"signs": {0: 1}, "features": "auto"}, ValueError, "signs need features"),
        ({"knowledge": jb.ball(1.0)}, TypeError, "must be a function"),
        ({"knowledge": lambda U: U}, TypeError, "must return a LinearClass"),
        ({"knowledge": lambda _: jb.energy(U, 1.0)}, ValueError, "the 4 mapped features"),
        ({"knowledge": lambda U: jb.label_product(U, [[0, 1]], 1.0)}, ValueError, "convex"),
        ({"methods": ["svm"]}, ValueError, "methods must be"),
        ({"delta": 1.0}, ValueError, "delta must be"),
    ],
)
def test_bad_input_is_named(change, error, message):
    with pytest.raises(error, match=message):
        jb.compare(**{"key": KEY, "X": X, "y": Y, **change})
