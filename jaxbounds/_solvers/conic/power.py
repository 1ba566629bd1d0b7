"""An ℓq norm for 1 ≤ q < ∞, through one auxiliary variable for each row."""

import itertools
from dataclasses import dataclass, field
from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxbounds._numerics.kinds import register_kind
from jaxbounds._numerics.trees import STATIC
from jaxbounds._solvers.conic.block import Constraints, Linearized, State, orthant_target


@register_kind
@dataclass(frozen=True, eq=False, kw_only=True)
class Power(Constraints):
    """‖u‖_q ≤ constant for the image u, written as ±u_i ≤ constant·t_i^(1/q) and Σ t_i ≤ 1.

    The slacks are those of the two signs, of the sum and, unless q = 1, of t ≥ 0.
    """

    q: float = field(metadata=STATIC)
    is_affine = property(lambda self: self.q == 1)

    @property
    def degree(self) -> float:
        return len(self.matrix) * (2 if self.q == 1 else 3) + 1

    def _parts(self, entries: Array) -> list[Array]:
        rows = len(self.matrix)
        # JAX 0.7 cannot transpose `split` on a mesh if a part goes unused.
        ends = 0, rows, 2 * rows, 2 * rows + 1, None
        return [entries[start:end] for start, end in itertools.pairwise(ends)]

    def _joined(self, above: Array, below: Array, total: Array, own: Array) -> Array:
        return jnp.hstack([above, below, total] + ([] if self.q == 1 else [own]))

    def start(self) -> Array:
        return jnp.full_like(self.matrix[:, 0], (1 - 1 / self.degree) / len(self.matrix))

    def _limit(self, t: Array) -> Array:
        return self.constant * (t if self.q == 1 else t ** (1 / self.q))

    def slack(self, x: Array, t: Array) -> Array:
        u, limit = self.image(x), self._limit(t)
        return self._joined(limit - u, limit + u, 1 - t.sum(), t)

    def missing(self, state: State) -> Array | float:
        if self.q == 1:
            return 0.0
        above, below, total, own = self._parts(state.s)
        stray = self._limit(state.t) - (above + below) / 2
        return self._joined(stray, stray, jnp.zeros_like(total), jnp.zeros_like(own))

    def multipliers(self, z: Array) -> Array:
        above, below, _, _ = self._parts(z)
        return above - below

    def is_thin(self, s: Array, limit: Array) -> Array:
        return (s < limit) & (jnp.arange(len(s)) < 2 * len(self.matrix))

    def linearize(self, state: State) -> Linearized:
        s, z, t = state
        curvature = z / s
        above, below, of_sum, own = self._parts(curvature)
        slope = self.constant
        if self.q == 1:
            own = 0.0
        else:
            slope, (z_above, z_below, _, _) = self._limit(t) / (self.q * t), self._parts(z)
            own += (z_above + z_below) * slope * (1 - 1 / self.q) / t
        # The Hessian in t is diag(diagonal) + of_sum·11ᵀ, so Sherman–Morrison eliminates t.
        diagonal = slope**2 * (above + below) + own
        coupling = slope * (above - below) / diagonal
        schur = 1 / of_sum + (1 / diagonal).sum()

        def respond(du: Any, missing: Any, target: Any) -> State:
            free = self._parts(target - curvature * missing)
            right_side = slope * (free[0] + free[1]) - free[2] + (0 if self.q == 1 else free[3])
            dt = right_side / diagonal + coupling * du
            total = dt.sum() / schur
            dt -= total / diagonal
            ds = self._joined(slope * dt - du, slope * dt + du, -total / of_sum, dt) + missing
            return State(ds, target - curvature * ds, dt)

        weights = 4 * (slope * above) * (slope * below / diagonal) + (above + below) * (
            own / diagonal
        )
        low_rank = self.adjoint(coupling)[None] / jnp.sqrt(schur)
        return Linearized(weights, low_rank, orthant_target(s), respond)
