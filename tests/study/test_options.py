"""features="auto", train_share, balanced, wide tables, and saved entries."""

import json
import subprocess
import sys

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import jaxbounds as jb
from jaxbounds._study import methods
from jaxbounds._study.host import host_device
from tests.study.samples import clouds, low_energy, spoiled

KEY = jax.random.key(0)
(X, Y), (U, _) = clouds(0, 250), clouds(1, 100)
RING = np.square(X[:, 1:]).sum(1) > 1.4
pytestmark = pytest.mark.filterwarnings("error")


def holdout(X, y, **options):
    return jb.compare(KEY, X, y, **{"methods": "holdout"} | options)


def test_auto_finds_a_ring_a_plane_three_classes_and_a_curve():
    assert holdout(X[:, 1:], RING, features="auto").best.risk < 0.15
    assert holdout(X, Y, features="auto").best.risk < 0.15
    assert holdout(X[:, 1:], RING * (1 + (X[:, 1] > 0)), features="auto").best.risk < 0.25
    assert holdout(X[:, :1], 9 + np.sin(2 * X[:, 0]), features="auto", clip=1.0).best.risk < 0.15


def test_under_auto_every_method_counts_the_second_part_only():
    y, names = np.where(RING, 1, -1), ["vc", "margin", "pac_bayes", "holdout"]
    before = holdout(X, y, unlabeled=U, features="auto", methods=names)
    second = before.preparation.second
    np.testing.assert_array_equal(before.preparation.counted, second)
    after = holdout(*spoiled(X, y, second), unlabeled=U, features="auto", methods=names)
    np.testing.assert_array_equal(after["holdout"].beta, before["holdout"].beta)
    # The class is one kernel's, and the second part has no say in which.
    np.testing.assert_array_equal(after["vc"].beta != 0, before["vc"].beta != 0)
    assert np.count_nonzero(before["vc"].beta) == 201
    assert len(set(before.best.feature_map.names)) == len(before.best.beta) == 604
    for name, entry in before.items():
        error = np.mean(entry.predict(X[second]) != y[second])
        assert error <= entry.certificate.empirical + 1e-12 < entry.risk, name


def test_auto_obeys_hard_knowledge():
    options = {"unlabeled": U[:20], "knowledge": low_energy, "methods": ["vc", "holdout"]}
    report = holdout(X[:100], Y[:100], features="auto", **options)
    for entry in report.values():
        assert np.square(report.preparation.U @ entry.beta).sum() <= 20 * (1 + 1e-6)
        assert np.mean(entry.predict(X) != Y) < 0.2


def test_train_share_sets_the_split():
    report = holdout(X, Y, train_share=0.8)
    first, second = report.preparation.first, report.preparation.second
    assert (len(first), len(second), report.best.labels_used) == (200, 50, 200)
    np.testing.assert_array_equal(jb.prepare(KEY, X, train_share=0.8).counted, second)
    mistakes = np.sum(report.best.predict(X[second]) != Y[second])
    assert report.best.risk == pytest.approx(stats.beta.ppf(0.95, mistakes + 1, 50 - mistakes))


def rare_class():
    random = np.random.default_rng(0)
    y = np.where(random.random(900) < 0.04, "ill", "well")
    return random.normal(size=(900, 2)) + np.outer(y == "ill", [1.0, 0]), y


@pytest.mark.parametrize(
    "options", [{}, {"features": "auto"}, {"knowledge": lambda U: jb.ball(100.0)}]
)
def test_balanced_finds_a_rare_class_and_bounds_each(options):
    X, y = rare_class()
    X, y = (X[:400], y[:400]) if "features" in options else (X, y)
    report = jb.compare(KEY, X, y, balanced=True, train_share=0.5, **options)
    entry, rows = report.best, report.preparation.second
    wrong = [entry.predict(X[rows][y[rows] == label]) != label for label in entry.classes]
    limits = [stats.beta.ppf(0.975, w.sum() + 1, len(w) - w.sum()) for w in wrong]
    np.testing.assert_allclose(entry.certificate.risk, limits)
    assert entry.risk == pytest.approx(np.mean(limits)) == report.to_frame().risk["best"]
    assert wrong[0].mean() < 1 and list(report) == ["holdout"] and report.baseline == 0.5
    assert "By class: ill 0." in str(report) and "By class: ill 0." in str(entry)
    # The class weights come from the first part.
    y[rows] = "ill"
    again = jb.compare(KEY, X, y, balanced=True, train_share=0.5, **options).best
    np.testing.assert_array_equal(again.beta, entry.beta)
    assert again.certificate.risk[1] == 1


def test_a_report_says_what_a_low_error_hides():
    report = holdout(*rare_class())
    assert report.best.risk < 0.08
    assert "predicts one class only, 'well'" in str(report)
    assert "predicts one class only" in report._repr_html_()
    assert "no better than the majority" in str(holdout(X[:30, 1:], X[:30, 1] + 3 * X[:30, 0] > 0))
    assert "no better" not in str(holdout(X, Y))


def test_a_wide_table_is_certified_in_its_span_as_it_would_be_in_full(monkeypatch):
    rows, y = clouds(0, 20, p=60)
    options = {"unlabeled": clouds(1, 10, p=60)[0], "knowledge": low_energy}
    reduced = jb.compare(KEY, rows, y, methods="rademacher", **options).best
    monkeypatch.setattr(methods, "span", lambda *_: None)
    full = jb.compare(KEY, rows, y, methods="rademacher", **options).best
    assert reduced.certificate.complexity == pytest.approx(full.certificate.complexity, rel=1e-3)
    assert reduced.risk == pytest.approx(full.risk, rel=1e-3)


def test_nearby_shapes_share_their_compiled_code():
    def run(n, m, p):
        options = {"unlabeled": clouds(1, m, p)[0], "knowledge": low_energy}
        jb.compare(KEY, *clouds(0, n, p), **options)
        return len(host_device().client.live_executables())

    assert run(250, 100, 3) >= run(263, 90, 7) - 1 > 0


def table():
    frame = pd.DataFrame({"a": X[:, 0], 7: X[:, 1], "town": np.where(X[:, 2] > 0, "Öd", "x")})
    return frame.mask(np.arange(750).reshape(250, 3) % 17 == 0)


def test_saved_entries_predict_the_same_in_a_new_process(tmp_path):
    frame, days = table()[:60], pd.to_datetime(np.where(Y > 0, "2020-01-01", "2021-01-01"))
    cases = [
        (np.where(Y > 0, "yes", "no"), {"features": "auto"}),
        (Y > 0, {"methods": "pac_bayes_gibbs", "intercept": False}),
        (np.arange(250) % 3, {"features": "rbf", "balanced": True}),
        (np.arange(250) % 3, {"features": "manifold"}),
        (X[:, 0], {"clip": 1.0}),
        (np.array([1, "a"] * 125, object), {}),
        (days, {}),
        (pd.Series([("a", 1), ("b", 2)] * 125), {}),
    ]
    expected = []
    for k, (y, options) in enumerate(cases):
        entry = holdout(frame, y[:60], **options).best
        entry.save(tmp_path / f"{k}.json")
        expected.append(f"{entry!r}{entry.risk}{entry.predict(table(), key=KEY)!r}")
    table().to_pickle(tmp_path / "rows")
    code = (
        "import json, sys, jax, pandas, jaxbounds as jb; key = jax.random.key(0);"
        "rows = pandas.read_pickle(sys.argv[1] + '/rows');"
        f"entries = [jb.load(f'{{sys.argv[1]}}/{{k}}.json') for k in range({len(cases)})];"
        "print(json.dumps([f'{e!r}{e.risk}{e.predict(rows, key=key)!r}' for e in entries]))"
    )
    printed = subprocess.check_output([sys.executable, "-c", code, tmp_path])
    assert json.loads(printed) == expected


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: text[:-20], "is damaged"),
        (lambda text: "", "is damaged"),
        (lambda text: "[1]", "no file of Entry.save"),
        (lambda text: text.replace('"labels_used": 100', '"labels_used": 101'), "checksum"),
        (lambda text: text.replace('"sha256"', '"sha"'), "lacks 'sha256'"),
        (lambda text: text.replace('"version": 2', '"version": 3'), "version 3 .* Upgrade"),
    ],
)
def test_a_damaged_or_later_file_is_refused_by_name(tmp_path, damage, message):
    holdout(X, Y).best.save(path := tmp_path / "model.json")
    path.write_text(damage(path.read_text()))
    with pytest.raises(ValueError, match=rf"model\.json .*{message}"):
        jb.load(path)


def test_labels_that_json_cannot_hold_are_refused_before_writing(tmp_path):
    entry = holdout(X, pd.Series([b"a", b"b"] * 125)).best
    with pytest.raises(TypeError, match="text or numbers, got b'a'"):
        entry.save(tmp_path / "model.json")
    assert not list(tmp_path.iterdir())
