"""A class as blocks of cones over one vector x, scaled exactly, by powers of two."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxbounds._classes.constraints import Cones, Halfspaces, Norm, Quadratic
from jaxbounds._classes.linear_class import LinearClass
from jaxbounds._numerics import linalg, safe
from jaxbounds._numerics.compress import compressed
from jaxbounds._numerics.precision import eps, power_of_two
from jaxbounds._solvers.conic.block import Bound
from jaxbounds._solvers.conic.power import Power
from jaxbounds._solvers.conic.rounds import Rounds
from jaxbounds._solvers.conic.rows import Rows

# The largest ratio of lengths whose squares fit in float32 with room to spare.
_RANGE = 2.0**56


class Ball(NamedTuple):
    """Where a ball ‖x‖_q ≤ radius sits: its block, and its first row there."""

    block: int
    row: int
    q: float
    radius: Array


@dataclass(frozen=True)
class Program:
    """The convex terms of a class.

    Attributes:
        blocks: Constraints on x, which is β / unit and then one height for each term of cones.
        unit: Shape (p,).
        shortest: The least length that a constant states, in units of x.
        longest: The greatest.
        free: Which entries of x no constraint touches.
        contradictory: Whether some constraint reads 0 ≤ a negative number.
        balls: The terms that bound every entry of β.
        quadratics: Each term given as a matrix A, and its place among the cones of block 0.
    """

    blocks: tuple[Bound, ...]
    unit: Array
    shortest: Array
    longest: Array
    free: Array
    contradictory: Array
    balls: tuple[Ball, ...]
    quadratics: tuple[tuple[Quadratic, int], ...]

    @property
    def rows(self) -> int:
        return sum(len(block.matrix) for block in self.blocks)


class _Piece(NamedTuple):
    """‖matrix @ x‖_q ≤ constant, or half-spaces if q is None. At q = 2, row 0 is the head."""

    matrix: Array
    constant: Array
    q: float | None
    haze: Array | None = None
    source: Norm | Quadratic | None = None

    @property
    def by_row(self) -> bool:
        return self.q in (None, math.inf)

    @property
    def is_ball(self) -> bool:
        return isinstance(self.source, Norm) and self.source.matrix is None


def program_of(F: LinearClass, p: int) -> Program:
    """Differentiable in F with every scale and rotation held fixed, except in `quadratics`."""
    pieces = [_normalized(piece) for piece in _pieces(F, p)]
    live = [(piece.matrix != 0).any(1 if piece.by_row else None) for piece in pieces]
    constants = lax.stop_gradient(jnp.concatenate([piece.constant.ravel() for piece in pieces]))
    counted = jnp.concatenate([flags.ravel() for flags in live])

    lengths = jnp.where(counted, jnp.abs(constants), 0)
    longest = lengths.max()
    for piece in pieces:
        if piece.is_ball:
            longest = jnp.minimum(longest, lax.stop_gradient(piece.constant).max())
    longest = jnp.where(longest > 0, longest, 1)
    shortest = jnp.where(lengths > 0, lengths, longest).min().clip(longest / _RANGE, longest)
    length = power_of_two(jnp.sqrt(shortest) * jnp.sqrt(longest))

    widths = jnp.stack([jnp.abs(piece.matrix).max(0) for piece in pieces]).max(0)
    columns = power_of_two(widths).at[p:].set(1)
    # Only a ball keeps a constant so far above `longest`, and then the constraint never binds.
    limit = longest / length * 2.0**30
    pieces = [
        piece._replace(
            matrix=piece.matrix / columns,
            constant=jnp.where(flags, (piece.constant / length).clip(-limit, limit), limit / 2**30),
            haze=None if piece.haze is None else piece.haze / columns,
        )
        for piece, flags in zip(pieces, live, strict=True)
    ]
    blocks, balls, quadratics = _stacked(pieces)
    return Program(
        blocks=blocks,
        # Without the barrier XLA merges a later divisor with `columns`, which can underflow.
        unit=lax.optimization_barrier(length / columns[:p]),
        shortest=shortest / length,
        longest=longest / length,
        free=widths == 0,
        contradictory=(~counted & (constants < 0)).any(),
        balls=balls,
        quadratics=quadratics,
    )


def _pieces(F: LinearClass, p: int) -> list[_Piece]:
    dtype = F.terms[0].constant.dtype
    n = p + sum(isinstance(term, Cones) for term in F.terms)
    identity, heights = jnp.eye(p, dtype=dtype), iter(jnp.eye(n, dtype=dtype)[p:])

    def widened(matrix: Array) -> Array:
        return jnp.pad(matrix, ((0, 0), (0, n - p)))

    def with_head(matrix: Array) -> Array:
        return jnp.pad(compressed(matrix), ((1, 0), (0, n - p)))

    pieces = []
    for term in F.terms:
        if isinstance(term, Halfspaces):
            pieces.append(_Piece(widened(term.matrix), term.constant, None))
        elif isinstance(term, Norm):
            matrix = identity if term.matrix is None else term.matrix
            matrix = with_head(matrix) if term.q == 2 else widened(matrix)
            pieces.append(_Piece(matrix, term.radius, term.q, source=term))
        elif isinstance(term, Quadratic) and term.semidefinite:
            factor, haze = _factor(lax.stop_gradient(term.matrix))
            radius = safe.sqrt(term.constant)
            pieces.append(_Piece(with_head(factor), radius, 2, jnp.pad(haze, (0, n - p)), term))
        elif isinstance(term, Cones):
            # One cone ‖Mβ‖ ≤ height serves every row, which becomes a half-space.
            matrix = term.matrix * identity if term.matrix.ndim == 0 else term.matrix
            size = jnp.maximum(jnp.abs(matrix).max(), jnp.abs(term.slopes).max())
            height = power_of_two(size) * next(heights)
            pieces.append(_Piece(with_head(matrix).at[0].set(-height), jnp.zeros((), dtype), 2))
            pieces.append(_Piece(height - widened(term.slopes), term.constant, None))
    return pieces or [_Piece(jnp.zeros((1, n), dtype), jnp.ones((), dtype), None)]


def _factor(A: Array) -> tuple[Array, Array]:
    """M and a vector haze with ‖Mβ‖² ≤ βᵀAβ ≤ ‖Mβ‖² + ‖haze ∘ β‖², up to A's own rounding."""
    diagonal, identity = jnp.abs(jnp.diag(A)), jnp.eye(len(A), dtype=A.dtype)

    def balanced(scale: Array) -> Array:
        inverse = safe.divide(1.0, scale)
        return A * inverse * inverse[:, None]

    # Balancing would magnify diagonal entries that are only rounding noise.
    shift = 16 * eps(A) * len(A) * identity
    genuine = safe.all_finite(linalg.cholesky(balanced(jnp.sqrt(diagonal)) + shift))
    scale = jnp.sqrt(jnp.where(genuine | (diagonal == 0), diagonal, diagonal.max()))
    values, vectors = linalg.eigh(balanced(scale))
    noise = 4 * eps(A) * values[-1] + 2 * jnp.maximum(-values[0], 0)
    return safe.sqrt(values - noise)[:, None] * vectors.T * scale, jnp.sqrt(2 * noise) * scale


def _normalized(piece: _Piece) -> _Piece:
    matrix, constant = piece.matrix, piece.constant
    if piece.by_row:
        off = jnp.broadcast_to(constant == jnp.inf, len(matrix))
        matrix, constant = jnp.where(off[:, None], 0, matrix), jnp.where(off, 0, constant)
    size = power_of_two(jnp.abs(matrix).max(1 if piece.by_row else None))
    haze = None if piece.haze is None else piece.haze / size
    return piece._replace(matrix=matrix / size[..., None], constant=constant / size, haze=haze)


def _stacked(
    pieces: list[_Piece],
) -> tuple[tuple[Bound, ...], tuple[Ball, ...], tuple[tuple[Quadratic, int], ...]]:
    """Pieces of one kind share a block, so that compilation does not grow with their number."""
    groups = [[piece for piece in pieces if piece.q == q] for q in (2, None, math.inf)]
    groups += [[piece] for piece in pieces if piece.q not in (2, None, math.inf)]
    linear = sum(
        len(piece.matrix) * (1 if piece.q is None else 2) for piece in pieces if piece.q != 2
    )
    blocks, balls = [], []
    for group in filter(None, groups):
        q, matrices = group[0].q, [piece.matrix for piece in group]
        if q == 2:
            rows = max(map(len, matrices))
            matrices = [jnp.pad(matrix, ((0, rows - len(matrix)), (0, 0))) for matrix in matrices]
        for k, piece in enumerate(group):
            if piece.is_ball and q is not None:
                row = sum(map(len, matrices[:k])) + (q == 2)
                balls.append(Ball(len(blocks), row, q, piece.constant.max()))
        matrix = jnp.concatenate(matrices)
        constant = jnp.concatenate([piece.constant.ravel() for piece in group])
        if q == 2:
            none = jnp.zeros_like(matrix[0])
            haze = jnp.stack([none if piece.haze is None else piece.haze for piece in group])
            haze = haze if any(piece.haze is not None for piece in group) else None
            # Many rows would press the path against a lightly weighted cone, where it stalls.
            weight = max(2.0, linear / 10)
            blocks.append(Rounds(matrix=matrix, constant=constant, haze=haze, weight=weight))
        elif q is None or q == math.inf:
            blocks.append(Rows(matrix=matrix, constant=constant, two_sided=q is not None))
        else:
            blocks.append(Power(matrix=matrix, constant=constant[0], q=q))
    sources = enumerate(piece.source for piece in groups[0])
    quadratics = tuple((term, k) for k, term in sources if isinstance(term, Quadratic))
    return tuple(blocks), tuple(balls), quadratics
