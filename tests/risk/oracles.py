"""The formulas again, in high precision and sharing no code with the library."""

import mpmath as mp
import numpy as np

precisely = mp.workdps(60)


def exact(x):
    return x if isinstance(x, mp.mpf) else mp.mpf(float(x))


def assert_just_above(ours, truth, slack=2e-5):
    assert truth <= float(ours) <= truth * (1 + slack)


@precisely
def kl_inverse(q, budget):
    q, budget = exact(q), exact(budget)
    if q == 1 or budget == 0:
        return q
    low, high = q, mp.mpf(1)
    for _ in range(130):
        p = (low + high) / 2
        kl = (q * mp.log(q / p) if q else 0) + (1 - q) * mp.log((1 - q) / (1 - p))
        low, high = (p, high) if kl <= budget else (low, p)
    return low


@precisely
def binomial_tail(k, n, p):
    p = exact(p)
    return mp.fsum(mp.binomial(n, i) * p**i * (1 - p) ** (n - i) for i in range(k + 1))


def sample(seed, n=200, p=3, dtype=np.float32):
    """Two Gaussian clouds, apart along the first feature."""
    rng = np.random.default_rng(seed)
    y = rng.choice([-1.0, 1.0], n)
    X = rng.normal(size=(n, p))
    X[:, 0] += 2 * y
    return X.astype(dtype), y.astype(dtype)
