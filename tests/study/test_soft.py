"""Soft knowledge, the audit, and the learner under hard knowledge."""

import dataclasses
import warnings

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats

import jaxbounds as jb
from jaxbounds._classes.term import ConicForm
from jaxbounds._study import learner, penalized
from jaxbounds._study.knowledge import host_form, known_terms, term_of
from jaxbounds._study.sample import Sample
from tests.study.samples import clouds, spoiled, true_error

KEY = jax.random.key(0)
(X, Y), (U, U_LABELS) = clouds(0, 250), clouds(1, 100)
RIGHT_PAIRS = np.column_stack([np.argsort(U[:, 0])[:20], np.argsort(U[:, 0])[-20:]])
pytestmark = pytest.mark.filterwarnings("error")


def holdout(X, y, key=KEY, **options):
    return jb.compare(key, X, y, **{"methods": "holdout"} | options)


def test_soft_pairs_teach_what_few_labels_cannot_although_some_are_wrong():
    unlabeled, labels = clouds(1, 200, p=30)
    random = np.random.default_rng(0)
    pairs = np.column_stack([random.choice(np.flatnonzero(labels == k), 300) for k in (-1, 1)])
    pairs[:30] = pairs[:30, ::-1]
    errors = [
        true_error(holdout(*clouds(seed, 30, p=30), unlabeled=unlabeled, **options).best, p=30)
        for seed in range(2, 6)
        for options in ({}, {"knowledge": lambda U: jb.poset(U, pairs), "soft": True})
    ]
    assert np.mean(errors[1::2]) < 0.7 * np.mean(errors[::2])


def test_soft_signs_help_few_labels():
    errors = [
        true_error(holdout(*clouds(seed, 30, p=30), **options).best, p=30)
        for seed in range(4)
        for options in ({}, {"signs": {0: 1}, "soft": True})
    ]
    assert np.mean(errors[1::2]) < 0.7 * np.mean(errors[::2])


@pytest.mark.parametrize(
    ("wrong", "name"),
    [
        ({"signs": {0: -1}}, "the sign of 0"),
        ({"knowledge": lambda U: jb.poset(U, RIGHT_PAIRS[:, ::-1])}, "poset"),
        ({"knowledge": lambda U: jb.must_link(U, RIGHT_PAIRS, 0.0)}, "must_link"),
        ({"knowledge": lambda U: jb.energy(U - U.mean(0) + 1, 0.0)}, None),
    ],
)
def test_labels_overrule_soft_knowledge_and_not_hard(wrong, name):
    with pytest.warns(UserWarning, match=f"contradict {name or 'energy'}"):
        assert holdout(X, Y, unlabeled=U, **wrong).best.risk > 0.4
    with warnings.catch_warnings(action="ignore"):
        assert true_error(holdout(X, Y, unlabeled=U, soft=True, **wrong).best) < 0.08


def test_a_wrong_soft_term_does_not_silence_a_right_one():
    unlabeled, labels = clouds(1, 200, p=30)
    right = np.column_stack([np.flatnonzero(labels == k)[:80] for k in (-1, 1)])
    options = {"unlabeled": unlabeled, "soft": True}
    options["knowledge"] = lambda U: jb.poset(U, right) & jb.poset(U, right[:, ::-1])
    with warnings.catch_warnings(action="ignore"):
        report = holdout(*clouds(2, 40, p=30), **options)
    assert true_error(report.best, p=30) < 0.12
    assert list(report.audit().index) == ["poset", "poset 2"]


def test_bounds_over_a_class_leave_soft_knowledge_out_and_say_so():
    options = {"unlabeled": U, "methods": ["vc", "margin", "rademacher", "pac_bayes"]}
    # With groups too, only held-out rows count.
    plain = jb.compare(KEY, X, Y, groups=np.arange(250), **options)
    knowledge = {"knowledge": lambda U: jb.poset(U, RIGHT_PAIRS), "signs": {0: 1}}
    soft = jb.compare(KEY, X, Y, soft=True, **knowledge, **options)
    for name in ("vc", "margin", "rademacher"):
        assert soft[name].risk == pytest.approx(plain[name].risk, rel=1e-9)
        assert soft[name].certificate.unused == ("poset", "signs")
    assert true_error(soft["pac_bayes"]) < soft["pac_bayes"].risk < 0.2


def test_soft_knowledge_about_real_labels_is_overruled_far_from_zero():
    options = {"knowledge": lambda U: jb.energy(U, 1.0), "soft": True, "clip": 5.0}
    with pytest.warns(UserWarning, match="contradict energy"):
        assert holdout(X, 50 + X[:, 0], **options).best.risk < 0.3


@pytest.mark.parametrize("soft", [False, True])
def test_the_audit_and_the_model_ignore_the_second_part(soft):
    options = {"unlabeled": U, "knowledge": lambda U: jb.poset(U, RIGHT_PAIRS), "soft": soft}
    before = holdout(X, Y, signs={0: 1, 1: 1}, **options)
    after = holdout(*spoiled(X, Y, before.preparation.second), signs={0: 1, 1: 1}, **options)
    pd.testing.assert_frame_equal(before.audit(), after.audit(), check_exact=True)
    np.testing.assert_array_equal(before.best.beta, after.best.beta)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("method", ["vc", "worst_first"])
def test_warnings_about_the_knowledge_ignore_the_second_part(method):
    X, y = clouds(0, 100)
    y[jb.prepare(KEY, X).second] *= -1
    assert jb.compare(KEY, X[:, :1], y, signs={0: 1}, methods=method).best.beta[0] == 0


def test_a_soft_sign_on_a_column_that_is_constant_in_the_first_part_does_no_harm():
    for ones in range(1, 9):
        rows, unlabeled = np.c_[X[:60, 0], np.zeros(60)], np.c_[U[:, 0], np.arange(100) < ones]
        options = {"unlabeled": unlabeled, "signs": {1: +1}, "soft": True, "clip": 1.0}
        entry = holdout(rows, X[:60, 0] + X[:60, 1], **options).best
        assert np.abs(entry.predict([[0.0, 0.0], [0.0, 1.0]])).max() < 10


def test_the_audit_names_what_binds_and_what_is_wrong():
    frame = pd.DataFrame({"dose": X[:, 0], "age": X[:, 1] + Y, "energy": X[:, 2]})
    signs = {"dose": -1, "age": 1, "energy": 1}
    with pytest.warns(UserWarning, match="contradict the sign of 'dose'. Drop") as caught:
        report = holdout(frame, Y, signs=signs, knowledge=lambda U: jb.energy(U, 1e9))
    assert caught[0].filename == __file__
    audit = report.audit()
    assert list(audit.index) == ["energy 2", "dose", "age", "energy"]
    assert audit.contradicted.tolist() == [False, True, False, False]
    assert audit.binding.tolist()[:3] == [False, True, False]
    assert audit.error_without["dose"] < audit.error["dose"] - 0.05
    assert audit.error_without["age"] == audit.error["age"]
    assert holdout(X, Y).audit().empty
    with pytest.raises(ValueError, match="stored without an audit"):
        dataclasses.replace(report, _findings=()).audit()


def test_two_wrong_statements_do_not_cover_for_each_other():
    options = {"signs": {0: -1, 1: 1}, "knowledge": lambda U: jb.halfspaces([[1, 0, 0, 0]], 0)}
    with pytest.warns(UserWarning, match="contradict halfspaces and the sign of 0. "):
        holdout(X, Y, **options)


def test_right_signs_rarely_warn_even_where_the_truth_is_on_their_boundary():
    alarms = 0
    for seed in range(40):
        with warnings.catch_warnings(record=True, action="always") as caught:
            holdout(*clouds(seed, 60), signs={0: 1, 1: 1, 2: -1})
        alarms += bool(caught)
    assert alarms <= stats.binom.ppf(0.9, 40, 0.05)


@pytest.mark.parametrize("pair", [("no", "yes"), (9, 10)])
def test_a_sign_on_two_categories_is_towards_the_later_one(pair):
    smoker = pd.Categorical(np.where(X[:, 0] > 0, pair[1], pair[0]))
    frame = pd.DataFrame({"age": X[:, 1], "smoker": smoker})
    frame.loc[::9, "smoker"] = None
    assert holdout(frame, Y, signs={"smoker": 1}).best.risk < 0.25
    with pytest.warns(UserWarning, match="the sign of 'smoker'"):
        entry = holdout(frame, Y, signs={"smoker": -1}).best
    low, high = entry.feature_map([[0, pair[0]], [0, pair[1]]]) @ entry.beta
    assert high <= low


ROWS = np.column_stack([U[:6] / 2, np.ones(6)])
KINDS = {
    "half-spaces": (None, 2, ROWS, 0.1),
    "away from 0": (None, 2, ROWS[:2], -0.5),
    "energy": (ROWS, 2, None, 1.0),
    "equality": (ROWS[:2], 2, None, 0.0),
    "each row": (ROWS, np.inf, None, 0.5),
    "sparse": (ROWS, 1, None, 2.0),
    "ℓ3": (ROWS, 3, None, 1.0),
    "cones": (0.2 * np.eye(4), 2, ROWS[:3], 0.0),
}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("clip", [None, 1.0], ids=["classes", "real"])
def test_a_fit_finds_the_constrained_minimum(kind, clip):
    M, q, slopes, bound = KINDS[kind]
    rows, y = np.column_stack([X[:40] / 2, np.ones(40)]), Y[:40] if clip is None else X[:40, 0]
    sample, form = (
        Sample(rows, y, np.ones(40), clip, True),
        ConicForm(M, q, slopes, np.array(bound)),
    )
    fits = penalized.fits(sample, np.ones((1, 4)), np.zeros(4), [form])

    def objective(beta):
        f = rows @ beta
        losses = np.logaddexp(0, -y * f) if clip is None else np.hypot(f - y, 0.2)
        return losses.sum() + beta @ beta / 2

    def room(beta):
        if bound == 0 and slopes is None:
            return np.r_[M @ beta, -M @ beta]
        norm = 0 if M is None else np.linalg.norm(M @ beta, q)
        return bound - norm + (0 if slopes is None else slopes @ beta)

    best = optimize.minimize(objective, np.ones(4), constraints={"type": "ineq", "fun": room})
    assert fits.inside.all() and np.min(room(fits.betas[0])) >= -1e-6
    assert objective(fits.betas[0]) == pytest.approx(best.fun, rel=1e-3)


@pytest.mark.parametrize("p", [3, 30], ids=["tall", "wide"])
@pytest.mark.parametrize("intercept", [True, False])
def test_held_out_scores_are_those_of_refits(p, intercept):
    rows, y = clouds(0, 20, p)
    rows = np.column_stack([rows / p**0.5, np.ones(20)])[:, : p + intercept]
    sample = Sample(rows, y * 1.0, np.where(y > 0, 0.5, 1.5), None, intercept)
    fitters = {
        1e-9: lambda sample: learner.least_squares(sample, np.ones(1)),
        0.05: lambda sample: learner.penalized_fits(sample, [], ridges=np.ones(1)),
    }
    for tolerance, fitter in fitters.items():
        refits = [rows[i] @ fitter(sample.take(np.arange(20) != i)).betas[0] for i in range(20)]
        np.testing.assert_allclose(fitter(sample).held_out[0], refits, atol=tolerance)


def test_a_term_on_the_host_holds_the_models_that_the_stated_one_does(x64):
    prepared, pairs = jb.prepare(KEY, X, unlabeled=U), RIGHT_PAIRS[:3]

    def knowledge(U):
        F = (
            jb.poset(U, pairs, 0.5)
            & jb.must_link(U, pairs, 3.0)
            & jb.robust_labels(U[:3], 1.0, 0.2)
        )
        return F & jb.sparse_labels(U, 120.0) & jb.ellipsoid(U.T @ U, 200.0) & jb.ball(2.0, q=3)

    terms = known_terms(knowledge, prepared)
    betas = np.random.default_rng(0).normal(size=(50, 4))
    for stated in terms:
        inside = [
            np.asarray(jax.jit(jax.vmap(lambda b, t=term: t.excess(b).max() <= 0))(betas))
            for term in (stated, term_of(host_form(stated, 4), ""))
        ]
        np.testing.assert_array_equal(*inside)
        assert 0 < inside[0].mean() < 1, stated.name
