"""The hold-out bound, and the bounds that hold for a whole class at once.

A bound over a class holds for any model in it, so these models may train on every label. Only
the rows that shaped neither the features nor the class are counted.
"""

import dataclasses

import jax
import numpy as np

from jaxbounds._classes.linear_class import LinearClass
from jaxbounds._classes.padding import padded_class
from jaxbounds._classes.shapes import ball
from jaxbounds._linear.certify import certify
from jaxbounds._numerics.padding import padded, padded_length, padded_rows
from jaxbounds._risk.certificate import ERROR_RATE, FRESH_FEATURES, RANDOM_ROWS, Certificate
from jaxbounds._risk.classical import realizable_vc_bound, soft_margin_bound, vc_bound
from jaxbounds._risk.holdout import holdout_on_host
from jaxbounds._risk.losses import absolute_loss, ramp_loss
from jaxbounds._study.inequalities import mapped, span
from jaxbounds._study.knowledge import term_of
from jaxbounds._study.rows import unit_rows
from jaxbounds._study.study import Certified, Certifier, Study
from jaxbounds._study.targets import Targets
from jaxbounds._verified.predictions import offset_error

# Of the constant feature, so that one ball suits weights and an intercept of any two sizes.
_INTERCEPT_SIZES = 2.0 ** np.arange(-4, 4)
_MARGIN_RADII = 2.0 ** np.arange(-0.5, 7.5, 0.5)
_RELATIVE_MARGINS = 2.0 ** np.arange(-7, 3, 0.25)


def holdout(study: Study) -> Certifier:
    """The model of the training rows, tested on the held-out ones."""
    beta, rows, targets = study.model.beta, study.prepared.second, study.targets
    predicted = study.in_chunks(lambda some: study.predicted(beta, some), rows)
    return lambda delta: Certified(
        beta, tested(targets, rows, predicted, study.balanced, delta), study.training_rows
    )


def tested(
    targets: Targets, rows: np.ndarray, predicted: np.ndarray, balanced: bool, delta: float
) -> Certificate:
    """The hold-out certificate of predicted values, or of indices into the classes."""
    classes = range(targets.count) if balanced else None
    y = targets.values[rows]
    return holdout_on_host(y, predicted, classes=classes, clip=targets.clip, delta=delta)


def vc(study: Study) -> Certifier:
    """The general and the realizable VC bound, at half of δ each."""
    rows = study.held(study.prepared.counted)
    labels = study.targets.values[rows]
    errors = [(study.predicted(beta, rows) != labels).mean() for beta in study.full_path]
    error, n, p = min(errors), len(rows), len(study.class_block.columns)

    def at(delta: float) -> Certified:
        risk, name = float(vc_bound(error, n, p, delta / 2)), "VC"
        if error == 0 and (realizable := float(realizable_vc_bound(n, p, delta / 2))) < risk:
            risk, name = realizable, "realizable VC"
        # The two parts share one root, so all of it is put down to the class.
        certificate = scalar_certificate(name, risk, error, error, delta)
        return _of_a_class(study, study.full_path[np.argmin(errors)], certificate)

    return at


def margin(study: Study) -> Certifier:
    """The soft-margin bound on rows scaled to unit norm, for a list of radii that share δ.

    Scaling a row or β changes no prediction, so each model is tried at each radius.
    """
    rows, columns = study.held(study.prepared.counted), study.class_block.columns
    X, path = unit_rows(study.prepared.X[rows][:, columns]), unit_rows(study.full_path[:, columns])
    margins = study.responses(rows) * (path @ X.T)
    losses = np.array([_ramp(radius * margins) for radius in _MARGIN_RADII])

    def at(delta: float) -> Certified:
        def bound(loss: float, radius: float) -> float:
            share = delta / len(_MARGIN_RADII)
            return float(soft_margin_bound(loss, len(X), radius=radius, row_norm=1.0, delta=share))

        risks = [bound(*case) for case in zip(losses.min(1), _MARGIN_RADII, strict=True)]
        # Where all are vacuous, the largest radius at least picks a model that fits.
        best = len(risks) - 1 - np.argmin(risks[::-1])
        loss = losses[best].min()
        name = f"soft margin, best of {len(risks)} radii"
        certificate = scalar_certificate(name, risks[best], loss, bound(loss, 0.0), delta)
        return _of_a_class(study, study.full_path[losses[best].argmin()], certificate)

    return at


def rademacher(study: Study) -> Certifier:
    """`certify` on the smallest multiples of the ball and the knowledge that hold a model.

    A union bound covers those constants, the margin and the size of the constant feature. Real
    labels are measured from the training rows' median, so they count the held-out rows only.
    """
    prepared, targets, clip = study.prepared, study.targets, study.targets.clip
    rows = study.held(prepared.counted if clip is None else prepared.second)
    block, intercept = study.class_block, prepared.feature_map.intercept
    is_multiclass = targets.count > 2
    used = [k for k, form in enumerate(block.hard) if form.slopes is None or not is_multiclass]
    forms = [block.hard[k]._replace(bound=block.hard[k].bound * study.spread) for k in used]
    names = [study.all_terms[k].name for k in used]
    unused = tuple(term.name for k, term in enumerate(study.all_terms) if k not in used)
    X = prepared.X[rows][:, block.columns]
    path = (study.full_path if clip is None else study.full_path - study.origin)[:, block.columns]
    models = np.moveaxis(path, 1, -1).reshape(-1, len(block.columns))
    # The class has the same complexity inside any span of the rows and the terms.
    if (basis := span(np.vstack([X, models]), forms, intercept)) is not None:
        X, path = X @ basis, np.array([basis.T @ beta for beta in path])
        forms = [mapped(form, lambda rows: rows @ basis) for form in forms]
    p, has_slopes = X.shape[1], any(form.slopes is not None for form in forms)
    # The conic solver's time grows fast with the width, and the trace bound's not.
    width = padded_length(p, least=8, steps=8) if has_slopes else padded_length(p, 64, steps=4)
    labels = targets.values[rows] if is_multiclass else study.responses(rows)
    sizes = _INTERCEPT_SIZES if intercept else np.ones(1)
    squares = np.square(X[:, :-1]).sum() + len(X) * sizes**2
    path_margins = [targets.margins(X @ beta, rows) if clip is None else None for beta in path]
    X, y, mask = padded_rows(padded(X, len(X), width), labels)
    last_column = X[:, p - 1].copy()

    def certificate(beta: np.ndarray, margin: float, delta: float = 0.5, key=None) -> Certificate:
        # The last feature grows and its coefficient shrinks by the factor that suits a ball best.
        radii = np.square(beta[:-1]).sum() + np.square(beta[-1]).sum() / sizes**2
        scales = np.append(np.ones(p - 1), sizes[np.argmin(radii * squares)])
        X[:, p - 1], beta = last_column * scales[-1], padded((beta.T / scales).T, width)
        scaled = [mapped(one, lambda M: padded(M * scales, len(M), width)) for one in forms]
        F = LinearClass((*ball(1.0).terms, *map(term_of, scaled, names)))
        F = padded_class(F, keep_weights=True).around(beta)
        loss = ramp_loss(float(margin)) if clip is None else absolute_loss(clip)
        found = certify(X, y, beta, F, loss=loss, mask=mask, delta=delta / len(sizes), key=key)
        return jax.device_get(found)

    def promise(beta: np.ndarray, margins: np.ndarray | None) -> tuple[float, float]:
        """About the best risk of this model, and the margin that reaches it."""
        if margins is None:
            return float(certificate(beta, 1.0).risk), 1.0
        size = float(np.abs(margins).mean()) or 1.0
        risks = _ramp(margins / (size * _RELATIVE_MARGINS[:, None]))
        risks += float(certificate(beta, size).complexity) / _RELATIVE_MARGINS
        return risks.min(), size * _RELATIVE_MARGINS[risks.argmin()]

    risks, margins = zip(*map(promise, path, path_margins), strict=True)
    best = int(np.argmin(risks))

    def at(delta: float) -> Certified:
        found = certificate(path[best], margins[best], delta)
        # Only Monte Carlo sees half-spaces and cones. It compiles for seconds, so where it cannot
        # beat the baseline a vacuous certificate may stand, which is true whatever chose it.
        is_hopeless = found.vacuous and found.empirical + found.confidence >= targets.baseline
        if has_slopes and (study.methods_are_named or not is_hopeless):
            found = certificate(path[best], margins[best], delta, jax.random.key(study.seed))
        risk = float(found.risk) + offset_error(study.origin[-1], study.p)
        found = dataclasses.replace(found, risk=risk, unused=found.unused + unused)
        return _of_a_class(study, study.full_path[best], found)

    return at


def scalar_certificate(
    method: str, risk, empirical, without_complexity, delta: float
) -> Certificate:
    """A certificate around a scalar bound."""
    risk, without_complexity = float(risk), float(without_complexity)
    parts = np.array([risk, empirical, risk - without_complexity, without_complexity - empirical])
    return Certificate(*parts, delta, method, False, (FRESH_FEATURES, RANDOM_ROWS), ERROR_RATE)  # type: ignore[arg-type]


def _of_a_class(study: Study, beta: np.ndarray, certificate: Certificate) -> Certified:
    """Soft knowledge is no part of the class, and the certificate says so."""
    if study.soft:
        names = tuple(term.name for term in study.all_terms)
        certificate = dataclasses.replace(certificate, unused=names)
    return Certified(beta, certificate, study.path_rows)


def _ramp(margins: np.ndarray) -> np.ndarray:
    return np.clip(1 - margins, 0, 1).mean(-1)
