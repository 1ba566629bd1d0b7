"""The user's side knowledge over the mapped features: as a class, and in conic form."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from jaxbounds._classes.constraints import Cones, Halfspaces, Norm
from jaxbounds._classes.linear_class import LinearClass
from jaxbounds._classes.term import Constraint
from jaxbounds._numerics.pairing import paired_features
from jaxbounds._numerics.precision import in_float64
from jaxbounds._study.inequalities import HostForm, mapped
from jaxbounds._study.preparation import Preparation

Knowledge = Callable[[np.ndarray], LinearClass]


def known_terms(knowledge: Knowledge, prepared: Preparation) -> tuple[Constraint, ...]:
    """What `knowledge` makes of the uncounted rows, with its balls kept off the intercept."""
    example = "as in knowledge=lambda U: jb.energy(U, c=100.0)"
    if not callable(knowledge):
        raise TypeError(
            f"knowledge must be a function of the mapped unlabeled rows, {example}, "
            f"got a {type(knowledge).__name__}."
        )
    F, p = knowledge(np.array(prepared.U)), prepared.U.shape[1]
    if not isinstance(F, LinearClass):
        raise TypeError(f"knowledge must return a LinearClass, {example}, got {type(F).__name__}.")
    if F.dimension not in (None, p):
        raise ValueError(
            f"knowledge must return a class over the {p} mapped features, got {F.dimension}. "
            "Build it from the rows that it is given, whose last column is the intercept's."
        )
    mapped_rows = LinearClass((), tuple(prepared.feature_map.names))
    paired_features(**{"the mapped rows": mapped_rows, "knowledge": F})
    if not F.is_convex:
        raise ValueError(
            "knowledge must be convex to train under it, got quadratic or label_product. "
            "Use ellipsoid or must_link."
        )
    weights = np.eye(p - 1, p) if prepared.feature_map.intercept else None
    return tuple(
        dataclasses.replace(term, matrix=weights) if term.is_ball else term
        for term in in_float64(F).terms
    )


def sign_term(signs: np.ndarray) -> Constraint:
    """From −1, 0 or +1 for each feature."""
    (places,) = signs.nonzero()
    matrix = -signs * (places[:, None] == np.arange(len(signs)))
    return Halfspaces(name="signs", matrix=matrix, constant=np.zeros(()))  # type: ignore[arg-type]


def host_form(term: Constraint, p: int) -> HostForm:
    """The conic form of a convex term in NumPy, with a Gram matrix replaced by its root."""
    form: HostForm = term.conic(p)
    matrix, q = form.matrix, form.q if form.slopes is None else 2.0
    if form.is_gram:
        values, vectors = np.linalg.eigh(np.asarray(matrix, float))
        # NumPy's rule for the rank.
        is_resolved = values >= p * np.finfo(float).eps * values[-1]
        matrix = (vectors[:, is_resolved] * np.sqrt(values[is_resolved])).T
    form = form._replace(matrix=matrix, q=q, bound=np.asarray(form.bound, float), is_gram=False)
    return mapped(form, lambda rows: np.asarray(rows, float))


def term_of(form: HostForm, name: str) -> Constraint:
    """The inverse of `host_form`."""
    shared: Any = {"name": name, "constant": np.asarray(form.bound)}
    if form.matrix is None:
        return Halfspaces(matrix=-form.slopes, **shared)
    if form.slopes is None:
        return Norm(matrix=form.matrix, q=form.q, **shared)
    return Cones(matrix=form.matrix, slopes=form.slopes, **shared)
