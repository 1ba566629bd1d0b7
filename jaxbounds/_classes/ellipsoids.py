"""A class as K constraints βᵀA_kβ ≤ 1, kept in factored form: the ellipsoids that γ weighs."""

import dataclasses
from dataclasses import dataclass, field
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import register_dataclass

from jaxbounds._classes.linear_class import LinearClass
from jaxbounds._numerics.trees import STATIC


@register_dataclass
@dataclass(frozen=True, eq=False)
class Ellipsoids:
    """K ellipsoids in p dimensions. Methods return one entry for each, in the order of γ.

    `combine`, `stacked`, `traces` and `frobenius` are for a result of `in_basis`.
    `guess` is a γ at which the search for the best one may start.
    """

    blocks: tuple[Any, ...]
    p: int = field(metadata=STATIC)
    guess: Array | None = None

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
        return np.repeat([block.is_ball for block in self.blocks], self.counts)

    @property
    def is_factored(self) -> np.ndarray:
        """Where A_k = MᵀM for a known M. Rounding then moves M, which harms far less."""
        flags = [block.semidefinite and block.factors is not None for block in self.blocks]
        return np.repeat(flags, self.counts)

    @property
    def is_given(self) -> np.ndarray:
        """Where only the matrix A_k is known."""
        return np.repeat([block.factors is None for block in self.blocks], self.counts)

    @property
    def rows(self) -> int:
        """How many rows all factors have."""
        return sum(len(rows) for block in self.blocks for rows in block.factors or ())

    def stacked_rows(self) -> Array:
        """The rows of all factors, as one matrix."""
        rows = (rows for block in self.blocks for rows in block.factors or ())
        return jnp.concatenate([jnp.zeros((0, self.p)), *rows])

    def for_each_row(self, values: Array) -> Array:
        """The value of the ellipsoid to which each of `stacked_rows` belongs."""
        parts = [
            jnp.broadcast_to(part, len(rows))
            for block, part in self.paired(values)
            for rows in block.factors or ()
        ]
        return jnp.concatenate([values[:0], *parts])

    def unscaled(self) -> "Ellipsoids":
        return self.with_radii(jnp.ones_like(self.radii))

    @property
    def factors(self) -> list[Array] | None:
        """The rows of all factors, or None if a matrix was given without one."""
        if any(block.factors is None for block in self.blocks):
            return None
        return [rows for block in self.blocks for rows in block.factors or ()]

    def paired(self, values: Array) -> list[tuple[Any, Array]]:
        """Each block with its part of a vector of K values."""
        return list(zip(self.blocks, jnp.split(values, np.cumsum(self.counts)[:-1]), strict=True))

    def with_radii(self, radii: Array) -> "Ellipsoids":
        blocks = (dataclasses.replace(block, radius=part) for block, part in self.paired(radii))
        return Ellipsoids(tuple(blocks), self.p)

    def forms(self, B: Array) -> Array:
        """βᵀA_kβ for each row β of B, (rows, K)."""
        return jnp.concatenate([block.forms(B) for block in self.blocks], axis=1)

    def in_basis(self, basis: Array) -> "Ellipsoids":
        blocks = tuple(block.in_basis(basis, self.p) for block in self.blocks)
        return Ellipsoids(blocks, self.p if basis.ndim == 0 else basis.shape[1])

    def combine(self, gamma: Array) -> Array:
        """A_γ."""
        first, *others = (block.combine(part) for block, part in self.paired(gamma))
        return sum(others, jnp.asarray(first))

    def stacked(self) -> Array:
        return jnp.concatenate([block.stacked() for block in self.blocks])

    def diagonals(self) -> Array:
        return jnp.concatenate([block.diagonals(self.p) for block in self.blocks])

    def traces(self, W: Array) -> Array:
        """tr(A_k W)."""
        return jnp.concatenate([block.traces(W) for block in self.blocks])

    def frobenius(self, W: Array) -> Array:
        """‖V A_k Vᵀ‖_F² from W = VᵀV."""
        return jnp.concatenate([block.frobenius(W) for block in self.blocks])


def count_weights(F: LinearClass, p: int) -> int:
    """K, the length of γ."""
    return sum(term.count_weights(p) for term in F.terms)


def is_ellipsoidal(F: LinearClass) -> bool:
    """Whether F is exactly the intersection of its ellipsoids."""
    return all(term.is_ellipsoidal for term in F.terms)


def outer_ellipsoids(F: LinearClass, p: int) -> Ellipsoids:
    """Ellipsoids whose intersection contains F."""
    return Ellipsoids(tuple(block for term in F.terms for block in term.outer(p)), p)


def inner_ellipsoids(F: LinearClass, p: int) -> Ellipsoids:
    """Ellipsoids whose intersection lies inside F, if `has_inner_ellipsoids(F)`."""
    return Ellipsoids(tuple(block for term in F.terms for block in term.inner(p)), p)


def has_inner_ellipsoids(F: LinearClass) -> Array:
    """False if a constraint leaves out 0, or is indefinite and has 0 on its boundary."""
    holds = [term.constant >= 0 if term.is_convex else term.constant > 0 for term in F.terms]
    return jnp.stack([flags.all() for flags in holds]).all()
