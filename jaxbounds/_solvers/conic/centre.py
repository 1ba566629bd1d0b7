"""The analytic centre of a class, found once in float64 for all the problems over it.

Constraints that leave out 0 start loosened, and Newton's method tightens them as it centres.
Where the class has no interior, the tightening stops just short.
"""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxbounds._classes.term import Constraint
from jaxbounds._numerics.precision import diagonal, dot, gram
from jaxbounds._numerics.trees import chosen
from jaxbounds._solvers.conic.block import Constraints, State
from jaxbounds._solvers.conic.newton import Newton, States, gap, inverse_root, residual
from jaxbounds._solvers.conic.program import Program
from jaxbounds._verified.feasible import Flatness
from jaxbounds._verified.inequalities import Inequality
from jaxbounds._verified.support import dual

_TIGHTENING_STEPS, _STEPS = 120, 160
# The share of the way to the boundary that a step goes. After a short one, the next only centres.
_STEP_FRACTION, _SHORT_STEP = 0.9, 0.3
# A centre's squared Newton decrement and relative step.
_CENTRED = 0.4
# A Cholesky factor that magnifies squares by more is only a first pass of the whitening.
_WELL_CONDITIONED = 1e3
# The loosening that is left, relative to the class: for each unit of `tol`, and at least for each
# row, since the check's error grows with the rows and with the reciprocal of the loosening.
_LOOSENING_PER_TOL, _LOOSENING_PER_ROW = 1e-6, 1e-12
# A centre that runs off along an unbounded direction excuses no more than this.
_MOST_LOOSENING = 1e-4
# A slack below so many times that loosening belongs to an equality.
_THIN = 1e4
# Once a point has settled on an equality, its slack is below this share of the loosening.
_BLUR = 1e-2
# At the multipliers' prices, the loosening costs at most ν. This many times that means empty.
_EMPTY = 1e6
# Where nothing bounds a class, it is searched up to so many times its longest length, and up to
# so many times as far as the centre has gone.
_HORIZON, _BEYOND_CENTRE = 1e6, 10


class _Search(NamedTuple):
    """T·root whitens the Hessian at `whitened_at`. `loosening` is the share that is left of it."""

    x: Array
    T: Array
    root: Array
    states: States
    whitened_at: States
    loosening: Any
    may_tighten: Any = True
    seems_empty: Any = False
    steps: Any = 0
    is_white: Any = True
    is_done: Any = False


class Centre:
    """The minimizer x of the barrier plus ½‖ridge ∘ x‖², and the class in ξ for x + Tξ."""

    def __init__(self, program: Program, ridge: Array | None, tol: Array, has_interior: bool):
        self.program, self.has_interior = program, has_interior
        self.degree = sum(block.degree for block in program.blocks)
        rows = sum(len(block.matrix) for block in program.blocks)
        self._share = jnp.maximum(_LOOSENING_PER_TOL * tol, _LOOSENING_PER_ROW * (rows + 100))
        longest = program.longest
        self._extras = [
            jnp.where(block.constant > self._share * longest, 0, longest - block.constant)
            for block in program.blocks
        ]
        found = self._search(ridge)
        self.x, self.T, self.states = found.x, found.T, found.states
        self.added = [found.loosening * extra for extra in self._extras]
        self.loosened = self._loosened(found.loosening)
        self.blocks = [block.whitened(self.T) for block in self.loosened]
        self.system = Newton(self.blocks, found.whitened_at)
        # A length in x, which is 0 or far below the slacks if the class has an interior.
        self.loosening = jnp.zeros(()) if has_interior else found.loosening * longest

    def flatness(self, terms: Sequence[Constraint] = ()) -> Flatness | None:
        if self.has_interior:
            return None
        return Flatness(self.program.unit, _BLUR * self.loosening, terms)

    def _loosened(self, share: Array, blocks: Sequence[Constraints] = ()) -> Sequence[Constraints]:
        blocks = blocks or self.program.blocks
        if self.has_interior:
            return blocks
        pairs = zip(blocks, self._extras, strict=True)
        return [block.loosened(share * extra) for block, extra in pairs]

    def _central(self, x: Array, loosening: Array) -> States:
        """The states that are central if x = 0 is."""
        slacks = [(b, b.slack(x, b.start())) for b in self._loosened(loosening)]
        return tuple(State(s, block.central(s), block.start()) for block, s in slacks)

    def _search(self, ridge: Array | None) -> _Search:
        program, longest = self.program, self.program.longest
        loose_rows = [
            jnp.abs(block.matrix) * jnp.repeat(extra > 0, len(block.matrix) // len(extra))[:, None]
            for block, extra in zip(program.blocks, self._extras, strict=True)
        ]
        widths = jnp.vstack(loose_rows).max(0)

        def step(blocks: Sequence[Constraints], now: _Search) -> _Search:
            """`blocks` are whitened by T."""
            extents = jnp.sqrt(dot(jnp.square(now.T), jnp.square(now.root).sum(1)))
            size = jnp.abs(now.x) + jnp.minimum(extents, longest)
            floor = self._share * (jnp.linalg.norm(widths * size) + program.shortest) / longest
            floor = jnp.minimum(floor, _MOST_LOOSENING)
            gives_up = now.seems_empty | (now.steps >= _TIGHTENING_STEPS)
            is_tight = self.has_interior or (now.loosening <= 2 * floor) | gives_up
            least = floor if program.is_symmetric else 0
            target = jnp.where(is_tight, now.loosening, least)
            target = jnp.where(now.may_tighten, target, now.loosening)
            if program.is_symmetric:
                now = now._replace(states=self._central(now.x, target), loosening=target)

            system, slope = Newton(self._loosened(now.loosening, blocks), now.states), 0.0
            H = system.hessian()
            if ridge is not None:
                H, slope = H + gram(ridge[:, None] * now.T), -dot(ridge * ridge * now.x, now.T)
            root = inverse_root(H)
            magnified = (diagonal(root) ** 2 * diagonal(H)).max()
            is_white, failed = magnified < _WELL_CONDITIONED, ~jnp.isfinite(magnified)
            after, is_centred = now._replace(may_tighten=is_white), True
            if not program.is_symmetric:
                after, is_centred, failed = self._moved(now, target, system, H, root, slope)
            return after._replace(
                root=jnp.where(failed, identity, root),
                whitened_at=now.states,
                steps=now.steps + 1,
                is_white=is_white,
                is_done=failed | (is_white & is_centred & is_tight) | (now.steps >= _STEPS),
            )

        def while_white(now: _Search) -> _Search:
            """Whitening costs more than a step, so it serves until the Hessian has drifted."""
            one_step = functools.partial(step, [b.whitened(now.T) for b in program.blocks])
            if program.is_symmetric:
                now = one_step(now)
            else:
                now = now._replace(is_white=True)
                now = lax.while_loop(lambda now: now.is_white & ~now.is_done, one_step, now)
            return now._replace(T=dot(now.T, now.root), root=identity)

        x = jnp.zeros_like(widths)
        loosening = jnp.zeros(()) if self.has_interior else (widths > 0).any().astype(float)
        states, identity = self._central(x, loosening), jnp.eye(len(x))
        start = _Search(x, longest * identity, identity, states, states, loosening)
        return lax.while_loop(lambda now: ~now.is_done, while_white, start)

    def _moved(
        self, now: _Search, target: Array, system: Newton, H: Array, root: Array, slope: Any
    ) -> tuple[_Search, Array, Array]:
        """A Newton step toward the centre at the target's loosening: if it was small, or failed."""
        pairs = list(zip(self._loosened(target), now.states, strict=True))
        missing = [block.slack(now.x, state.t) - state.s for block, state in pairs]
        given = zip(self.program.blocks, now.states, strict=True)
        price = gap([at._replace(s=at.s - block.slack(now.x, at.t)) for block, at in given])
        central = [block.central(state.s) for block, state in pairs]
        dx, changes = system.direction(lambda r: dot(root, dot(r, root)), slope, missing, central)
        rate = system.rate(*([jnp.concatenate(at[:2]) for at in x] for x in (now.states, changes)))
        length = jnp.where(rate < _STEP_FRACTION, 1, _STEP_FRACTION / rate)
        after = now._replace(
            x=now.x + length * dot(now.T, dx),
            states=system.advanced(changes, length, length),
            loosening=target + (1 - length) * (now.loosening - target),
            may_tighten=length > _SHORT_STEP,
            seems_empty=price > _EMPTY * self.degree,
        )
        size = jnp.maximum(rate, dot(dx, dot(H, dx)))
        failed = ~jnp.isfinite(size)
        return chosen(failed, now, after), size < _CENTRED, failed

    def mended(self, V: Array, ys: list[Array]) -> list[Array]:
        """Rows of multipliers, plus Newton steps from the centre's that cancel their residual."""

        def mend(v: Array, ys: list[Array]) -> list[Array]:
            left = v - sum(b.adjoint(y) for b, y in zip(self.program.blocks, ys, strict=True))
            changes = self.system.respond(dot(left, self.T), self.system.zeros, self.system.zeros)
            # The centre's own multipliers leave no residual. So many keep the sum in the cones.
            scale = self.system.rate((at.z for at in self.states), (by.z for by in changes)).clip(0)
            each = zip(self.blocks, self.states, changes, ys, strict=True)
            return [y + b.multipliers(scale * at.z + by.z) for b, at, by, y in each]

        if self.has_interior:
            return jax.vmap(mend)(V, ys)
        # Each pass leaves the share by which T fails to whiten, which grows with its condition.
        axes = diagonal(self.T)
        passes = jnp.where(axes.max() < _WELL_CONDITIONED * axes.min(), 1, 3)
        return lax.fori_loop(0, passes, lambda _, ys: jax.vmap(mend)(V, ys), ys)

    def settled(self, points: Array) -> Array:
        """Rows x, projected on the equalities, stated or implied: those of the thin slacks.

        They dominate the Hessian in their directions, so a Newton step is the projection.
        """
        if self.has_interior:
            return points
        blocks, limit = self.program.blocks, _THIN * self.loosening

        def project(x: Array) -> Array:
            pairs = zip(blocks, self.states, strict=True)
            missing = [jnp.where(b.is_thin(at.s, limit), b.slack(x, at.t), 0) for b, at in pairs]
            pull = residual(self.blocks, self.system.respond(None, missing, self.system.zeros), 0)
            return x + dot(self.T, pull)

        passes = jnp.where(self.loosening > 0, 2, 0)
        return lax.fori_loop(0, passes, lambda _, points: jax.vmap(project)(points), points)

    def proves_empty(self, inequalities: Sequence[Inequality]) -> Array:
        """Whether its multipliers have a negative dual value at v = 0, or a row reads 0 < 0."""
        program, contradictory = self.program, jnp.asarray(False)
        if program.is_symmetric or self.has_interior:
            return contradictory
        box = program.coefficients(_HORIZON * program.longest + _BEYOND_CENTRE * jnp.abs(self.x))
        for inequality in inequalities:
            if inequality.is_ball:
                box = jnp.minimum(box, inequality.bound[0])
            if inequality.slopes is not None:
                contradictory |= ((inequality.slopes == 0).all(1) & (inequality.bound < 0)).any()
        ys = [b.multipliers(at.z)[None] for b, at in zip(self.blocks, self.states, strict=True)]
        proof = dual(inequalities, jnp.zeros((1, len(box))), program.multipliers(ys))
        return contradictory | (proof.cost + dot(proof.with_leaks(inequalities), box) < 0)[0]
