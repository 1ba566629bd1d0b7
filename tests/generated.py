"""Awkward samples and knowledge of one shape, so that they share their compilations."""

from typing import NamedTuple

import numpy as np
from hypothesis import strategies as st

N, M, P = 8, 12, 10


class Problem(NamedTuple):
    """Float32 numbers, which float64 reads exactly. Unused rows of X are masked, of U zero."""

    X: np.ndarray
    mask: np.ndarray
    U: np.ndarray
    radius: np.float32
    c: np.float32


def problem(seed, n, m, spread, rank, repeated, tightness):
    rng = np.random.default_rng(seed)
    # Small integers times powers of 2 keep a deficient rank exact in float32.
    mixing = rng.integers(-8, 9, size=(rank, P)) * 2.0 ** np.round(spread * rng.permutation(P) / 9)
    X, U = (rng.integers(-30, 31, size=(rows, rank)) @ mixing / 64 for rows in (N, M))
    if seed % 2:
        X = rng.normal(size=(N, P)) * np.abs(mixing).max(0)
    if repeated:
        X[1::2], U[1::2] = X[::2], U[::2]
    U[m:] = 0
    radius = 10 ** rng.uniform(-3, 3)
    c = tightness * radius**2 * np.square(U).sum() / P
    single = (np.float32(value) for value in (U, radius, c))
    return Problem(X.astype(np.float32), np.arange(N) < n, *single)


problems = st.builds(
    problem,
    seed=st.integers(0, 2**32),
    n=st.sampled_from([N, 1, 3]),
    m=st.sampled_from([M, 1, 4]),
    spread=st.sampled_from([0, 7, 20]),
    rank=st.sampled_from([P, 2, 6]),
    repeated=st.booleans(),
    tightness=st.sampled_from([0.3, 0.0, 1e-14, 1e-9, 1e-5, 1e-2, 3.0, 1e4]),
)
