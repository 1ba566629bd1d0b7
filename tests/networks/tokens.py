"""A model whose risk is known: a table with a score for each token."""

import jax
import jax.numpy as jnp
import numpy as np

from jaxbounds import networks

KEY = jax.random.key(3)


# A prime, so that the last of several chunks is padded.
ROWS, TOKENS = 2111, 300


ZERO = np.zeros(TOKENS, np.float32)


def table(w, tokens):
    return jnp.stack([jnp.zeros_like(w[tokens]), w[tokens]], axis=1)


def around(mean, deviation):
    mean = np.asarray(mean, np.float32)
    return networks.Posterior(mean, np.full_like(mean, np.log(deviation)))


def noisy_labels(seed=0):
    """Tokens, their labels, and a posterior that leans to each token's usual label."""
    rng = np.random.default_rng(seed)
    X = rng.integers(TOKENS, size=ROWS, dtype=np.int32)
    y = (X % 2) ^ (rng.random(ROWS) < 0.1)
    return X, y, around(np.arange(TOKENS) % 2 - 0.5 + rng.normal(size=TOKENS) / 10, 0.3)


def centred(w, rows):
    return table(w, rows) - table(w, rows).mean(0)


def masked(score):
    return lambda w, rows: jnp.pad(centred(w, rows), ((0, 0), (0, 1)), constant_values=score)
