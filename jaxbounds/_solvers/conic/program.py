"""Inequalities as blocks of cones over one scaled vector x."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxbounds._numerics import linalg, safe
from jaxbounds._numerics.precision import dot, gram
from jaxbounds._solvers.conic.block import Constraints
from jaxbounds._solvers.conic.cones import SecondOrderCones
from jaxbounds._solvers.conic.power import Power
from jaxbounds._solvers.conic.rows import Rows
from jaxbounds._solvers.factored import NULL_EIGENVALUE
from jaxbounds._verified.inequalities import Inequality
from jaxbounds._verified.support import Multipliers

# Only a ball keeps a constant this far above the longest length, and then it never binds.
_NEVER_BINDS = 1e9
# The largest ratio of lengths that is told apart.
_RANGE = 1e60
# Of a matrix scaled to a unit diagonal, an eigenvalue that is clearly below 0.
_NEGATIVE_EIGENVALUE = 1e-5


class _Piece(NamedTuple):
    """‖matrix @ x‖_q ≤ constant, or half-spaces if q is None. At q = 2, row 0 is the head.

    Its multipliers, times `scale` and turned by `rotation`, are those of inequality `owner`.
    """

    matrix: Array
    constant: Array
    q: float | None
    owner: int
    rotation: Array | None = None
    scale: Array | float = 1.0


class Program(NamedTuple):
    """The convex terms of a class.

    Attributes:
        blocks: Constraints on x, which is β / unit and then one height for each term of cones.
        unit: Shape (p,).
        shortest: The least length that a constant states, in units of x.
        longest: The greatest.
        free: Which entries of x no constraint touches.
        places: Each piece, with its block and its first row there.
    """

    blocks: tuple[Constraints, ...]
    unit: Array
    shortest: Array
    longest: Array
    free: Array
    places: list[tuple[_Piece, int, int]]

    @property
    def is_symmetric(self) -> bool:
        """Whether it has only norms, so that its centre is 0."""
        return all(piece.q is not None for piece, _, _ in self.places)

    def directions(self, V: Array) -> Array:
        """Rows v for β as rows for x."""
        heights = len(self.free) - len(self.unit)
        return jnp.where(self.free, 0, jnp.pad(V * self.unit, ((0, 0), (0, heights))))

    def coefficients(self, x: Array) -> Array:
        return x[..., : len(self.unit)] * self.unit

    def multipliers(self, ys: Sequence[Array]) -> list[Multipliers]:
        """From rows of the blocks' multipliers to those of the inequalities."""
        found: dict[int, Multipliers] = {}
        for piece, block, row in self.places:
            y = ys[block][:, row + (piece.q == 2) : row + len(piece.matrix)] * piece.scale
            y = y if piece.rotation is None else dot(y, piece.rotation.T)
            old = found.get(piece.owner, Multipliers(None, None))
            found[piece.owner] = old._replace(t=y) if piece.q is None else old._replace(y=y)
        return [found[owner] for owner in sorted(found)]


def program_of(inequalities: Sequence[Inequality], p: int) -> Program:
    """Differentiable, with every scale and rotation held fixed."""
    pieces = [_normalized(piece) for piece in _pieces(inequalities, p)]
    lengths = lax.stop_gradient(jnp.abs(jnp.concatenate([piece.constant for piece in pieces])))
    longest = lengths.max()
    for ball in (inequality for inequality in inequalities if inequality.is_ball):
        longest = jnp.minimum(longest, lax.stop_gradient(ball.bound[0]))
    longest = jnp.where(longest > 0, longest, 1)
    shortest = jnp.where(lengths > 0, lengths, longest).min().clip(longest / _RANGE, longest)
    length = jnp.sqrt(shortest) * jnp.sqrt(longest)
    widths = lax.stop_gradient(jnp.abs(jnp.vstack([piece.matrix for piece in pieces])).max(0))
    columns = jnp.where(widths > 0, widths, 1)

    def scaled(piece: _Piece) -> _Piece:
        counts = (piece.scale != 0) & (piece.constant < _NEVER_BINDS * longest)
        return piece._replace(
            matrix=jnp.where(counts[:, None], piece.matrix / columns, 0),
            constant=jnp.where(counts, piece.constant, longest) / length,
            scale=jnp.where(counts, piece.scale / length, 0),
        )

    blocks, places = _stacked([scaled(piece) for piece in pieces])
    unit = length / columns[:p]
    return Program(blocks, unit, shortest / length, longest / length, widths == 0, places)


def _pieces(inequalities: Sequence[Inequality], p: int) -> list[_Piece]:
    n = p + sum(part.matrix is not None and part.slopes is not None for part in inequalities)
    heights, pieces = iter(range(p, n)), []

    def padded(matrix: Array, head: bool = False) -> Array:
        return jnp.pad(matrix, ((int(head), 0), (0, n - p)))

    for owner, inequality in enumerate(inequalities):
        M, slopes, bound, q = inequality.matrix, inequality.slopes, inequality.bound, inequality.q
        rotation = None
        if M is not None and M.ndim == 0:
            M = M * jnp.eye(p)
        elif M is not None and q == 2 and len(M) > p:
            rotation = linalg.qr(M)[0]
            M = gram(rotation, M)
        if M is None:
            assert slopes is not None
            pieces.append(_Piece(-padded(slopes), bound, None, owner))
        elif slopes is None:
            pieces.append(_Piece(padded(M, q == 2), bound, q, owner, rotation))
        else:
            # One cone ‖Mβ‖ ≤ height serves every row, which becomes a half-space.
            size = lax.stop_gradient(jnp.maximum(jnp.abs(M).max(), jnp.abs(slopes).max()))
            height = size * (jnp.arange(n) == next(heights))
            cone = padded(M, True).at[0].set(-height)
            pieces.append(_Piece(cone, jnp.zeros(1), q, owner, rotation))
            pieces.append(_Piece(height - padded(slopes), bound, None, owner))
    return pieces


def _normalized(piece: _Piece) -> _Piece:
    """Each constraint with a largest entry of 1, or with a scale of 0 if it says nothing."""
    sizes = lax.stop_gradient(jnp.abs(piece.matrix).max(1))
    size = sizes if piece.q in (None, math.inf) else sizes.max(keepdims=True)
    is_on = piece.constant < jnp.inf
    scale = jnp.where(is_on & (size > 0), 1 / size, 0)
    constant = jnp.where(is_on, piece.constant, 0) * scale
    return piece._replace(matrix=piece.matrix * scale[:, None], constant=constant, scale=scale)


def _stacked(pieces: list[_Piece]) -> tuple[tuple[Constraints, ...], list[tuple[_Piece, int, int]]]:
    """Pieces of one kind share a block, so that compilation does not grow with their number."""
    groups = [[piece for piece in pieces if piece.q == q] for q in (2, None, math.inf)]
    groups += [[piece] for piece in pieces if piece.q not in (2, None, math.inf)]
    sides = sum(
        len(piece.matrix) * (1 if piece.q is None else 2) for piece in pieces if piece.q != 2
    )
    blocks, places = [], []
    for group in filter(None, groups):
        q, matrices = group[0].q, [piece.matrix for piece in group]
        if q == 2:
            rows = max(map(len, matrices))
            matrices = [jnp.pad(matrix, ((0, rows - len(matrix)), (0, 0))) for matrix in matrices]
        places += [
            (piece, len(blocks), sum(map(len, matrices[:k]))) for k, piece in enumerate(group)
        ]
        matrix = jnp.concatenate(matrices)
        constant = jnp.concatenate([piece.constant for piece in group])
        if q == 2:
            # Many rows would press the path against a lightly weighted cone, where it stalls.
            weight = max(2.0, sides / 10)
            blocks.append(SecondOrderCones(matrix=matrix, constant=constant, weight=weight))
        elif q is None or q == math.inf:
            blocks.append(Rows(matrix=matrix, constant=constant, two_sided=q is not None))
        else:
            blocks.append(Power(matrix=matrix, constant=constant, q=q))
    return tuple(blocks), places


def factor(A: Array, is_equality: Array) -> Array:
    """M with MᵀM near a semidefinite A, whose derivative keeps that so, or turns A's null space."""
    A, change = lax.stop_gradient(A), A - lax.stop_gradient(A)
    diagonal = jnp.abs(jnp.diag(A))
    own = jnp.sqrt(jnp.where(diagonal > 0, diagonal, diagonal.max()))

    def balanced(scale: Array) -> Array:
        return safe.divide(A, scale * scale[:, None])

    # Balancing would magnify diagonal entries that are only rounding noise.
    shifted = balanced(own) + _NEGATIVE_EIGENVALUE * len(A) * jnp.eye(len(A))
    scale = jnp.where(safe.all_finite(linalg.cholesky(shifted)), own, own.max())
    values, vectors = linalg.eigh(balanced(scale))
    least = NULL_EIGENVALUE * values[-1]
    roots = jnp.sqrt(jnp.where(values > least, values, jnp.where(is_equality, 0, least)))[:, None]
    turn = dot(safe.divide(vectors.T, roots * scale), change)
    return roots * vectors.T * scale + jnp.where(is_equality, turn, turn / 2)
