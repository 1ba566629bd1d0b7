"""What the training labels say about each piece of knowledge. No certificate is involved."""

import dataclasses
import math
import warnings
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from jaxbounds._study.inequalities import HostForm, Inequalities
from jaxbounds._study.knowledge import host_form, sign_term
from jaxbounds._study.learner import penalized_fits
from jaxbounds._study.sample import VALIDATION_ROWS, Fits
from jaxbounds._study.study import Study

_FALSE_ALARMS = 0.05
# The Laplace law of real labels has a fitted scale, which makes its likelihood noisier.
_REAL_CAUTION = 2
# A model this near to a constraint, as a share of its length, is on it.
_TOUCHING = 1e-5
# Weights below this share of a label are none.
_CONSTANT = 1e-5
# Only a score's sign predicts a class, so each model is judged at its best scale.
_SCALES = np.append(0, np.geomspace(1 / 8, 512, 25))
# No single label counts as less likely than this.
_LEAST_CHANCE = 0.01


class Finding(NamedTuple):
    """A row of `Report.audit`."""

    name: Hashable
    binding: bool
    contradicted: bool
    error: float
    error_without: float
    evidence: float


class _Trial(NamedTuple):
    """Leave-one-out results under some terms: each row's negative log-likelihood, and the loss."""

    losses: np.ndarray
    error: float
    betas: np.ndarray


def audited_rows(training: np.ndarray, groups: np.ndarray | None) -> np.ndarray:
    """All that an audit may read: the first training rows, and of a group only one."""
    rows = training[:VALIDATION_ROWS]
    return rows if groups is None else rows[: groups[rows].max() + 1]


def audit(study: Study) -> tuple[Finding, ...]:
    """The findings, with a warning if they are bad. A user will act on both."""
    if not study.all_terms:
        return ()
    rows = audited_rows(study.prepared.first, study.groups)
    if len(rows) < len(study.prepared.first):
        study = dataclasses.replace(study, prepared=dataclasses.replace(study.prepared, first=rows))
    findings = _findings(study)
    if harm := _harm(study, findings):
        warnings.warn(" ".join(harm), stacklevel=3)
    return findings


def _findings(study: Study) -> tuple[Finding, ...]:
    """Drops each term and each sign in turn, and sees whether the labels clearly prefer that."""
    model, count = study.model, len(study.terms)
    sample = study.sample(study.prepared.first).on_columns(model.block.columns)
    forms = list(model.block.soft or model.block.hard[:count])
    forms += [host_form(sign_term(signs), study.p) for signs in study.column_signs.values()]
    pieces = range(len(forms))
    soft_pieces = range(count if study.soft else 0)

    def judged(fits: Fits) -> _Trial:
        each = [sample.negative_log_likelihoods(s, _SCALES, _LEAST_CHANCE) for s in fits.held_out]
        best = np.sum(each, axis=1).argmin()
        return _Trial(each[best], study.mean_loss(fits.held_out[best]), fits.betas)

    def trial(kept: Sequence[int]) -> _Trial:
        hard = [forms[k] for k in kept if k not in soft_pieces]
        return judged(penalized_fits(sample, hard, [forms[k] for k in kept if k in soft_pieces]))

    def is_clear(kept: _Trial, dropped: _Trial) -> bool:
        gains = kept.losses - dropped.losses
        # Markov's inequality for a likelihood ratio, and a one-sided test of the mean.
        threshold = math.log(len(forms) / _FALSE_ALARMS) * (_REAL_CAUTION if sample.real else 1)
        noise = ndtri(1 - _FALSE_ALARMS) * gains.std() * math.sqrt(len(gains))
        return bool(gains.sum() > max(threshold, noise))

    whole = trial(pieces) if study.soft else judged(model.fits)
    matters = [k in soft_pieces or _touches(forms[k], whole.betas) for k in pieces]
    others = [trial([j for j in pieces if j != k]) if matters[k] else whole for k in pieces]
    pairs = [(whole, other) for other in others]
    if len(forms) > 1 and not any(is_clear(*pair) for pair in pairs):
        # Two wrong statements can cover for each other. Then each is tried alone.
        none = trial([])
        if is_clear(whole, none):
            pairs = [(trial([k]), none) for k in pieces]

    beta = (model.beta.T - study.origin).T / study.spread
    stated = [*study.forms[:count], *forms[count:]]
    return tuple(
        Finding(
            name,
            _touches(form, beta[None]) or is_clear(kept, dropped),
            is_clear(kept, dropped),
            whole.error,
            other.error,
            float((kept.losses - dropped.losses).sum()),
        )
        for name, form, other, (kept, dropped) in zip(
            _names(study), stated, others, pairs, strict=True
        )
    )


def _touches(form: HostForm, betas: np.ndarray) -> bool:
    """Whether any of the models is on the constraint, or beyond it."""
    system = Inequalities([form], betas.shape[1])
    columns = np.moveaxis(betas, 1, -1).reshape(-1, betas.shape[1])
    return any(
        (system.distances(beta) >= -_TOUCHING * np.linalg.norm(beta)).any() for beta in columns
    )


def _names(study: Study) -> list[Hashable]:
    """Terms that share a name, with each other or with a column, are numbered from 2."""
    names: list[Hashable] = []
    for term in study.terms:
        name, count = term.name, 1
        while name in names or name in study.column_signs:
            count += 1
            name = f"{term.name} {count}"
        names.append(name)
    return [*names, *study.column_signs]


def _harm(study: Study, findings: Sequence[Finding]) -> list[str]:
    named = [
        str(finding.name) if k < len(study.terms) else f"the sign of {finding.name!r}"
        for k, finding in enumerate(findings)
        if finding.contradicted
    ]
    advice = "They can overrule it" if study.soft else "Drop it, or pass soft=True"
    messages = []
    if named:
        messages.append(
            f"The labels contradict {' and '.join(named)}. {advice}; see report.audit()."
        )
    weights = study.model.beta[: study.p - study.prepared.feature_map.intercept]
    if not study.soft and np.abs(weights).max() < _CONSTANT * study.spread:
        messages.append(
            "The side knowledge leaves only β = 0, or nothing that fits these labels better, "
            "so the model is constant. Give its constants some slack, and check the signs."
        )
    return messages
