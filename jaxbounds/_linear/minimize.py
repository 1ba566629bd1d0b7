"""The model and the constants with the smallest certificate."""

import functools
import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxbounds._classes.ellipsoids import count_weights, outer_ellipsoids
from jaxbounds._classes.knowledge import energy
from jaxbounds._classes.linear_class import LinearClass, checked_class, unnamed
from jaxbounds._classes.term import Constraint
from jaxbounds._complexity.trace import trace_bound
from jaxbounds._linear.certify import certify
from jaxbounds._linear.descent import Optimizer, checked_optimizer, descend, lengthened
from jaxbounds._linear.fit import fit
from jaxbounds._linear.membership import least_multiple
from jaxbounds._linear.tuning import RATIO, on_grid
from jaxbounds._numerics import checks, safe
from jaxbounds._numerics.checks import Numbers
from jaxbounds._numerics.compilation import compiled
from jaxbounds._numerics.pairing import paired_features
from jaxbounds._numerics.precision import Tree, dot, same_floats
from jaxbounds._numerics.steps import refusing_derivative
from jaxbounds._numerics.wide import wide, widened
from jaxbounds._risk import inputs
from jaxbounds._risk.certificate import Certificate
from jaxbounds._risk.labels import SIGNS
from jaxbounds._risk.losses import Ramp
from jaxbounds._risk.rademacher import rademacher_parts
from jaxbounds._solvers.trace import whitening

# The ramp is not convex, so there are several starts: fits in the multiples of a class that hold
# a first guess with predictions of these sizes, in margins.
_START_SIZES = (0.7, 2.0, 6.0)
# Multiples of a model that between them put its constants just below the grid's points.
_NUDGES = RATIO ** np.linspace(-1, 1, 17)
_A_SEARCH = (
    "minimize_bound is a search, and has no derivative. Pass its arguments through "
    "jax.lax.stop_gradient, and differentiate certify(..., smooth=True) at its result."
)


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class CertifiedModel:
    """What `minimize_bound` found.

    Attributes:
        beta: The model.
        F: The class with its tuned constants. It holds `beta`.
        certificate: `certify(X, y, beta, F)`, which pays for the tuning.
        values: (steps + 1,): the smooth bound along the descent that got lowest.
    """

    beta: Array
    F: LinearClass
    certificate: Certificate
    values: Array


class _Task(NamedTuple):
    X: Array
    y: Array
    delta: Array
    mask: Array | None

    def certify(self, beta: Array, F: LinearClass, gamma: Array | None = None) -> Certificate:
        return certify(self.X, self.y, beta, F, delta=self.delta, mask=self.mask, gamma=gamma)


class _Round(NamedTuple):
    """What the next hinge fit is given."""

    F: LinearClass
    rows: Array


class _Candidate(NamedTuple):
    beta: Array
    # ln of each constant's length over the least that holds β. A term that does not bind can be
    # cheaper to pay for when it is left loose.
    slack: Array
    # It descends along with the rest, which saves a search in every step.
    gamma: Array

    def holder(self, F: LinearClass) -> LinearClass:
        return lengthened(F.around(self.beta), self.slack)


def minimize_bound(
    X: Numbers,
    y: Numbers,
    F: LinearClass,
    *,
    delta: Numbers = 0.05,
    mask: Numbers | None = None,
    optimizer: Optimizer | None = None,
    steps: int = 200,
) -> CertifiedModel:
    """Descends on the smooth certificate of the error rate, over β and F's positive constants.

    It starts from hinge fits in several multiples of F, and returns the model with the smallest
    rounded certificate. Constants of 0 or less, such as known signs, stay as they are.

    Args:
        X: (n, p). The features must not have been fitted to these rows.
        y: n labels, −1 or +1.
        F: A convex class that its ellipsoids bound. Its constants only set the start.
        delta: The probability that the bound fails.
        mask: Which rows count.
        optimizer: Any optax optimizer. By default Adam, at a rate that falls from 0.2.
        steps: The length of each descent.

    Examples:
        >>> X, y = np.array([[0.1], [-0.1]] * 500), np.array([1, -1] * 500)
        >>> model = jb.minimize_bound(X, y, jb.ball(1.0))
        >>> print(model.beta.round(), f"{model.certificate.risk:.2f}")
        [10.] 0.20
    """
    paired_features(X=X, F=F)
    X, y, mask = SIGNS.sample(X, y, mask)
    F, delta = checked_class(F, X.shape[1]), inputs.failure_probability(delta)
    if count_weights(F, X.shape[1]) == 0:
        raise ValueError("F has no norm or quadratic term to bound it. Add `& jb.ball(radius)`.")
    settings = checked_optimizer(optimizer), checks.static_count("steps", steps)
    sample, F = refusing_derivative((_Task(X, y, delta, mask), F), _A_SEARCH)
    beta, constants, values = _search(*same_floats((sample, unnamed(F))), *settings)
    if not checks.is_traced(beta) and np.isnan(beta).any():
        raise ValueError("F holds no model that could be found. Loosen its constants of 0 or less.")
    # The search has rounded its input. The certificate sees every digit.
    tuned = LinearClass(tuple(map(_with_tuned, F.terms, constants)), F._feature_names)
    return CertifiedModel(beta, tuned, sample.certify(beta, tuned), values)


def _with_tuned(term: Constraint, constant: Any) -> Constraint:
    if not checks.is_traced(constant):
        constant = np.where(np.asarray(term.constant) > 0, constant, term.constant)
    return term.with_constant(constant)


@functools.partial(compiled, static_argnums=(2, 3), size=lambda *_: math.inf)
def _search(
    sample: _Task, F: LinearClass, optimizer: Optimizer | None, steps: int
) -> tuple[Array, list[Array], Array]:
    """The best model, its class's constants, and the values along the lowest descent."""
    X, y, _, mask = sample

    def from_start(start: LinearClass) -> tuple[_Candidate, Array]:
        def one_round(last: _Round, _: None) -> tuple[_Round, Any]:
            beta = fit(X, y, last.F, loss="hinge", mask=last.rows).beta
            found, values = _descend_from(beta, sample, F, optimizer, steps)
            # The next fit meets every constraint exactly. Without the rows that the descent gave
            # up on, its hinge loss is the ramp.
            right = counted & (y * dot(X, found.beta) > 0)
            both = jax.tree.map(lambda *x: jnp.stack(x), found, found._replace(beta=beta))
            return _Round(found.holder(F), jnp.where(right.any(), right, counted)), (both, values)

        counted = jnp.ones(len(X), bool) if mask is None else mask
        return lax.scan(one_round, _Round(start, counted), length=2)[1]

    def rounded_risk(candidate: _Candidate) -> Array:
        return sample.certify(candidate.beta, candidate.holder(F), candidate.gamma).risk

    found, values = lax.map(from_start, _start_classes(sample, F))
    candidates = _nudged(jax.tree.map(lambda leaf: leaf.reshape(-1, leaf.shape[-1]), found))
    risks, values = lax.map(rounded_risk, candidates), values.reshape(-1, steps + 1)
    best = _at(candidates, _lowest(risks))
    constants = [term.constant for term in best.holder(F).terms]
    result = best.beta, constants, values[_lowest(values.min(1))]
    return safe.nan_unless(~jnp.isnan(risks).all(), result)


def _start_classes(sample: _Task, F: LinearClass) -> LinearClass:
    """A batch: F, and multiples both of F and of a class whose terms all bind."""
    (X, n), (y, _) = (safe.counted_rows(part, sample.mask) for part in (sample.X, sample.y))
    guess = dot(y, X)
    guess = safe.divide(guess, safe.norm(dot(X, guess)) / jnp.sqrt(n))
    shapes = jax.tree.map(lambda *x: jnp.stack(x), F, F.around(guess))
    needed = jax.vmap(lambda G: least_multiple((t for t in G.terms if t.has_weight), guess))(shapes)
    logs = jnp.log(needed[:, None] * jnp.asarray(_START_SIZES, X.dtype)).ravel()
    logs = jnp.append(jnp.where(jnp.isfinite(logs), logs, 0), 0)
    which = np.append(np.repeat([0, 1], len(_START_SIZES)), 0)
    return jax.vmap(lambda G, log: lengthened(G, jnp.full(len(F.terms), log)))(
        _at(shapes, which), logs
    )


@functools.partial(wide, static_argnums=(0, 1))
def _unit_moves(dtype: np.dtype, p: int, F: LinearClass) -> Array:
    """A whitening that gives half of the weight to F's last term."""
    E = outer_ellipsoids(widened(F), p)
    gamma = jnp.append(jnp.full(E.count - 1, 1 / (E.count - 1)), 1) / 2
    return (whitening(E, gamma).basis / math.sqrt(2)).astype(dtype)


def _descend_from(
    start: Array, sample: _Task, F: LinearClass, optimizer: Optimizer | None, steps: int
) -> tuple[_Candidate, Array]:
    """The lowest point of one descent, which may be slightly outside the fixed half-spaces."""
    (X, n), (y, _) = (safe.counted_rows(part, sample.mask) for part in (sample.X, sample.y))
    p, loss, used = len(start), Ramp(jnp.ones_like(n)), tuple(t.has_weight for t in F.terms)
    # In these coordinates a move of length 1 changes the predictions, or a constraint, by about 1.
    basis = _unit_moves(X.dtype, p, F.around(start) & energy(X, n))

    def excess(move: Array) -> Array:
        """Over the half-spaces and cones whose constants may not move."""
        beta, linear = start + dot(basis, move), [t for t in F.terms if not t.has_weight]
        parts = [jnp.where(t.constant <= 0, t.left_side(beta) - t.constant, 0) for t in linear]
        return jnp.concatenate([jnp.zeros(0, X.dtype), *parts])

    slopes = safe.norm(jax.jacfwd(excess)(jnp.zeros_like(start)), axis=1)

    def candidate(point: _Candidate) -> _Candidate:
        beta = start + dot(basis, point.beta / p**0.5)
        return _Candidate(beta, jax.nn.softplus(point.slack), jax.nn.softmax(point.gamma))

    def smooth_risk(point: _Candidate) -> Array:
        here = candidate(point)
        empirical = jnp.sum(loss.of_rows(dot(X, here.beta), y), where=sample.mask) / n
        grown, factor, cost = on_grid(here.holder(F), used, loss.margin, smooth=True)
        complexity = factor * trace_bound(X, grown, here.gamma, mask=sample.mask)
        log_inv_delta = cost - jnp.log(sample.delta)
        risk = rademacher_parts(empirical, complexity, None, n, loss, log_inv_delta).risk
        return risk + safe.divide(jax.nn.relu(excess(point.beta / p**0.5)), slopes).sum()

    origin = _Candidate(
        jnp.zeros_like(start),
        jnp.zeros(len(F.terms), X.dtype),
        jnp.zeros(count_weights(F, p), X.dtype),
    )
    path, values = descend(smooth_risk, origin, optimizer, steps)
    return candidate(_at(path, _lowest(values))), values


def _nudged(batch: _Candidate) -> _Candidate:
    nudges = jnp.tile(_NUDGES.astype(batch.beta.dtype), len(batch.beta))
    batch = jax.tree.map(lambda leaf: leaf.repeat(len(_NUDGES), axis=0), batch)
    return batch._replace(beta=batch.beta * nudges[:, None])


def _at(batch: Tree, index: Any) -> Tree:
    return jax.tree.map(lambda leaf: leaf[index], batch)


def _lowest(values: Array) -> Array:
    return jnp.where(jnp.isnan(values), jnp.inf, values).argmin()
