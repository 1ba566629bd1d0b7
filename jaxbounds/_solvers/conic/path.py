"""The interior-point method for the support function, on a chunk of draws."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxbounds._numerics.precision import dot
from jaxbounds._numerics.trees import chosen
from jaxbounds._solvers.conic import newton
from jaxbounds._solvers.conic.block import Constraints
from jaxbounds._solvers.conic.newton import Newton, States

# The most entries in the table of outer products, with which one product forms every Hessian.
_TABLE_ENTRIES = 2**24
# A step too short to count.
_STALLED = 1e-3
# The share of the allowed gap to close to, since the check widens it.
_CLOSED = 0.9
# Where h may be 0, the gap is measured against this share of the class's width along v.
LEAST_WIDTH = 1e-2


class Objectives(NamedTuple):
    """Each draw maximizes scale·(offset + vᵀξ), where v has unit length or is 0."""

    v: Array
    offset: Array
    scale: Array

    def is_closed(self, gain: Array, gap: Array, tol: Array, on_average: bool) -> Array:
        """For each draw, whether its gap above the value of vᵀξ is small enough, or the mean is."""
        wanted = _CLOSED * tol * jnp.maximum(jnp.abs(self.offset + gain), LEAST_WIDTH)
        spare = jnp.where(self.scale > 0, wanted - gap, 0)
        if on_average:
            return jnp.broadcast_to(dot(self.scale, spare) >= 0, spare.shape)
        return spare >= 0


class _Path(NamedTuple):
    """Of one draw. `infeasible` is the share of the first dual residual that is left."""

    xi: Array
    states: States
    infeasible: Array


class _Chunk(NamedTuple):
    steps: Array
    is_open: Array
    paths: _Path


class CentralPath:
    """Follows each draw's central path from the centre, at which ξ = 0 and the Hessian is I."""

    def __init__(self, blocks: Sequence[Constraints], centre: States, is_large: bool):
        self.blocks, self.centre, self.is_large = blocks, centre, is_large
        self.degree = sum(block.degree for block in blocks)
        # Rows and columns that fold the upper triangle of H into half of a rectangle.
        n = blocks[0].matrix.shape[1]
        row, place = np.indices(((n + 1) // 2, n + 1))
        i, j = np.where(place > row, [row, place - 1], [n - 1 - row, n - 1 - place])
        self.table = None
        if i.size * sum(len(block.matrix) for block in blocks) <= _TABLE_ENTRIES:
            self.table = jnp.concatenate([block.squares(i.ravel(), j.ravel()) for block in blocks])

    def follow(
        self, draws: Objectives, tol: Array, max_steps: Array, on_average: bool
    ) -> tuple[Array, States]:
        """The last ξ and states of each draw. Those of scale 0 stay at the centre."""

        def step(now: _Chunk) -> _Chunk:
            paths, went, gain, gap = jax.vmap(self._step)(draws.v, now.paths, now.is_open)
            is_closed = draws.is_closed(gain, jnp.where(went, gap, 0), tol, on_average)
            return _Chunk(now.steps + 1, went & ~is_closed, paths)

        def start(v: Array) -> _Path:
            # A draw of unit length gains about √ν from the centre, so that is the first gap.
            states = tuple(at._replace(z=at.z / self.degree**0.5) for at in self.centre)
            return _Path(jnp.zeros_like(v), states, jnp.ones((), v.dtype))

        first = _Chunk(jnp.int32(0), draws.scale > 0, jax.vmap(start)(draws.v))
        last = lax.while_loop(lambda now: now.is_open.any() & (now.steps < max_steps), step, first)
        return last.paths.xi, last.paths.states

    def _step(self, v: Array, path: _Path, is_open: Array) -> tuple[_Path, Array, Array, Array]:
        """The path after one step, whether it took that, its gain vᵀξ, and its gap."""
        system = Newton(self.blocks, path.states)
        step = system.mehrotra(newton.solver(self._hessian(system)), v, unroll=self.is_large)
        went, states = (
            step.advances(_STALLED),
            system.advanced(step.changes, step.primal, step.dual),
        )
        after = _Path(path.xi + step.primal * step.dx, states, path.infeasible * (1 - step.dual))
        path = chosen(went & is_open, after, path)
        gain = dot(v, path.xi)
        gap = step.gap + self.degree * path.infeasible + jnp.abs(gain) * self._outside(path.states)
        return path, went & is_open, gain, gap

    def _outside(self, states: States) -> Array | float:
        """The share of the way to the centre that makes up for curved slacks that have strayed."""
        each = zip(self.blocks, self.centre, states, strict=True)
        curved = [
            b.rate(centre.s, at.s + b.missing(at)) for b, centre, at in each if not b.is_affine
        ]
        return functools.reduce(jnp.maximum, curved, 0.0)

    def _hessian(self, system: Newton) -> Array:
        if self.table is None:
            return system.hessian()
        n, weights = self.blocks[0].matrix.shape[1], [part.weights for part in system.parts]
        folded = dot(jnp.concatenate(weights), self.table).reshape(-1, n + 1)
        return system.with_low_rank(jnp.vstack([folded[:, 1:], folded[: n // 2, :n][::-1, ::-1]]))
