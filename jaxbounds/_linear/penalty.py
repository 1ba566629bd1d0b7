"""The trace bound as a regularizer."""

import jax
import jax.numpy as jnp
from jax import Array

from jaxbounds._classes.linear_class import LinearClass, unnamed
from jaxbounds._classes.term import Constraint
from jaxbounds._complexity.trace import checked_with_gamma, trace_bound
from jaxbounds._linear.membership import least_multiple
from jaxbounds._numerics import safe
from jaxbounds._numerics.checks import Numbers
from jaxbounds._numerics.compilation import compiled
from jaxbounds._numerics.pairing import paired_features
from jaxbounds._numerics.precision import same_floats
from jaxbounds._risk import inputs
from jaxbounds._risk.rademacher import times


def complexity_penalty(
    beta: Numbers,
    X: Numbers,
    F: LinearClass,
    *,
    gamma: Numbers | None = None,
    n: Numbers | None = None,
    mask: Numbers | None = None,
) -> Array:
    """The trace bound of the least multiple of F that holds β: a term to add to a loss.

    For a ball it is ‖β‖₂·‖X‖_F/n. Gradients reach β, the features X and the knowledge in F.
    Only the ratios of F's positive constants matter. No multiple mends a constant of 0 or less, as
    in a poset, so each term adds its mean excess over those. It is not a certificate.

    It covers one linear layer, and on noisy labels it does worse than weight decay. For accuracy,
    take `ridge` on frozen features, and `networks.graph_penalty` otherwise.

    Args:
        beta: (p,), or (p, outputs), where an ellipsoid reads Σ_j β_jᵀAβ_j ≤ c.
        X: (rows, p), such as a batch of a network's last hidden layer.
        F: The class.
        gamma: The trace bound's weights, to skip the search for the best. Carry them in the
            training state, and refresh them now and then with `optimal_gamma`.
        n: The size of the whole sample, if X is a batch of it. The penalty then estimates the
            whole sample's, so its weight does not depend on the batch size.
        mask: Which rows count.

    Examples:
        >>> print(f"{jb.complexity_penalty([0.0, 2.0], [[3.0, 4.0]], jb.ball(1.0)):.2f}")
        10.00
    """
    paired_features(X=X, beta=beta, F=F)
    X, F, weights, mask = checked_with_gamma(X, F, gamma, mask)
    beta = inputs.coefficients("beta", beta, X.shape[1], (1, 2))
    size = None if n is None else inputs.sample_size(n)
    return _penalty(*same_floats((beta, X, unnamed(F), weights, size, mask)))


def _fixed_excess(term: Constraint, beta: Array) -> Array:
    """Over the constants of 0 or less, as a length."""
    fixed = term.constant <= 0
    excess = jax.nn.relu(jnp.where(fixed, term.excess(beta), 0))
    return (safe.sqrt(excess) if term.squared else excess).mean()


@compiled
def _penalty(
    beta: Array, X: Array, F: LinearClass, gamma: Array | None, n: Array | None, mask: Array | None
) -> Array:
    bound = trace_bound(X, F, gamma, mask=mask)
    factor = least_multiple(F.terms, beta)
    if n is not None:
        factor *= jnp.sqrt(safe.counted_rows(X, mask)[1] / n)
    penalty = times(factor, bound) + sum(_fixed_excess(term, beta) for term in F.terms)
    return safe.nan_unless(safe.all_finite(beta, n) & ~jnp.isnan(bound), penalty)
