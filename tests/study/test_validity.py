"""Nothing that a bound takes as fixed may depend on the rows that it counts."""

import jax
import numpy as np
import pytest
from scipy import stats

import jaxbounds as jb
from jaxbounds._study import methods, posterior
from jaxbounds._study.rows import rescaled_rows
from tests.study.samples import clouds, low_energy, spoiled, true_error

KEY = jax.random.key(0)


def recorded(monkeypatch, module, *names):
    """The arguments of every call that `module` makes to the named functions."""
    calls = []

    def spy(function):
        def call(*arguments, **keywords):
            calls.append((arguments, keywords))
            return function(*arguments, **keywords)

        return call

    for name in names:
        monkeypatch.setattr(module, name, spy(getattr(module, name)))
    return calls


@pytest.mark.parametrize("unlabeled", [None, clouds(1, 100)[0]], ids=["alone", "unlabeled"])
def test_counted_rows_change_neither_the_feature_map_nor_the_class(unlabeled):
    X, y = clouds(0, 250)
    options = {"unlabeled": unlabeled, "knowledge": low_energy, "methods": ["vc"]}
    before = jb.compare(KEY, X, y, **options)
    after = jb.compare(KEY, *spoiled(X, y, before.preparation.counted), **options)
    np.testing.assert_array_equal(after["vc"].feature_map(X), before["vc"].feature_map(X))
    jax.tree.map(np.testing.assert_array_equal, after.F, before.F)
    assert not np.allclose(after["vc"].beta, before["vc"].beta)


@pytest.mark.parametrize("knowledge", [None, low_energy])
def test_priors_ignore_the_second_part_and_share_delta(monkeypatch, knowledge):
    (X, y), (U, _) = clouds(0, 250), clouds(1, 100)
    calls = recorded(monkeypatch, posterior, "pac_bayes", "margin_pac_bayes")
    second = jb.prepare(KEY, X).second
    for name in ("pac_bayes", "pac_bayes_gibbs"):
        priors, means = [], []
        for sample in ((X, y), spoiled(X, y, second)):
            calls.clear()
            report = jb.compare(KEY, *sample, unlabeled=U, knowledge=knowledge, methods=name)
            priors.append([(variance, keywords) for (*_, variance), keywords in calls])
            means.append(report[name].beta)
            assert sum(keywords["delta"] for _, keywords in calls) == pytest.approx(0.05)
            for (rows, *_), keywords in calls:
                np.testing.assert_array_equal(
                    rows[keywords["mask"], :4], rescaled_rows(report.preparation.X[second])
                )
        np.testing.assert_equal(*priors)
        assert not np.allclose(*means)


@pytest.mark.parametrize("clip", [None, 1.0])
def test_the_holdout_model_ignores_the_second_part(clip):
    X, y = clouds(0, 250)
    samples = (X, y), spoiled(X, y, jb.prepare(KEY, X).second)
    before, after = (jb.compare(KEY, *s, clip=clip, methods="holdout").best for s in samples)
    np.testing.assert_array_equal(before.beta, after.beta)
    assert after.risk > before.risk + 0.2


def test_each_bound_counts_its_own_rows_and_best_shares_delta(monkeypatch):
    X, y = clouds(0, 250)
    names = "vc_bound", "soft_margin_bound", "certify", "holdout_on_host"
    vc, margin, rademacher, holdout = (recorded(monkeypatch, methods, name) for name in names)
    pac_bayes = recorded(monkeypatch, posterior, "pac_bayes", "margin_pac_bayes")
    report = jb.compare(KEY, X, y, unlabeled=clouds(1, 30)[0], delta=0.1)
    counted = report.preparation.X[report.preparation.counted]
    assert len(counted) == 150
    assert {arguments[1] for arguments, _ in vc + margin} == {150}
    assert {len(arguments[0]) for arguments, _ in holdout} == {150}
    for (rows, *_), keywords in rademacher:
        np.testing.assert_array_equal(rows[keywords["mask"], :3], counted[:, :3])
        assert len(set(rows[:, 3])) == 1 and rows[0, 3] in methods._INTERCEPT_SIZES
        assert keywords.get("tuned", True)

    radii = {keywords["radius"] for _, keywords in margin} - {0}
    assert margin[0][1]["delta"] * len(radii) == pytest.approx(0.1)
    # The last calls are those for `best`. The realizable VC bound has the other half.
    shares = [2 * vc[-1][0][3], len(radii) * margin[-1][1]["delta"]]
    shares.append(len(methods._INTERCEPT_SIZES) * rademacher[-1][1]["delta"])
    shares += [keywords["delta"] for _, keywords in (holdout[-1], *pac_bayes[-3:])]
    assert sum(shares) == pytest.approx(0.1)


def test_certificates_are_about_the_models_that_predict():
    X, y = clouds(0, 250)
    report = jb.compare(KEY, X, y)
    rows = report.preparation.second
    mistakes = np.sum(report["holdout"].predict(X[rows]) != y[rows])
    assert report["holdout"].risk == pytest.approx(
        stats.beta.ppf(0.95, mistakes + 1, 150 - mistakes)
    )
    for name in ("vc", "margin", "rademacher", "pac_bayes"):
        error = np.mean(report[name].predict(X[rows]) != y[rows])
        assert error <= report[name].certificate.empirical + 1e-12 < report[name].risk
    gibbs, many = report["pac_bayes_gibbs"], np.tile(rows, 2000)
    error = np.mean(gibbs.predict(X[many], key=KEY) != y[many])
    assert error == pytest.approx(gibbs.certificate.empirical, abs=6e-4)


@pytest.mark.parametrize(
    ("method", "features", "balanced", "labels"),
    [
        ("holdout", "linear", False, [0, 1, 0]),
        ("holdout", "linear", False, [0, 1, 2, 0]),
        ("holdout", "rbf", True, [0, 1, 0]),
        ("worst_first", "linear", False, [0, 1, 0]),
        ("worst_first", "auto", False, [0, 1, 0]),
    ],
)
def test_a_tie_that_rounding_decides_is_not_certified_as_right(method, features, balanced, labels):
    """The first part lacks the last category, so by symmetry its scores tie.

    The order of a sum then decides its class, and a batch is not summed like a single row.
    """
    k, truth = len(labels), np.array(labels)
    options = {"methods": method, "features": features, "balanced": balanced}
    cell, share = np.arange(200) % k, (k - 1) / 200
    cell[jb.prepare(KEY, cell[:, None], train_share=share).first] = range(k - 1)
    for copies in (1, 2, 3):
        points = np.tile(np.eye(k), copies)
        options |= {"unlabeled": points.repeat(4, 0), "train_share": share}
        for truth[-1] in range(k - 1):
            entry = jb.compare(KEY, points[cell], truth[cell], **options).best
            scores = entry.feature_map(points) @ entry.beta
            margins = np.abs(scores) if scores.ndim == 1 else np.diff(np.sort(scores))[:, -1]
            weights = 1 / np.bincount(truth)[truth] if balanced else None
            assert entry.risk >= np.average(margins < 1e-12, weights=weights)


@pytest.mark.parametrize(("features", "intercept"), [("rbf", True), ("auto", False)])
def test_a_tie_stays_one_far_from_the_origin_of_a_kernel(features, intercept):
    """The third point is as far from the first as from the second, whose labels differ."""
    cell, points = np.arange(200) % 3, np.tile(np.eye(3), 2) + 3e5
    cell[jb.prepare(KEY, cell[:, None], train_share=0.01).first] = 0, 1
    # With an intercept the rows are centred, and it takes an outlier to move them away.
    U = np.vstack([points.repeat(4, 0), np.zeros((int(intercept), 6))])
    options = {"features": features, "intercept": intercept, "train_share": 0.01, "unlabeled": U}
    for truth in np.array([[0, 1, 0], [0, 1, 1]]):
        entry = jb.compare(KEY, points[cell], truth[cell], methods="holdout", **options).best
        alone = np.concatenate([entry.predict([point]) for point in points])
        assert entry.risk >= np.mean(alone != truth)
        mapped = np.vstack([entry.feature_map([point]) for point in points])
        np.testing.assert_allclose(mapped[cell], entry.feature_map(points[cell]), atol=1e-11)


@pytest.mark.parametrize("size", [1e-200, 5e-324])
def test_rows_whose_norm_or_score_underflows_are_predicted_as_certified(size):
    y = np.tile([1, -1, 1, -1], 75)
    X, methods = (y * np.tile([1, 1, size, size], 75))[:, None], ["pac_bayes", "pac_bayes_gibbs"]
    options = {"intercept": False, "knowledge": lambda U: jb.ball(0.1)}
    for entry in jb.compare(KEY, X, y, methods=methods, **options).values():
        assert np.mean(entry.predict(X) != y) <= entry.risk < 0.1


def test_a_score_that_underflows_is_not_certified_as_right():
    y = np.tile([1, -1, -1], 100)
    X = np.tile([1, -1, 5e-324], 100)[:, None]
    options = {"intercept": False, "knowledge": lambda U: jb.ball(0.1)}
    entry = jb.compare(KEY, X, y, methods="holdout", **options).best
    assert entry.risk >= np.mean(entry.predict(X) != y)


def test_vc_counts_every_row_of_a_tie(monkeypatch):
    """This model is right on two categories, and its terms cancel on the last."""
    monkeypatch.setattr("jaxbounds._study.study.Study.full_path", np.array([[-1.0, 1, 0, 0]]))
    points, cell = np.eye(3), np.tile([0, 1, 2, 2], 50)
    y, unlabeled = np.arange(200) % 2, points.repeat(100, 0)
    report = jb.compare(KEY, points[cell], y, unlabeled=unlabeled, methods="vc")
    entry, counted = report.best, report.preparation.counted
    assert abs(entry.feature_map(points)[2] @ entry.beta) < 1e-12
    assert entry.certificate.empirical == np.mean(cell[counted] == 2)


def test_a_score_that_is_zero_in_any_order_is_no_mistake():
    X = np.eye(2)[np.arange(200) % 2]
    with pytest.warns(UserWarning, match="contradict"):
        entry = jb.compare(KEY, X, X[:, 0], signs={1: +1}, intercept=False, methods="holdout").best
    assert entry.beta[1] == 0 == entry.certificate.empirical


def failures(samples, truth, delta):
    """The entries that failed more often than a valid bound plausibly does."""
    failed = []
    for seed, (X, y) in enumerate(samples):
        report = jb.compare(jax.random.key(seed), X, y, delta=delta)
        entries = {**report, "best": report.best}
        failed.append({name: entry.risk < truth(entry) for name, entry in entries.items()})
    limit = stats.binom.ppf(0.99, len(failed), delta)
    return [name for name in failed[0] if sum(one[name] for one in failed) > limit]


def test_random_labels_that_can_be_memorized_certify_nothing():
    samples = ((clouds(seed, 60, p=50)[0], clouds(seed + 100, 60)[1]) for seed in range(12))
    assert failures(samples, lambda entry: 0.5, delta=0.2) == []


def test_coverage_where_the_risk_is_known():
    samples = (clouds(seed, 120, p=50) for seed in range(12))
    assert failures(samples, lambda entry: true_error(entry, p=50), delta=0.2) == []
