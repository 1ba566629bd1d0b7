"""Forming and solving the Newton equations H dx = r."""

import functools
from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxbounds._numerics import linalg
from jaxbounds._numerics.precision import dot, eps

Solve = Callable[[Array], Array]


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


def _raised(H: Array, roundings: int) -> Array:
    """The diagonal is raised by its rounding, and from 0 to 1, so that a factor exists."""
    return jnp.where(jnp.eye(len(H), dtype=bool), H * (1 + roundings * eps(H)) + (H == 0), H)


@linalg.one_at_a_time_on_cpu
def _upper_factor(H: Array) -> Array:
    # The transpose is LAPACK's own layout, which saves a copy.
    return lax.linalg.cholesky(_raised(H, 1).T, symmetrize_input=False).T


@linalg.one_at_a_time_on_cpu
def _solve(upper: Array, r: Array) -> Array:
    solve = functools.partial(lax.linalg.triangular_solve, upper.T, left_side=True, lower=True)
    return solve(solve(r[:, None]), transpose_a=True)[:, 0]


def inverse_root(H: Array) -> Array:
    """Upper triangular T with TTᵀ ≈ H⁻¹, also where H is singular by rounding."""
    return linalg.inverse_root(_raised(H, 8).T)


def root_solver(root: Array) -> Solve:
    return lambda r: dot(root, dot(r, root))
