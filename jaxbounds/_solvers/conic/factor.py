"""Forming and solving the Newton equations H dx = r."""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxbounds._numerics.linalg import one_at_a_time_on_cpu
from jaxbounds._numerics.precision import dot, eps

Solve = Callable[[Array], Array]

# OpenBLAS gives larger triangular solves to spinning threads: very slow on a busy machine.
_UNTHREADED_ENTRIES = 1023


def folded_indices(n: int) -> tuple[np.ndarray, np.ndarray]:
    """Rows and columns that lay the upper triangle of an n × n matrix into half of a rectangle."""
    row, place = np.indices(((n + 1) // 2, n + 1))
    right = place > row
    return np.where(right, row, n - 1 - row), np.where(right, place - 1, n - 1 - place)


def unfolded(folded: Array) -> Array:
    """A matrix with that upper triangle. Its other entries mean nothing."""
    n = folded.shape[1] - 1
    return jnp.concatenate([folded[:, 1:], folded[: n // 2, :n][::-1, ::-1]])


def cholesky_solver(H: Array) -> Solve:
    """Solves with H, of which it reads the upper triangle."""
    upper = _upper_factor(H)
    return lambda r: _solve(upper, r)


def _lower_factor(H: Array, roundings: int) -> Array:
    # The diagonal is raised by its rounding, and from 0 to 1, so that a factor exists.
    # The transpose is LAPACK's own layout, which saves a copy.
    raised = jnp.where(jnp.eye(len(H), dtype=bool), H * (1 + roundings * eps(H)) + (H == 0), H)
    return lax.linalg.cholesky(raised.T, symmetrize_input=False)


@one_at_a_time_on_cpu
def _upper_factor(H: Array) -> Array:
    return _lower_factor(H, 1).T


@one_at_a_time_on_cpu
def _solve(upper: Array, r: Array) -> Array:
    half = lax.linalg.triangular_solve(upper.T, r[:, None], left_side=True, lower=True)
    return lax.linalg.triangular_solve(upper.T, half, left_side=True, lower=True, transpose_a=True)[
        :, 0
    ]


@one_at_a_time_on_cpu
def inverse_root(H: Array) -> Array:
    """Upper triangular T with TTᵀ ≈ H⁻¹."""
    n, lower = len(H), _lower_factor(H, 8)
    width = n if n > 128 else min(n, _UNTHREADED_ENTRIES // n)
    slices = jnp.eye(-(-n // width) * width, n, dtype=H.dtype).reshape(-1, width, n)

    def solve(rows: Array) -> Array:
        return lax.linalg.triangular_solve(lower, rows.T, left_side=True, lower=True).T

    return lax.map(solve, slices).reshape(-1, n)[:n]


def root_solver(root: Array) -> Solve:
    return lambda r: dot(root, dot(r, root))
