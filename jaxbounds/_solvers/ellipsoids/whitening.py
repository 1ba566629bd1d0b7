"""A basis in which two quadratic forms are diagonal and of order 1."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxbounds._classes.ellipsoids import outer_ellipsoids
from jaxbounds._classes.linear_class import LinearClass
from jaxbounds._numerics import linalg, safe
from jaxbounds._numerics.precision import diagonal, dot, eps, gram
from jaxbounds._solvers.conic.newton import inverse_root
from jaxbounds._verified.inequalities import evened
from jaxbounds._verified.pencil import Quadric

_MOST_PASSES = 32
# A Cholesky factor that magnifies squares by more is only a first pass.
_WELL_CONDITIONED = 1e4
# A smaller radius, as a share of its form's terms for each (p + 50)^1.5, is not resolved.
_RESOLVED = 1e-14
# The extent of a class of which no constant gives one.
_TINY = 1e-60
# A definite sum is sought among log-odds up to this, by so many halvings.
_FARTHEST, _HALVINGS = 80.0, 16


class Basis(NamedTuple):
    """In T, the forms over the squares of `radii` sum to I at `weights`.

    Radii that float64 does not resolve, such as 0, are raised.
    """

    T: Array
    radii: Array
    weights: Array


def quadrics_of(F: LinearClass, p: int) -> list[Quadric]:
    quadrics = []
    for block in outer_ellipsoids(F, p).blocks:
        factors = block.factors
        for k, radius in enumerate(block.radius):
            if factors is None:
                left, right = None, block.matrix  # pyright: ignore[reportAttributeAccessIssue]
            elif not factors:
                left = right = None
            else:
                rows = [M if len(block.radius) == 1 else M[k, None] for M in factors]
                rows, radii = zip(*(evened(M, radius) for M in rows), strict=True)
                left, right, radius = rows[0], rows[-1], radii[0]
            quadrics.append(Quadric(left, right, radius))
    return quadrics


def is_raised(used: Array, radius: Array) -> Array:
    """Whether the solver used a larger radius, and not only one that was rounded otherwise."""
    return used > 1.000001 * radius


def diagonalizing(quadrics: Sequence[Quadric], p: int, are_squares: bool) -> Basis:
    """By repeated Cholesky factorizations, each of the rows that the last whitened, and `eigh`."""

    def forms(T: Array, radii: Array) -> Array:
        images = [quadric.images(T) for quadric in quadrics]
        G = jnp.stack(
            [gram(left) if left is right else gram(left, right) for left, right in images]
        )
        return (G + G.mT) / (2 * radii[:, None, None] ** 2)

    def floors(T: Array) -> Array:
        extents = jnp.linalg.norm(T, axis=1)
        return jnp.stack([_least_radius(quadric, extents) for quadric in quadrics])

    def one_pass(state: tuple[Array, ...]) -> tuple[Array, ...]:
        count, _, T, radii, _ = state
        G = forms(T, radii)
        A = weights[0] * G[0] + weights[-1] * G[-1]
        # The rounding of Cholesky's method grows with p.
        root = inverse_root(A + p * eps(A) * jnp.diag(diagonal(A)))
        T, least = dot(T, root), floors(dot(T, root))
        is_white = ~((diagonal(root) ** 2 * diagonal(A)).max() > _WELL_CONDITIONED)
        # Equal weights stay definite as a radius falls. That of an equality need not fall.
        may_fall = (given > 0) & (weights[0] == weights[-1])
        wanted = jnp.maximum(jnp.where(may_fall, given, radii), least)
        falls = radii > jnp.where(wanted == given, 1, 2) * wanted
        is_done = is_white & ~((wanted > 2 * radii) | falls).any()
        # The sum fixes one form by the other: by the lighter, or else by the better resolved.
        first = jnp.where(weights[0] == weights[-1], (radii / least).argmax(), weights.argmin())
        radii = jnp.where(is_done, radii, wanted)
        return count + 1, is_done, T, radii, gram(root, dot(G[first], root))

    # The start has the size of the looser form, since the other may be singular and oblique.
    given = jnp.stack([quadric.radius for quadric in quadrics])
    curvatures = jnp.stack([safe.divide(_diagonal(q, p), q.radius**2) for q in quadrics])
    curvature = jnp.where((curvatures > 0).all(0), curvatures.min(0), curvatures.max(0))
    curvature = jnp.where(curvature > 0, curvature, jnp.max(curvature))
    T = jnp.diag(jnp.where(curvature > 0, lax.rsqrt(curvature), _TINY))
    radii = jnp.maximum(given, floors(T))
    weights = jnp.ones(len(quadrics))
    if not are_squares and len(quadrics) == 2:
        weights = _definite_weights(forms(T, radii))
    first = jnp.int32(0), jnp.asarray(False), T, radii, T
    *_, T, radii, form = lax.while_loop(
        lambda state: ~state[1] & (state[0] < _MOST_PASSES), one_pass, first
    )
    return Basis(T if len(quadrics) == 1 else dot(T, linalg.eigh(form)[1]), radii, weights)


def _diagonal(quadric: Quadric, p: int) -> Array:
    left, right, _ = quadric
    if right is None:
        return jnp.ones(p)
    return jnp.abs(diagonal(right)) if left is None else jnp.abs(left * right).sum(0)


def resolution(quadric: Quadric, p: int) -> float:
    """The least radius that is resolved, as a share of the root of the form's terms."""
    share = _RESOLVED * (p + 50) ** 1.5
    # Rounding moves a factor, which harms its square far less than it would a given matrix.
    return share if quadric.left is quadric.right else share**0.5


def _least_radius(quadric: Quadric, extents: Array) -> Array:
    left, right = jax.tree.map(jnp.abs, quadric).images(extents)
    least = resolution(quadric, len(extents)) * jnp.sqrt(dot(left, right))
    # A form of zeros holds at any radius, and at a tiny one its allowance would count.
    is_void = quadric.right is not None and ~(quadric.right != 0).any()
    return jnp.where(is_void, 1, least + _TINY**2)


def _definite_weights(G: Array) -> Array:
    """Equal ones if those are safe, and otherwise those with the largest least eigenvalue."""

    def halve(step: Array, odds: Array) -> Array:
        weights = jax.nn.sigmoid(jnp.stack([odds, -odds]))
        least = linalg.eigh(weights[0] * G[0] + weights[1] * G[1])[1][:, 0]
        return odds + jnp.sign(dot(least, dot(G[0] - G[1], least))) * _FARTHEST / 2 ** (step + 1)

    is_safe = safe.all_finite(lax.map(inverse_root, G + G.sum(0)))
    odds = lax.fori_loop(0, jnp.where(is_safe, 0, _HALVINGS), halve, jnp.zeros(()))
    return 2 * jax.nn.sigmoid(jnp.stack([odds, -odds]))
