"""From an iterate to a point of the class."""

import functools
from dataclasses import dataclass

import jax.numpy as jnp
from jax import Array, lax

from jaxbounds._classes.constraints import Constraint, Products, Quadratic
from jaxbounds._classes.linear_class import LinearClass
from jaxbounds._numerics import linalg, safe
from jaxbounds._numerics.precision import dot, eps
from jaxbounds._solvers.conic.block import joined
from jaxbounds._solvers.conic.centre import Centre, constants, toward
from jaxbounds._solvers.conic.program import Program

# Roundings by which an inequality must hold, and by which an equality may fail.
_MARGIN, _ALLOWANCE = 2, 8


@dataclass(frozen=True)
class Interior:
    """A point deep inside the class, and the equalities that hold all over the class.

    Those are `rows @ x = image`, where `inverse` is the pseudo-inverse of `rows`.
    """

    program: Program
    centre: Centre
    rows: Array
    image: Array
    inverse: Array

    def project(self, x: Array) -> Array:
        x = x - dot(self.inverse, dot(self.rows, x) - self.image)
        dust = (self.rows != 0).any(0) & (jnp.abs(x) < eps(x) * self.program.shortest / 16)
        return jnp.where(dust, 0, x)

    @functools.cached_property
    def anchor(self) -> Array:
        return self.project(self.project(self.centre.x))

    def repair(self, x: Array) -> tuple[Array, Array]:
        """The last point of the convex terms on the way from the anchor to x, if there is one."""
        x = self.project(x)
        start, end = self._padded_excess(self.anchor), self._padded_excess(x)
        # Each constraint is convex, so it lies below its chord. Equalities have no say.
        binds = (end > 0) & (start < -self._allowance(self.anchor))
        x += jnp.where(binds, end / (end - start), 0).max() * (self.anchor - x)
        return x, self.holds(x)

    def holds(self, x: Array) -> Array:
        """Whether x meets the convex terms, up to rounding."""
        excess = joined([block.excess(x) for block in self.program.blocks])
        return (excess <= self._allowance(x)).all() & ~self.program.contradictory

    def _rounding(self, size: Array) -> Array:
        return joined([block.rounding(size) for block in self.program.blocks])

    def _padded_excess(self, x: Array) -> Array:
        excess = joined([block.sure_excess(x) for block in self.program.blocks])
        return excess + _MARGIN * self._rounding(jnp.abs(x))

    def _allowance(self, x: Array) -> Array:
        least = eps(x) * self.program.shortest / 4
        return _ALLOWANCE * self._rounding(jnp.abs(x) + self.centre.size) + least


def interior_of(program: Program, centre: Centre) -> Interior:
    """Finds the equalities, stated or implied: their room vanishes with the loosening."""
    # T has made the Hessian I, so the force is the step.
    x = centre.x + dot(centre.T, toward(centre, program.blocks).force(0 * centre.x, 1))
    loosened = (constants(program.blocks) < constants(centre.blocks)).any()
    faces = [
        true.face(loosened & (2 * true.excess(x) > loose.excess(centre.x)), x)
        for true, loose in zip(program.blocks, centre.blocks, strict=True)
    ]
    fixed, image = (jnp.concatenate(parts) for parts in zip(*faces, strict=True))
    rows = jnp.where(fixed[:, None], jnp.concatenate([b.matrix for b in program.blocks]), 0)
    # Unlike `cond`, a loop of at most one pass stays skipped under `vmap`. Without a pass, the
    # rows are all zero and so is their inverse.
    _, inverse = lax.while_loop(
        lambda carry: carry[0],
        lambda carry: (~carry[0], _pseudo_inverse(carry[1].T)),
        (fixed.any(), rows.T),
    )
    interior = Interior(program, centre, rows, jnp.where(fixed, image, 0), inverse)
    _ = interior.anchor  # Computed here, outside the callers' loops.
    return interior


def _pseudo_inverse(rows: Array) -> Array:
    scale = safe.divide(1.0, jnp.abs(rows).max(0))
    Q, R = linalg.qr(rows * scale)
    # The eigenvalues of this matrix are ± the singular values of R, and as accurate.
    k, n = R.shape
    half = jnp.pad(R, ((0, n), (k, 0)))
    values, vectors = linalg.eigh(half + half.T)
    inverse = jnp.where(jnp.abs(values) > 8 * eps(rows) * values[-1], 1 / values, 0)
    return dot(dot(scale[:, None] * vectors[k:] * inverse, vectors[:k].T), Q.T)


def holds_origin(F: LinearClass) -> Array:
    return jnp.stack([(term.constant >= 0).all() for term in F.terms]).all()


def within_nonconvex(F: LinearClass, start: Array, end: Array) -> tuple[Array, Array]:
    """A point between `start` and `end`, near `end`, that meets the terms that are not convex."""
    terms = [term for term in F.terms if not term.is_convex]

    def holds(beta: Array) -> Array:
        met = [(t.left_side(beta) + _rounding(t, beta) <= t.constant).all() for t in terms]
        return jnp.stack(met).all()

    def bisect(k: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        good, bad = carry
        middle = jnp.where(k == 0, bad, (good + bad) / 2)
        met = holds(start + middle * (end - start))
        return jnp.where(met, middle, good), jnp.where(met, bad, middle)

    share, _ = lax.fori_loop(0, 24, bisect, (jnp.zeros((), end.dtype), jnp.ones((), end.dtype)))
    beta = start + share * (end - start)
    return beta, (share > 0) | holds(start)


def _rounding(term: Constraint, beta: Array) -> Array:
    size = jnp.abs(beta)
    if isinstance(term, Quadratic):
        return _MARGIN * eps(beta) * dot(size, dot(jnp.abs(term.matrix), size))
    assert isinstance(term, Products)
    left, right = dot(jnp.abs(term.left), size), dot(jnp.abs(term.right), size)
    return _MARGIN * eps(beta) * left * right
