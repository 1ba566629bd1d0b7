"""Factorizations that are safe under `vmap`. None is differentiated, and no bound trusts one."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxbounds._numerics.device import by_platform
from jaxbounds._numerics.precision import dot, gram

Function = TypeVar("Function", bound=Callable[..., Any])

# OpenBLAS starts threads for a triangular solve of this many entries. They spin against XLA's
# own, which makes a small solve up to a thousand times slower.
_THREADED_ENTRIES = 1024
_WORTH_THREADS = 256


def one_at_a_time_on_cpu(function: Function) -> Function:
    """Makes `vmap` loop over `function` on a CPU, and leaves it batched elsewhere.

    In jaxlib 0.10.0 to 0.11.0, two batched LAPACK calls in one program can each wait for the
    other's thread for ever.
    """
    looped = jax.custom_batching.sequential_vmap(function)

    @functools.wraps(function)
    def dispatch(*arrays: Any) -> Any:
        return by_platform(*lax.stop_gradient(arrays), cpu=looped, default=function)

    return cast(Function, dispatch)


@one_at_a_time_on_cpu
def cholesky(A: Array) -> Array:
    """Lower L with LLᵀ = A, or NaN where A is not positive definite."""
    return lax.linalg.cholesky(A, symmetrize_input=False)


@one_at_a_time_on_cpu
def inverse_root(A: Array) -> Array:
    """Upper triangular T with TᵀAT = I, so TTᵀ = A⁻¹. NaN where A is not positive definite."""
    lower = lax.linalg.cholesky(A, symmetrize_input=False)
    identity = jnp.eye(len(A), dtype=A.dtype)
    solve = functools.partial(lax.linalg.triangular_solve, lower, lower=True, transpose_a=True)
    p = len(A)
    if p * p < _THREADED_ENTRIES or p > _WORTH_THREADS:
        return solve(identity)

    def in_slices(identity: Array) -> Array:
        count = -(-p // ((_THREADED_ENTRIES - 1) // p))
        slices = jnp.pad(identity, ((0, -p % count), (0, 0))).reshape(count, -1, p)
        if count == 2:
            return jnp.concatenate([solve(part) for part in slices])[:p]
        return lax.map(solve, slices).reshape(-1, p)[:p]

    return by_platform(identity, cpu=in_slices, default=solve)


@one_at_a_time_on_cpu
def qr(A: Array) -> tuple[Array, Array]:
    """The thin QR factorization."""
    Q, R = by_platform(A, cpu=lambda A: tuple(jnp.linalg.qr(A)), default=_qr_by_products)
    return Q, R


def _qr_by_products(A: Array) -> tuple[Array, Array]:
    """Q = I − YTYᵀ from the reflectors Y (compact WY). A GPU's own routine loops over a batch."""
    packed, tau = jnp.linalg.qr(A, mode="raw")
    identity = jnp.eye(len(A), len(tau), dtype=A.dtype)
    Y = jnp.tril(packed.T[:, : len(tau)], -1) + identity
    # T⁻¹ = diag(1/τ) + triu(YᵀY, 1), with its rows times τ, which may be 0.
    right = tau[:, None] * Y[: len(tau)].T
    right = lax.linalg.triangular_solve(
        tau[:, None] * gram(Y), right, left_side=True, unit_diagonal=True
    )
    return identity - dot(Y, right), jnp.triu(packed.T[: len(tau)])


@one_at_a_time_on_cpu
def eigh(A: Array) -> tuple[Array, Array]:
    """Ascending eigenvalues and their vectors. The values are NaN where A is not finite."""
    good = jnp.isfinite(A).all()
    vectors, values = lax.linalg.eigh(jnp.where(good, A, 0))
    return jnp.where(good, values, jnp.nan), vectors


@one_at_a_time_on_cpu
def svd(M: Any) -> tuple[Array, Array, Array]:
    """The thin singular value decomposition."""
    left, singular, axes = jnp.linalg.svd(M, full_matrices=False)
    return left, singular, axes


def cholesky_solver(A: Array) -> Callable[[Array], Array]:
    """Solves with A, of which it reads the upper triangle. That layout saves LAPACK a copy."""
    factor = one_at_a_time_on_cpu(lambda A: lax.linalg.cholesky(A.T, symmetrize_input=False).T)

    @one_at_a_time_on_cpu
    def solve(upper: Array, r: Array) -> Array:
        half = functools.partial(lax.linalg.triangular_solve, upper.T, left_side=True, lower=True)
        return half(half(r[:, None]), transpose_a=True)[:, 0]

    return functools.partial(solve, factor(A))
