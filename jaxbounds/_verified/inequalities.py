"""The convex terms of a class in one form, which the checks and the general solver share."""

import dataclasses
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxbounds._classes.linear_class import LinearClass
from jaxbounds._numerics import safe
from jaxbounds._numerics.kinds import register_kind
from jaxbounds._numerics.precision import dot, gram, power_of_two
from jaxbounds._numerics.trees import STATIC
from jaxbounds._verified.outward import INPUT_ROUNDINGS, UNDERFLOW, norm_up, rounding

# What a power may lose, far above any library's error, and the largest exponent that is used.
_POWER_ROUNDINGS, _MOST_EXPONENT = 4096, 1e12
# A solver resolves the rows of an equality down to this share of the largest.
_UNEVEN = 2.0**-14
# Scaling a smaller row up would magnify what underflow took from it beyond the allowances.
_LEAST_ROW = 1e-100


@register_kind
@dataclass(frozen=True, eq=False)
class Inequality:
    """‖matrix·β‖_q − slopes_iᵀβ ≤ bound_i for each i. At q = ∞, row i of the matrix has bound_i.

    A part that is None is 0, and a scalar matrix is that multiple of the identity. For a term
    βᵀAβ ≤ bound², `given` is A, and the matrix is a factor M with |‖Mβ‖² − βᵀAβ| ≤ ‖leak ∘ β‖².
    """

    matrix: Array | None
    slopes: Array | None
    bound: Array
    q: float = field(metadata=STATIC)
    is_ball: bool = field(metadata=STATIC)
    leak: Array | None = None
    given: Array | None = None

    def image(self, B: Array) -> Array:
        """matrix·β for each row β of B."""
        assert self.matrix is not None
        return B * self.matrix if self.matrix.ndim == 0 else dot(B, self.matrix.T)

    def adjoint(self, Y: Array) -> Array:
        assert self.matrix is not None
        return Y * self.matrix if self.matrix.ndim == 0 else dot(Y, self.matrix)

    def norm(self, B: Array) -> Array:
        """At least the norm's term for each row β of B, but for the rounding of the image."""
        if self.q == math.inf:
            return jnp.abs(self.image(B))
        length = q_norm_up(self.image(B), self.q)[:, None]
        return length if self.leak is None else jnp.hypot(length, norm_up(self.leak * B)[:, None])

    def reach(self, widths: Array) -> Array:
        """How far the left sides can move if β moves by at most a row of `widths`."""
        sizes = self.magnitudes
        reach = jnp.zeros_like(self.bound) if self.matrix is None else sizes.norm(widths)
        return reach if sizes.slopes is None else reach + dot(widths, sizes.slopes.T)

    def prices(self, y: Any, t: Any) -> Array:
        """What each unit of a bound costs, for multipliers y of the matrix and t of the slopes."""
        if t is not None:
            return t
        return (
            jnp.abs(y) if self.q == math.inf else q_norm_up(y, safe.dual_exponent(self.q))[:, None]
        )

    @property
    def finite_bound(self) -> Array:
        """0 where a bound of +∞ switches a row off."""
        return jnp.where(self.bound == jnp.inf, 0, self.bound)

    @property
    def magnitudes(self) -> "Inequality":
        finite = dataclasses.replace(self, bound=self.finite_bound)
        return jax.tree.map(lambda part: jnp.abs(part) + UNDERFLOW, finite)


def inequalities_of(
    F: LinearClass, p: int, factor: Callable[[Array, Array], Array], even: bool = True
) -> list[Inequality]:
    """`factor(A, is_equality)` proposes the factor of a term that is given by its matrix.

    Rows that a factorization has mixed must not be made `even`, since some are only its noise.
    """
    inequalities = []
    for term in F.terms:
        # Of an identity, one entry is enough.
        if (form := term.conic(1 if term.is_on_coefficients else p)) is None:
            continue
        matrix, bound, leak, A = form.matrix, form.bound, None, None
        count = 1 if form.slopes is None else len(form.slopes)
        if matrix is not None:
            if form.q == math.inf:
                count = p if term.is_ball else len(matrix)
            if form.is_gram:
                A, matrix = lax.stop_gradient(matrix), factor(matrix, form.bound == 0)
                leak = _leak(A, lax.stop_gradient(matrix))
            elif term.is_on_coefficients:
                matrix = matrix[0, 0]
            elif even and form.slopes is None and form.q < math.inf:
                matrix, bound = evened(matrix, bound)
        bound = jnp.broadcast_to(bound, count)
        inequalities.append(Inequality(matrix, form.slopes, bound, form.q, term.is_ball, leak, A))
    return inequalities or [Inequality(None, jnp.zeros((1, p)), jnp.ones(1), 2, False)]


def evened(M: Array, bound: Array) -> tuple[Array, Array]:
    """Very uneven rows of an equality get one size, lest a small one pass for rounding.

    That changes the slope in its bound of 0, which is then NaN.
    """
    sizes = lax.stop_gradient(jnp.abs(M).max(1, keepdims=True))
    is_kept = (bound != 0) | ((sizes == 0) | (sizes >= _UNEVEN * sizes.max())).all()
    units = power_of_two(sizes)
    is_exact = (sizes > _LEAST_ROW) & ((M / units == 0) == (M == 0)).all(1, keepdims=True)
    return M / jnp.where(is_kept | ~is_exact, 1, units), nan_slope_unless(is_kept, bound)


@jax.custom_jvp
def nan_slope_unless(valid: Array, value: Array) -> Array:
    """The same value. Where not `valid`, a derivative that passes through it is NaN."""
    return value


@nan_slope_unless.defjvp
def _spoiled_slope(primals: Any, tangents: Any) -> tuple[Array, Array]:
    def spoil(_: Any, change: Array) -> Array:
        return jnp.where(primals[0] | (change == 0), change, jnp.nan)

    # Only a solve is transposed as a whole, so that a change of 0 can stay 0.
    return primals[1], lax.custom_linear_solve(lambda x: x, tangents[1], spoil, symmetric=True)


def product_rounding(terms: int) -> float:
    """The relative error of a sum of so many products of input, and of a few more steps."""
    return rounding(terms + 2 * INPUT_ROUNDINGS + 16)


def q_norm_up(Z: Array, q: float) -> Array:
    """At least the ℓq norm of each row."""
    if q == 2:
        return norm_up(Z)
    sizes, terms = jnp.abs(Z) + UNDERFLOW, Z.shape[-1]
    if q == math.inf:
        return sizes.max(-1)
    # A smaller exponent gives a larger norm.
    q, largest = min(q, _MOST_EXPONENT), sizes.max(-1, keepdims=True)
    root = ((sizes / largest) ** q).sum(-1) ** (1 / q)
    return largest[..., 0] * root * (1 + rounding(terms + _POWER_ROUNDINGS))


def _leak(A: Array, M: Array) -> Array:
    """With E ≥ |MᵀM − A| and any d > 0, |βᵀEβ| ≤ Σ_ij E_ij·(d_j/d_i)·β_j²."""
    error = product_rounding(len(M))
    E = jnp.abs(gram(M) - A) + error * (gram(jnp.abs(M)) + jnp.abs(A)) + UNDERFLOW
    E, d = jnp.maximum(E, E.T), jnp.sqrt(jnp.square(M).sum(0) + math.sqrt(UNDERFLOW))
    return jnp.sqrt(d * dot(1 / d, E)) * (1 + error)
