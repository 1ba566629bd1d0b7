"""Linear constraints."""

from dataclasses import dataclass, field
from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxbounds._numerics.kinds import register_kind
from jaxbounds._numerics.trees import STATIC
from jaxbounds._solvers.conic.block import Constraints, Linearized, State, orthant_target


@register_kind
@dataclass(frozen=True, eq=False, kw_only=True)
class Rows(Constraints):
    """u ≤ constant for each entry u of the image, or |u| ≤ constant if `two_sided`.

    The slacks then have one row for each side.
    """

    two_sided: bool = field(metadata=STATIC)

    @property
    def degree(self) -> float:
        return len(self.matrix) * (1 + self.two_sided)

    def _sides(self, u: Any) -> Array:
        return u * jnp.array([[1], [-1]], self.matrix.dtype) if self.two_sided else u

    def slack(self, x: Array, t: None) -> Array:
        return self.constant - self._sides(self.image(x))

    def multipliers(self, z: Array) -> Array:
        return z[0] - z[1] if self.two_sided else z

    def shaped(self, u: Array) -> Array:
        return u

    def nearest(self, u: Array, s: Array) -> Array:
        """The change of the image nearest to u that the slacks s allow."""
        return u.clip(-s[1], s[0]) if self.two_sided else jnp.minimum(u, s)

    def cost(self, y: Array, s: Array) -> Array:
        """The largest yᵀu over those changes."""
        return (jnp.maximum(y * s[0], -y * s[1]) if self.two_sided else y * s).sum()

    def linearize(self, state: State) -> Linearized:
        curvature = state.z / state.s

        def respond(du: Any, missing: Any, target: Any) -> State:
            ds = missing - self._sides(du)
            return State(ds, target - curvature * ds)

        weights = curvature[0] + curvature[1] if self.two_sided else curvature
        return Linearized(weights, None, orthant_target(state.s), respond)
