"""Factorizations that are safe under `vmap`. None of them is ever differentiated."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

import jax
import jax.numpy as jnp
from jax import Array, lax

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
        return lax.platform_dependent(*lax.stop_gradient(arrays), cpu=looped, default=function)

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

    return lax.platform_dependent(identity, cpu=in_slices, default=solve)


@one_at_a_time_on_cpu
def qr(A: Array) -> tuple[Array, Array]:
    """The thin QR factorization."""
    Q, R = lax.linalg.qr(A, full_matrices=False)
    return Q, R


@one_at_a_time_on_cpu
def eigh(A: Array) -> tuple[Array, Array]:
    """Ascending eigenvalues and their vectors. The values are NaN where A is not finite."""
    good = jnp.isfinite(A).all()
    vectors, values = lax.linalg.eigh(jnp.where(good, A, 0))
    return jnp.where(good, values, jnp.nan), vectors
