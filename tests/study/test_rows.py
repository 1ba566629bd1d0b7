"""Groups, copies, audited rows, and tables that are too large to hold."""

import os
import subprocess
import sys

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import sparse, stats
from sklearn import get_config
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import AdaBoostClassifier
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline

import jaxbounds as jb
from jaxbounds._study import preparation, rows
from jaxbounds.sklearn import CertifiedClassifier, CertifiedRegressor
from tests.study.samples import clouds, low_energy, spoiled

KEY = jax.random.key(0)
(X, Y), (U, _) = clouds(0, 250), clouds(1, 100)
OVERSAMPLED = np.random.default_rng(0).integers(60, size=250)
pytestmark = pytest.mark.filterwarnings("error")


def holdout(X, y, **options):
    return jb.compare(KEY, X, y, methods="holdout", **options)


def test_a_group_stays_on_one_side_and_one_row_of_it_counts():
    groups = np.array([f"patient {k}" for k in OVERSAMPLED])
    prepared = jb.prepare(KEY, X, unlabeled=U, groups=groups)
    trained, counted = set(groups[prepared.first]), list(groups[prepared.counted])
    assert len(trained) == round(0.4 * len(set(groups)))
    assert sorted(counted) == sorted(set(groups) - trained)
    assert len(prepared.first) == np.isin(groups, list(trained)).sum()
    alone = jb.prepare(KEY, X, groups=np.arange(250))
    np.testing.assert_array_equal(alone.second, jb.prepare(KEY, X).second)


def test_neither_a_groups_size_nor_a_rows_place_sways_which_rows_count():
    groups = np.r_[np.zeros(10), 1:10]
    counted = [
        jb.prepare(np.array([0, seed], np.uint32), X[:19, :1], groups=groups).second.min()
        for seed in range(200)
    ]
    of_the_large_group = [row for row in counted if row < 10]
    assert stats.binomtest(len(of_the_large_group), 200, 0.6).pvalue > 0.01
    assert set(of_the_large_group) == set(range(10))


def test_groups_keep_memorized_copies_from_certifying_random_labels():
    rows, y = clouds(0, 60, p=80)[0][OVERSAMPLED], clouds(5, 60)[1][OVERSAMPLED]
    entries = [holdout(rows, y, groups=OVERSAMPLED).best]
    search = GridSearchCV(KNeighborsClassifier(), {"n_neighbors": [1, 3]}, cv=GroupKFold(2))
    for model in (CertifiedClassifier(), CertifiedClassifier(search)):
        entries.append(model.fit(rows, y, groups=OVERSAMPLED).entry_)
    for entry in entries:
        assert entry.risk > 0.5
        assert any("groups" in text for text in entry.certificate.assumptions)
    assert CertifiedRegressor().fit(rows, y, groups=OVERSAMPLED).certificate_.risk > 0.7


@pytest.mark.parametrize("balanced", [False, True])
def test_groups_reach_a_splitter_at_any_depth(balanced):
    seen = []

    class Recorded(GroupKFold):
        def split(self, X, y=None, groups=None):
            seen.append((X, groups))
            return super().split(X, y, groups)

    search = GridSearchCV(KNeighborsClassifier(), {"n_neighbors": [1, 3]}, cv=Recorded(2))
    calibrated = CalibratedClassifierCV(GaussianNB(), cv=Recorded(2))
    nested = make_pipeline("passthrough", make_pipeline(search))
    for model in (nested, calibrated, GridSearchCV(nested, {}, cv=2, error_score="raise")):
        seen.clear()
        CertifiedClassifier(model, balanced=balanced).fit(
            X[OVERSAMPLED], Y[OVERSAMPLED], groups=OVERSAMPLED
        )
        assert seen
        for table, groups in seen:
            pairs = set(zip(table[:, 0], groups, strict=True))
            assert len(pairs) == len(set(groups)) == len(set(table[:, 0]))
    # It refuses routing.
    boosted = GridSearchCV(AdaBoostClassifier(n_estimators=1), {}, cv=GroupKFold(2))
    CertifiedClassifier(boosted, balanced=balanced).fit(X, Y, groups=OVERSAMPLED)
    assert not get_config()["enable_metadata_routing"]


@pytest.mark.parametrize("form", [np.array, pd.DataFrame, list, lambda rows: np.array(rows, str)])
def test_large_integers_are_copies_only_if_all_their_digits_agree(form):
    """As floats, these 500 rows would be 62 with a label each."""
    steps = np.arange(500)
    table = [[2**62 + 1024 * (k // 8) + k % 8] * 2 for k in steps.tolist()]
    assert holdout(form(table), steps // 8 < 30).best.risk < 0.1
    assert len(jb.prepare(KEY, form(table[::8]), unlabeled=form(table[1::8])).U) == 63
    with pytest.warns(UserWarning, match="unlabeled repeats"):
        assert len(jb.prepare(KEY, form(table), unlabeled=table).U) == 200


def test_a_float32_column_does_not_round_the_others():
    table = pd.DataFrame({"time": 2**40 + 2**20 * np.arange(100), "rate": np.float32(1)})
    assert len(jb.prepare(KEY, table, unlabeled=table.assign(time=table.time + 1)).U) == 100


def test_a_sample_of_mostly_copies_is_refused():
    y, named = Y[OVERSAMPLED], pd.DataFrame(X[OVERSAMPLED]).assign(id=[f"r{k}" for k in range(250)])
    whole_numbers = np.random.default_rng(0).integers(9, size=(60, 12))[OVERSAMPLED]
    texts = [f"note {k} says that {k} is enough" for k in OVERSAMPLED]
    nearest = KNeighborsClassifier(1)
    for fit, table in [
        (holdout, X[OVERSAMPLED, :1]),
        (holdout, named),
        (holdout, whole_numbers),
        (lambda X, _: jb.prepare(KEY, X), X[OVERSAMPLED]),
        (CertifiedClassifier(nearest).fit, sparse.csr_array(whole_numbers)),
        (CertifiedClassifier(make_pipeline(CountVectorizer(), nearest)).fit, texts),
    ]:
        with pytest.raises(ValueError, match=r"groups=np\.arange\(250\)"):
            fit(table, y)
    assert holdout(whole_numbers, y, groups=np.arange(250)).best.labels_used == 100


def test_a_class_that_was_oversampled_is_refused():
    """Equalizing two classes makes at most half of the rows copies."""
    rows = np.r_[:220, 220 + np.arange(220) % 30]
    for fit in (holdout, CertifiedClassifier(KNeighborsClassifier(1)).fit):
        with pytest.raises(ValueError, match="220 of the 440 rows of X are exact copies"):
            fit(X[rows], rows >= 220)


@pytest.mark.parametrize("distinct", [1, 3, 19])
@pytest.mark.parametrize("kind", ["continuous", "one column", "rounded", "whole", "bits", "text"])
def test_a_class_of_few_oversampled_rows_is_refused(kind, distinct):
    random = np.random.default_rng(0)
    table = {
        "continuous": X,
        "one column": X[:, :1].astype(np.float32),
        "rounded": X.round(2),
        "whole": random.integers(9, size=(250, 12)),
        "bits": random.integers(2, size=(250, 60)),
        "text": random.choice(list("abcdefgh"), size=(250, 12)),
    }[kind]
    rows = np.r_[:100, 100 + np.arange(100) % distinct]
    with pytest.raises(ValueError, match="exact copies"):
        holdout(table[rows], rows >= 100)


@pytest.mark.parametrize("table", [X[:6, :1], X[:6].round(3), clouds(0, 6, p=12)[0].round(1)])
def test_a_table_of_few_repeated_examples_is_refused(table):
    with pytest.raises(ValueError, match="exact copies"):
        holdout(table[OVERSAMPLED % 6], OVERSAMPLED % 2)


def test_scaled_categories_and_rows_at_rest_are_welcome():
    levels = np.random.default_rng(0).integers([4, 2, 2, 3], size=(250, 4))
    scaled = (levels - levels.mean(0)) / levels.std(0)
    for table in (scaled, scaled[:, :3], levels[:, :3].astype(str)):
        assert holdout(table, levels[:, 1]).best.risk < 0.1
        assert holdout(table, levels[:, :3].sum(1) == 0).best.risk < 0.15
    assert holdout(abs(X) * (Y > 0)[:, None], Y).best.risk < 0.15
    repeated = X[np.maximum(np.arange(250), 15)]
    assert holdout(repeated, repeated[:, 0], clip=1.0).best.risk < 0.1


def test_ordinary_repeats_are_welcome():
    random = np.random.default_rng(0)
    answers = random.random((250, 1)) + 0.1 * random.normal(size=(250, 16)) > 0.5
    for table in (answers, X.round(), X[OVERSAMPLED, :1].round(1), np.eye(60)[OVERSAMPLED]):
        assert holdout(table, table[:, 0] > 0).best.risk < 0.1
    # Replicates of a designed experiment, whose outcomes differ.
    assert holdout(X[OVERSAMPLED], clouds(7, 250)[1]).best.risk > 0.4


@pytest.mark.parametrize(
    "copies",
    [lambda X: X, lambda X: X[1:6], lambda X: np.vstack([X, X]), lambda X: X.astype(np.float32)],
    ids=["all", "five", "twice", "rounded"],
)
def test_copies_of_counted_rows_are_left_out_of_unlabeled(copies):
    def prepared(X):
        with pytest.warns(UserWarning, match="unlabeled repeats"):
            return jb.prepare(KEY, X, unlabeled=np.vstack([U, copies(X)]).astype(copies(X).dtype))

    before = prepared(X)
    after = prepared(spoiled(X, Y, before.counted)[0])
    np.testing.assert_array_equal(after.U, before.U)


@pytest.mark.parametrize("rewritten", ["day", "answer", "note"])
def test_copies_in_another_notation_are_left_out_of_unlabeled(rewritten):
    days, is_yes = pd.Series(pd.date_range("2024-01-01", periods=250)), pd.Series(Y > 0)
    table = pd.DataFrame({"x": X[:, 0], "day": days, "answer": np.where(is_yes, "Yes", "No")})
    table["note"] = table.answer.where(is_yes)
    other = {"day": days.astype(str), "answer": table.answer.str.upper()}
    other["note"] = table.note.fillna("NA")
    with pytest.warns(UserWarning, match="unlabeled repeats 150 rows"):
        jb.prepare(KEY, table, unlabeled=table.assign(**{rewritten: other[rewritten]}))


def test_knowledge_never_gets_renumbered_rows():
    second, options = jb.prepare(KEY, X).second, {"knowledge": lambda U: jb.ball(100.0 * len(U))}
    report = holdout(X, Y, unlabeled=np.vstack([X[second[:2]], U]), **options)
    assert len(report.preparation.U) == 102
    np.testing.assert_array_equal(report.preparation.counted, second[2:])
    with pytest.raises(ValueError, match="would renumber"):
        holdout(X, Y, unlabeled=X, **options)


def test_knowledge_never_gets_the_uncounted_rows_of_a_held_out_group():
    groups = np.arange(250) // 5
    prepared = jb.prepare(KEY, X, groups=groups)
    others = np.setdiff1d(np.arange(250), np.r_[prepared.first, prepared.second])
    with pytest.raises(ValueError, match="would renumber"):
        holdout(X, Y, groups=groups, unlabeled=X[others[::4]], knowledge=low_energy)


def test_repeats_within_groups_do_not_make_copies_in_unlabeled_look_like_chance():
    options = {"groups": OVERSAMPLED, "unlabeled": np.vstack([U, X[:25]])}
    with pytest.warns(UserWarning, match="unlabeled repeats"):
        prepared = jb.prepare(KEY, X[OVERSAMPLED], **options)
    assert len(prepared.U) == 125 - np.sum(OVERSAMPLED[prepared.second] < 25)


def test_rows_of_groups_bound_no_disagreement():
    """Rows like those of X favour large groups and depend on each other."""
    report = jb.compare(KEY, X, Y, groups=OVERSAMPLED, iid_unlabeled=U, methods="holdout")
    assert not any("iid_unlabeled" in text for text in report.best.certificate.assumptions)


@pytest.mark.parametrize(
    "options", [{"signs": {0: 1}}, {"knowledge": low_energy, "soft": True}, {}]
)
def test_audited_rows_are_not_counted(options):
    prepared = holdout(X, Y, unlabeled=U, **options).preparation
    np.testing.assert_array_equal(prepared.counted, prepared.second)


def test_an_audit_reads_no_row_that_a_run_without_knowledge_counts():
    table, y = clouds(0, 6000)
    counted = holdout(table, y).preparation.counted
    assert len(counted) == 4000
    before, after = (
        holdout(*sample, signs={0: 1, 1: 1}).audit()
        for sample in ((table, y), spoiled(table, y, counted))
    )
    pd.testing.assert_frame_equal(before, after, check_exact=True)


def test_repeated_visits_do_not_lure_the_learner_into_memorizing():
    """Labels that are noise look easy to predict from a patient's other visits."""
    groups, random = np.arange(600) // 6, np.random.default_rng(0)
    table = random.normal(size=(100, 40))[groups] + 0.01 * random.normal(size=(600, 40))
    entry = holdout(table, random.normal(size=100)[groups], groups=groups, clip=9.0).best
    assert entry.predict(random.normal(size=(500, 40))).std() < 0.7


def test_repeated_visits_do_not_contradict_a_right_sign():
    groups = np.arange(600) // 20
    for seed in range(10):
        table, y = clouds(seed, 30)
        holdout(table[groups], y[groups], groups=groups, signs={1: 1, 2: -1})


@pytest.mark.parametrize("features", ["manifold", "auto"])
def test_no_counted_row_shapes_the_graph_or_the_model(features):
    options = {"features": features, "unlabeled": clouds(1, 500)[0]}
    before = holdout(X, Y, **options)
    after = holdout(*spoiled(X, Y, before.preparation.second), **options)
    np.testing.assert_array_equal(after.preparation.U, before.preparation.U)
    np.testing.assert_array_equal(after.best.beta, before.best.beta)
    assert before.best.feature_map.names[-2].startswith("manifold")
    assert before.best.risk < 0.15


def test_a_large_table_is_mapped_and_learned_in_chunks(monkeypatch):
    table, y = clouds(0, 250, p=60)[0], np.arange(250) % 3
    table[:, 1:4] += 3 * np.eye(3)[y]
    whole = holdout(table, y)
    monkeypatch.setattr(preparation, "MOST_ENTRIES", 0)
    for name, value in {"MOST_ENTRIES": 0, "_FEWEST_AT_ONCE": 64, "_CHUNK_ENTRIES": 2000}.items():
        monkeypatch.setattr(rows, name, value)
    report = holdout(table, y)
    assert not isinstance(report.preparation.X, np.ndarray)
    np.testing.assert_allclose(np.asarray(report.preparation.X), whole.preparation.X)
    second = report.preparation.second
    mistakes = np.sum(report.best.predict(table[second]) != y[second])
    assert report.best.risk == pytest.approx(stats.beta.ppf(0.95, mistakes + 1, 150 - mistakes))
    # The rows beyond the first 64 train too.
    y[report.preparation.first[64:]] = 0
    assert holdout(table, y).best.risk > report.best.risk + 0.1
    assert 'Only "holdout" counts more than 64' in str(jb.compare(KEY, X, Y, methods="vc"))


def test_work_on_the_host_starts_no_backend():
    code = """
import jax, numpy as np, jaxbounds as jb
from jax._src import xla_bridge
from sklearn.naive_bayes import GaussianNB
from jaxbounds.sklearn import CertifiedClassifier, CertifiedRegressor, ManifoldClassifier
X, key = np.random.default_rng(0).normal(size=(60, 3)), np.zeros(2, np.uint32)
for model in (CertifiedClassifier(signs={0: 1}), CertifiedClassifier(GaussianNB(), balanced=True)):
    str(model.fit(X, X[:, 0] > 0).entry_), model.predict(X)
CertifiedRegressor().fit(X, X[:, 0]).predict(X)
knowledge = lambda U: jb.relative(jb.energy(U, 9.0), radius=9.0)
ManifoldClassifier(knowledge).fit(X, X[:, 0] > 0), jb.choose_rows(key, X, 3)
report = jb.compare(key, X, X[:, 0] > 0, knowledge=knowledge)
str(report), report.to_frame(), report.audit(), [one.predict(X) for one in report.values()]
assert not xla_bridge.backends_are_initialized()
assert jax.config.jax_default_device is None and not jax.config.jax_enable_x64
"""
    # Where JAX is told to start a GPU alone, any use of its own backends fails.
    subprocess.run(
        [sys.executable, "-c", code], check=True, env=os.environ | {"JAX_PLATFORMS": "cuda"}
    )


@pytest.mark.parametrize("name", ["id", "Unnamed: 0", "author", "record"])
def test_ids_do_not_hide_copies(name):
    random, key = np.random.default_rng(0), jax.random.key(0)
    ids = pd.Series(np.arange(600).clip(1)).astype(str if name == "author" else int)
    ids = ("no. " + ids if name == "author" else ids).rename(name)
    X = pd.DataFrame(random.normal(size=(300, 4))).add_prefix("x").join(ids)
    copies = X.iloc[np.arange(300) % 60].assign(**{name: ids[:300].to_numpy()})
    with pytest.raises(ValueError, match="exact copies"):
        jb.compare(key, copies, np.resize(random.random(60) > 0.5, 300))
    with pytest.warns(UserWarning, match="repeats 180 rows|gives no feature"):
        prepared = jb.prepare(key, X, unlabeled=X.assign(**{name: ids[300:].to_numpy()}))
    assert (len(prepared.U), len(prepared.counted)) == (120, 180)


def test_a_whole_amount_is_no_counter():
    """Its chance repeats show that it is a feature, so purchases in one shop are no copies."""
    random = np.random.default_rng(0)
    table = pd.DataFrame(random.normal(size=(100, 2))[random.integers(100, size=1000)])
    table["cents"] = random.integers(20_000, size=1000)
    assert holdout(table, random.random(1000) < 0.03).best.risk < 0.1
