"""ADMM, in Douglas–Rachford form: the fast path for many draws over an easy class with a ball.

All draws share one factorization, so an iteration is two products with the constraints' rows.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import block_diag

from jaxbounds._numerics import linalg
from jaxbounds._numerics.precision import dot, gram
from jaxbounds._solvers.conic.centre import Centre
from jaxbounds._solvers.conic.cones import OnAxes
from jaxbounds._solvers.conic.newton import inverse_root
from jaxbounds._solvers.conic.path import Objectives

_ROUND_ITERATIONS = 10
_RELAXATION = 1.7
# The best penalty is about this many times the ratio of the multipliers' length to the images'.
_BALANCE, _MOST_CHANGE = 2.0, 5

_Images = list[Array]


class _Iterate(NamedTuple):
    """One draw: its point, the penalty, and for each block an image plus scaled multipliers."""

    point: Array
    penalty: Array
    shifted: _Images


class _Rounds(NamedTuple):
    """The draws after so many rounds."""

    rounds: Array
    goes_on: Array
    is_closed: Any
    iterates: _Iterate
    proposal: "Proposal"


class Proposal(NamedTuple):
    """For each draw, a point ξ of the class and the blocks' multipliers."""

    xi: Array
    ys: _Images


class Splitting(NamedTuple):
    """Alternates between the class's blocks and their common point. Private methods take one draw.

    Attributes:
        blocks: For steps `root`⁻¹ξ, which whiten the weighted rows. The first has the cones.
        slacks: Theirs at the centre.
        weights: Of each entry of an image, as the barrier's Hessian has them at the centre.
        root: A square matrix.
        absorber: From a residual to multipliers of the ball, and of the heads, that cancel it.
        turn: From the first block's multipliers to those of the class's cones, or None.
    """

    blocks: list[Any]
    slacks: _Images
    weights: _Images
    root: Array
    absorber: Array
    turn: Array | None = None

    @staticmethod
    def of(centre: Centre, ball: int) -> "Splitting":
        """`ball` is the place of a round one among the inequalities."""
        blocks: list[Any] = [block.loosened(-block.constant) for block in centre.blocks]
        weights = [part.weights for part in centre.system.parts]
        pairs = zip(blocks, weights, strict=True)
        each_row = jnp.concatenate([jnp.repeat(w, len(b.matrix) // len(w)) for b, w in pairs])
        rows = jnp.concatenate([block.matrix for block in blocks])
        root = inverse_root(dot(rows.T * each_row, rows))
        weights, slacks = [weights[0][:, None], *weights[1:]], [at.s for at in centre.states]
        if len(blocks[0].constant) == 1:
            return Splitting._on_axes(blocks, slacks, weights, root)

        cones, p = centre.program.blocks[0], len(centre.program.unit)
        first = next(row for piece, _, row in centre.program.places if piece.owner == ball)
        index = jnp.arange(len(cones.matrix))
        is_head = index % (len(index) // len(cones.constant)) == 0
        absorbs = is_head | ((first < index) & (index <= first + p))
        square = jnp.where(absorbs, cones.matrix.T, 0)
        square /= jnp.maximum(jnp.square(square).sum(1, keepdims=True), 1e-100)
        absorber = _solve_upper(dot(centre.T, root), square)
        return Splitting([b.whitened(root) for b in blocks], slacks, weights, root, absorber)

    @staticmethod
    def _on_axes(blocks: list[Any], slacks: _Images, weights: _Images, root: Array) -> "Splitting":
        """Where the ball is the only cone, both its image and the points turn to its axes."""
        tail = dot(blocks[0].matrix[1:], root)
        squares, axes = linalg.eigh(gram(tail))
        scales, root = jnp.sqrt(jnp.abs(squares)), dot(root, axes)
        turn = block_diag(jnp.ones((1, 1)), (dot(tail, axes) / scales).T)
        ball = OnAxes(matrix=0 * tail[:1], constant=jnp.zeros(1), weight=1, scales=scales)
        blocks = [ball, *(block.whitened(root) for block in blocks[1:])]
        absorber = jnp.pad(jnp.diag(1 / scales), ((0, 0), (1, 0)))
        return Splitting(
            blocks, [dot(slacks[0], turn.T), *slacks[1:]], weights, root, absorber, turn
        )

    def close(
        self, draws: Objectives, tol: Array, expected: Array, max_rounds: Array
    ) -> tuple[Proposal, Array]:
        """Also counts the rounds that closed the mean gap, or gives 0 if none did.

        Gaps are first taken one round before the `expected` one. If that is 0, nothing runs.
        """
        V = dot(draws.v, self.root)
        # Beyond this many rounds the interior-point method is the faster one.
        most_rounds = (100 + 2 * len(self.root)) / _ROUND_ITERATIONS

        def until_next_gaps(now: _Rounds) -> _Rounds:
            due = jnp.maximum(now.rounds + 1, expected - 1)
            one_round = functools.partial(jax.vmap(self._round), V)
            iterates = lax.fori_loop(now.rounds, due, lambda _, at: one_round(at), now.iterates)
            proposal, gain, gap = jax.vmap(self._proposal)(V, iterates)
            is_closed = draws.is_closed(gain, gap, tol, on_average=True)[0]
            # After the first rounds, the gap seldom falls faster than the cube of their number.
            reachable = gap * (due.astype(V.dtype) / most_rounds) ** 3
            on_track = (due < 3) | draws.is_closed(gain, reachable, tol, on_average=True)[0]
            goes_on = on_track & (due < max_rounds) & ~is_closed
            return _Rounds(due, goes_on, is_closed, iterates, proposal)

        images = [jnp.zeros_like(image) for image in jax.vmap(self._images)(V)]
        penalty = jnp.full(len(V), _BALANCE / sum(u[0].size for u in images) ** 0.5, V.dtype)
        iterates, proposal = _Iterate(0 * V, penalty, images), Proposal(0 * V, images)
        start = _Rounds(jnp.int32(0), expected > 0, False, iterates, proposal)
        rounds, _, is_closed, _, proposal = lax.while_loop(
            lambda now: now.goes_on, until_next_gaps, start
        )
        y, *others = (y.reshape(len(V), -1) for y in proposal.ys)
        ys = [y if self.turn is None else dot(y, self.turn), *others]
        return Proposal(dot(proposal.xi, self.root.T), ys), jnp.where(is_closed, rounds, 0)

    def _images(self, point: Array) -> _Images:
        return [block.shaped(block.image(point)) for block in self.blocks]

    def _adjoint(self, ys: _Images) -> Array:
        pairs = zip(self.blocks, ys, strict=True)
        return functools.reduce(jnp.add, (block.adjoint(y.ravel()) for block, y in pairs))

    def _nearest(self, shifted: _Images) -> _Images:
        return [b.nearest(u, s) for b, u, s in zip(self.blocks, shifted, self.slacks, strict=True)]

    def _round(self, v: Array, start: _Iterate) -> _Iterate:
        """Some iterations, and then a penalty that balances the two halves better."""
        push = v / start.penalty

        def iterate(_: Array, now: _Iterate) -> _Iterate:
            nearest = self._nearest(now.shifted)
            reflected = jax.tree.map(
                lambda w, u, z: w * (2 * z - u), self.weights, now.shifted, nearest
            )
            point = push + self._adjoint(reflected)
            each = zip(now.shifted, self._images(point), nearest, strict=True)
            shifted = [u + _RELAXATION * (image - z) for u, image, z in each]
            return _Iterate(point, now.penalty, shifted)

        point, penalty, shifted = lax.fori_loop(0, _ROUND_ITERATIONS, iterate, start)
        nearest = self._nearest(shifted)
        outside = jax.tree.map(jnp.subtract, shifted, nearest)
        ratio = _BALANCE * self._length(outside) / self._length(nearest)
        change = jnp.sqrt(jnp.nan_to_num(ratio)).clip(1 / _MOST_CHANGE, _MOST_CHANGE)
        shifted = jax.tree.map(lambda z, u: z + u / change, nearest, outside)
        return _Iterate(point, penalty * change, shifted)

    def _length(self, images: _Images) -> Array:
        return jnp.sqrt(sum((w * u * u).sum() for w, u in zip(self.weights, images, strict=True)))

    def _proposal(self, v: Array, now: _Iterate) -> tuple[Proposal, Array, Array]:
        """With the gain of its point, and the gap to the cost of its multipliers."""
        each = zip(self.weights, now.shifted, self._nearest(now.shifted), strict=True)
        y, *others = (now.penalty * w * (u - z) for w, u, z in each)
        cones = self.blocks[0]
        rest = v - self._adjoint([y, *others]) + cones.adjoint(y.ravel())
        # The first pass settles the heads, and the second what their tails then leave.
        for _ in range(1 if len(y) == 1 else 2):
            y += cones.shaped(dot(rest - cones.adjoint(y.ravel()), self.absorber))
            y = cones.dual_feasible(y)
        each = list(zip(self.blocks, self.slacks, [y, *others], strict=True))
        rates = (block.rate(s, block.slack(now.point, None)) for block, s, _ in each)
        point = now.point / functools.reduce(jnp.maximum, rates, 1)
        gain = dot(v, point)
        return Proposal(point, [y, *others]), gain, sum(b.cost(y, s) for b, s, y in each) - gain


@linalg.one_at_a_time_on_cpu
def _solve_upper(T: Array, B: Array) -> Array:
    return lax.linalg.triangular_solve(T, B, left_side=True)
