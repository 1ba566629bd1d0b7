"""A class as K constraints βᵀA_kβ ≤ 1, kept in factored form: the ellipsoids that γ weighs."""

import dataclasses
import math
from dataclasses import dataclass, field

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.tree_util import register_dataclass

from jaxbounds._classes.constraints import Cones, Constraint, Halfspaces, Norm, Products, Quadratic
from jaxbounds._classes.linear_class import LinearClass
from jaxbounds._numerics import safe
from jaxbounds._numerics.precision import dot, gram
from jaxbounds._numerics.trees import STATIC

# Each block below holds one or more ellipsoids and has the same methods:
#   forms(B)         βᵀA_kβ for each row β of B, (rows, count)
#   in_basis(T)      the block in z, where β = Tz, with radius 1; a scalar T is that multiple of I
#   magnitude(s)     the size of the terms that are summed in a form, for |β_j| about s_j
# `in_basis` gives a Form or Rows, which also have:
#   combine(w)       Σ w_k A_k
#   traces(W)        tr(A_k W)


def _times(rows: Array, basis: Array) -> Array:
    return rows * basis if basis.ndim == 0 else dot(rows, basis)


@register_dataclass
@dataclass(frozen=True, eq=False)
class Form:
    """βᵀAβ ≤ radius²."""

    radius: Array
    matrix: Array
    semidefinite: bool = field(default=True, metadata=STATIC)

    def forms(self, B: Array) -> Array:
        scaled = B / self.radius
        return (dot(scaled, self.matrix) * scaled).sum(1, keepdims=True)

    def in_basis(self, basis: Array, p: int) -> "Form":
        basis = basis / self.radius[0]
        matrix = _times(_times(self.matrix, basis).T, basis)
        return Form(jnp.ones_like(self.radius), (matrix + matrix.T) / 2, self.semidefinite)

    def magnitude(self, s: Array) -> Array:
        unit = s / s.max()
        return jnp.sqrt(safe.norm(self.matrix * unit * unit[:, None]))[None] * s.max()

    def combine(self, weights: Array) -> Array:
        return weights[0] * self.matrix

    def traces(self, W: Array) -> Array:
        return (self.matrix * W).sum()[None]


@register_dataclass
@dataclass(frozen=True, eq=False)
class Factor:
    """‖Mβ‖₂ ≤ radius. No matrix means a ball."""

    radius: Array
    matrix: Array | None
    semidefinite = True

    def forms(self, B: Array) -> Array:
        image = B if self.matrix is None else dot(B, self.matrix.T)
        return jnp.square(image / self.radius).sum(1, keepdims=True)

    def in_basis(self, basis: Array, p: int) -> Form:
        basis = basis / self.radius[0]
        if self.matrix is not None:
            matrix = gram(_times(self.matrix, basis))
        else:
            matrix = basis**2 * jnp.eye(p, dtype=basis.dtype) if basis.ndim == 0 else gram(basis)
        return Form(jnp.ones_like(self.radius), matrix)

    def magnitude(self, s: Array) -> Array:
        return safe.norm(s if self.matrix is None else safe.norm(self.matrix, axis=0) * s)[None]


@register_dataclass
@dataclass(frozen=True, eq=False)
class Rows:
    """(left_iᵀβ)(right_iᵀβ) ≤ radius_i² for each row i. No `right` means `left` again."""

    radius: Array
    left: Array
    right: Array | None = None

    @property
    def semidefinite(self) -> bool:
        return self.right is None

    @property
    def other(self) -> Array:
        return self.left if self.right is None else self.right

    def forms(self, B: Array) -> Array:
        return (dot(B, self.left.T) / self.radius) * (dot(B, self.other.T) / self.radius)

    def in_basis(self, basis: Array, p: int) -> "Rows":
        left, right = (
            None if rows is None else _times(rows, basis) / self.radius[:, None]
            for rows in (self.left, self.right)
        )
        assert left is not None
        return Rows(jnp.ones_like(self.radius), left, right)

    def magnitude(self, s: Array) -> Array:
        left = safe.norm(self.left * s, axis=1)
        if self.right is None:
            return left
        return jnp.sqrt(left) * jnp.sqrt(safe.norm(self.right * s, axis=1))

    def combine(self, weights: Array) -> Array:
        matrix = gram(self.left * weights[:, None], self.other)
        return (matrix + matrix.T) / 2

    def traces(self, W: Array) -> Array:
        return (dot(self.left, W) * self.other).sum(1)


Block = Form | Factor | Rows


@register_dataclass
@dataclass(frozen=True, eq=False)
class Ellipsoids:
    """K ellipsoids in p dimensions. Methods return one entry for each, in the order of γ."""

    blocks: tuple[Block, ...]
    p: int = field(metadata=STATIC)

    @property
    def counts(self) -> list[int]:
        return [block.radius.shape[-1] for block in self.blocks]

    @property
    def count(self) -> int:
        return sum(self.counts)

    @property
    def radii(self) -> Array:
        return jnp.concatenate([block.radius for block in self.blocks])

    @property
    def semidefinite(self) -> np.ndarray:
        return np.repeat([block.semidefinite for block in self.blocks], self.counts)

    @property
    def is_ball(self) -> np.ndarray:
        return np.repeat([is_ball(block) for block in self.blocks], self.counts)

    @property
    def is_factored(self) -> np.ndarray:
        """Where A_k = MᵀM for a known M. Rounding then moves M, which harms far less."""
        flags = [block.semidefinite and not isinstance(block, Form) for block in self.blocks]
        return np.repeat(flags, self.counts)

    def paired(self, values: Array) -> list[tuple[Block, Array]]:
        """Each block with its part of a vector of K values."""
        return list(zip(self.blocks, jnp.split(values, np.cumsum(self.counts)[:-1]), strict=True))

    def with_radii(self, radii: Array) -> "Ellipsoids":
        blocks = (dataclasses.replace(block, radius=part) for block, part in self.paired(radii))
        return Ellipsoids(tuple(blocks), self.p)

    def raised_to(self, used: Array) -> "Ellipsoids":
        """With the radii that a solver raised. Those no longer depend on the class."""
        return self.with_radii(jnp.where(used > self.radii, used, self.radii))

    def forms(self, B: Array) -> Array:
        """βᵀA_kβ for each row β of B, (rows, K)."""
        return jnp.concatenate([block.forms(B) for block in self.blocks], axis=1)

    def magnitude(self, s: Array) -> Array:
        return jnp.concatenate([block.magnitude(s) for block in self.blocks])

    def in_basis(self, basis: Array) -> "Ellipsoids":
        return Ellipsoids(tuple(block.in_basis(basis, self.p) for block in self.blocks), self.p)

    def combine(self, gamma: Array) -> Array:
        """A_γ. Call it on the result of `in_basis`."""
        first, *others = (_explicit(block).combine(part) for block, part in self.paired(gamma))
        return sum(others, first)

    def traces(self, W: Array) -> Array:
        """tr(A_k W). Call it on the result of `in_basis`."""
        return jnp.concatenate([_explicit(block).traces(W) for block in self.blocks])


def _explicit(block: Block) -> Form | Rows:
    assert not isinstance(block, Factor)
    return block


def is_ball(block: Block) -> bool:
    return isinstance(block, Factor) and block.matrix is None


def has_weight(term: Constraint) -> bool:
    """Whether γ weighs the term. The trace bound leaves the others out."""
    return not isinstance(term, Halfspaces | Cones)


def count_weights(F: LinearClass, p: int) -> int:
    """K, the length of γ."""

    def count(term: Constraint) -> int:
        if isinstance(term, Norm) and term.q == math.inf:
            return p if term.matrix is None else len(term.matrix)
        return len(term.left) if isinstance(term, Products) else 1

    return sum(count(term) for term in F.terms if has_weight(term))


def is_ellipsoidal(F: LinearClass) -> bool:
    """Whether F is exactly the intersection of its ellipsoids."""
    return all(
        term.q in (2, math.inf) if isinstance(term, Norm) else has_weight(term) for term in F.terms
    )


def outer_ellipsoids(F: LinearClass, p: int) -> Ellipsoids:
    """Ellipsoids whose intersection contains F."""
    return Ellipsoids(tuple(_block(term, p, outer=True) for term in F.terms if has_weight(term)), p)


def inner_ellipsoids(F: LinearClass, p: int) -> Ellipsoids:
    """Ellipsoids whose intersection lies inside F, if `has_inner_ellipsoids(F)`."""
    blocks: list[Block] = []
    for term in F.terms:
        if isinstance(term, Halfspaces):
            off = jnp.broadcast_to(term.constant == jnp.inf, len(term.matrix))
            rows = jnp.where(off[:, None], 0, term.matrix)
            blocks.append(Rows(jnp.where(off, 1, jnp.maximum(term.constant, 0)), rows))
        elif isinstance(term, Cones):
            # The norm and the slope each get half of the constant.
            half = jnp.broadcast_to(jnp.maximum(term.constant, 0) / 2, len(term.slopes))
            M = term.matrix * jnp.eye(p, dtype=half.dtype) if term.matrix.ndim == 0 else term.matrix
            blocks += [Factor(half.min()[None], M), Rows(half, term.slopes)]
        else:
            blocks.append(_block(term, p, outer=False))
    return Ellipsoids(tuple(blocks), p)


def has_inner_ellipsoids(F: LinearClass) -> Array:
    """False if a constraint leaves out 0, or is indefinite and has 0 on its boundary."""
    holds = [term.constant >= 0 if term.is_convex else term.constant > 0 for term in F.terms]
    return jnp.stack([flags.all() for flags in holds]).all()


def _block(term: Constraint, p: int, outer: bool) -> Block:
    if isinstance(term, Norm):
        rows = p if term.matrix is None else len(term.matrix)
        if term.q == math.inf:
            matrix = jnp.eye(p, dtype=term.constant.dtype) if term.matrix is None else term.matrix
            return Rows(jnp.broadcast_to(term.radius, rows), matrix)
        stretch = (max if outer else min)(1.0, rows ** (1 / 2 - 1 / term.q))
        return Factor(term.radius[None] * stretch, _evened(term))
    if isinstance(term, Quadratic) and term.semidefinite:
        return Form(safe.sqrt(term.constant)[None], term.matrix)
    # An indefinite constraint with c ≤ 0 cannot be divided by c. It becomes 0 ≤ 1.
    kept = ~(term.constant <= 0)
    radius = jnp.sqrt(jnp.where(kept, term.constant, 1))
    if isinstance(term, Quadratic):
        return Form(radius[None], term.matrix * kept, semidefinite=False)
    assert isinstance(term, Products)
    return Rows(jnp.broadcast_to(radius, len(term.left)), term.left * kept[..., None], term.right)


def _evened(term: Norm) -> Array | None:
    """The term's matrix. An equality's rows get one size, lest a small one pass for rounding."""
    if term.matrix is None:
        return None
    sizes = safe.usable_unit(lax.stop_gradient(jnp.abs(term.matrix).max(1, keepdims=True)))
    return term.matrix / jnp.where(term.constant == 0, sizes, 1)
