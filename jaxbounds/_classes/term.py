"""What every kind of constraint answers, so that no caller has to ask for its kind."""

import abc
import dataclasses
import math
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array

from jaxbounds._classes.blocks import Block
from jaxbounds._numerics import safe
from jaxbounds._numerics.precision import eps, tiny
from jaxbounds._numerics.trees import STATIC


class ConicForm(NamedTuple):
    """‖matrix·β‖_q − slopes_iᵀβ ≤ bound for each row i. A part that is None is 0.

    If `is_gram`, the matrix is a semidefinite A, and the norm is sqrt(βᵀAβ).
    """

    matrix: Array | None
    q: float
    slopes: Array | None
    bound: Array
    is_gram: bool = False


@dataclass(frozen=True, eq=False, kw_only=True)
class Constraint(abc.ABC):
    """One term of an intersection: `left_side(beta) ≤ constant`.

    The constant is a scalar, or has one entry for each row where rows are separate constraints.
    `name` is the function that made the term. It is only for display.

    A matrix may be held as a `Difference`. Pass a term through `widened` or `same_floats` before
    calling a method that computes.
    """

    constant: Array
    name: str = field(metadata=STATIC)
    # Whether γ weighs the term. The trace bound leaves the others out.
    has_weight = True
    is_linear = False
    is_norm = False
    # The left side in words.
    words = ""
    # Whether the left side grows with the square of β, so that the constant's root is a length.
    squared = False
    semidefinite = True
    q = 2.0

    @property
    def dimension(self) -> int | None:
        """p, or None for a ball, which fits any."""
        return None if self.is_ball else jax.tree.leaves(self)[-1].shape[-1]

    @property
    def is_convex(self) -> bool:
        return self.semidefinite

    @property
    def is_sum_of_squares(self) -> bool:
        """Whether the left side is computed as ‖Mβ‖², so that rounding moves its root."""
        return self.is_norm and self.squared

    @property
    def is_ellipsoidal(self) -> bool:
        """Whether the term is exactly the intersection of its ellipsoids."""
        return self.has_weight and self.q in (2, math.inf)

    @property
    def is_ball(self) -> bool:
        """Whether it is an ℓq ball around 0."""
        return self.is_norm and vars(self)["matrix"] is None

    @property
    def is_round_ball(self) -> bool:
        return self.is_ball and self.q == 2

    @property
    def is_on_coefficients(self) -> bool:
        """Whether it holds a norm of β itself, and not only products of β with given rows."""
        return self.is_ball

    @property
    def is_never_negative(self) -> bool:
        """Whether the left side is a norm or its square, so that the constant is at least 0."""
        return self.has_weight and self.is_convex

    @property
    def is_movable(self) -> Array:
        """Which entries of the constant a multiple of the class moves outwards."""
        return (self.constant > 0) & (self.constant < jnp.inf)

    @abc.abstractmethod
    def left_side(self, beta: Array) -> Array:
        """A scalar, or one value for each row. Terms with a weight sum over β's columns."""

    @abc.abstractmethod
    def size(self, p: int) -> Array:
        """sqrt(tr A) for the constraint's matrix A, shaped like the left side."""

    def formula(self) -> str:
        return self.words

    def outer(self, p: int) -> tuple[Block, ...]:
        """Ellipsoids around the term."""
        return ()

    def inner(self, p: int) -> tuple[Block, ...]:
        """Ellipsoids inside the term, if it holds 0."""
        return self.outer(p)

    def count_weights(self, p: int) -> int:
        """How many ellipsoids `outer` gives."""
        return int(self.has_weight)

    def mean_matrix(self, p: int) -> Array:
        """The mean A of the term's ellipsoids βᵀA_kβ ≤ 1. It is not finite at a constant of 0."""
        (block,), count = self.outer(p), self.count_weights(p)
        one = jnp.ones((), self.constant.dtype)
        return block.in_basis(one, p).combine(jnp.full(count, one / count))

    def evened(self) -> Self:
        """The same set. An equality's rows get one size, lest a small one pass for rounding."""
        return self

    def conic(self, p: int) -> ConicForm | None:
        """None for a term that is not convex."""
        return None

    def halfspaces(self) -> list[tuple[Array, Array]]:
        """Pairs (C, d) with Cβ ≤ d wherever the term holds."""
        return []

    def excess(self, beta: Array) -> Array:
        """Above 0 where β is outside. A row that is switched off gives −∞."""
        return self.left_side(beta) - self.constant

    def usage(self, beta: Array) -> Array:
        """The largest ratio of the left side to a movable constant, and at least 0."""
        constant = jnp.where(self.is_movable, self.constant, 1)
        # Terms of the left side that underflow would count next to a constant this small.
        is_small = constant.min() < tiny(beta) / eps(beta)
        scale = jnp.where(is_small, 1 / eps(beta), jnp.ones((), beta.dtype))
        ratios = self.left_side(beta * scale) / (constant * scale ** (2 if self.squared else 1))
        return safe.largest(jnp.where(self.is_movable & ~(ratios < 0), ratios, 0))

    def magnitude(self, beta: Array) -> Array:
        """The left side if nothing in it cancelled, which its rounding is relative to."""
        return jax.tree.map(jnp.abs, self).left_side(jnp.abs(beta))

    def is_valid(self) -> Array:
        """False for numbers that the constructor would have refused, had it seen them."""
        signed = (self.constant >= 0).all() if self.is_never_negative else True
        return safe.all_finite(self) & signed

    def with_constant(self, constant: Array) -> Self:
        return dataclasses.replace(self, constant=constant)
