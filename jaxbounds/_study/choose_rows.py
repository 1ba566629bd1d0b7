"""Which unlabeled rows to have labelled."""

import warnings

import numpy as np
from jax import Array

from jaxbounds._classes.manifold import directions
from jaxbounds._numerics import checks
from jaxbounds._numerics.checks import Numbers
from jaxbounds._numerics.progress import progress
from jaxbounds._study.manifold_features import MOST_ROWS, learn_manifold
from jaxbounds._study.split import host_random


def choose_rows(key: Array, U: Numbers, n: int) -> np.ndarray:
    """The indices of n distinct rows of U whose labels teach `ManifoldClassifier` the most.

    They are the rows nearest to n k-means centres, in the geometry of `manifold` on kernel
    features, among up to 10,000 random rows or 2n. It runs on the host.

    Chosen rows are no random sample, so no certificate may count them. Set the rows that will
    count aside first, and leave them out of U.

    Args:
        key: A JAX random key.
        U: Raw unlabeled rows, such as embeddings, (m, p).
        n: How many to choose, at most m.

    Examples:
        >>> rng = np.random.default_rng(0)
        >>> U = np.repeat(5 * np.eye(3), 100, axis=0) + rng.normal(size=(300, 3))
        >>> print(jb.choose_rows(jax.random.key(0), U, 3) // 100)  # one from each cluster
        [0 1 2]
    """
    from sklearn.cluster import KMeans
    from sklearn.exceptions import ConvergenceWarning

    if checks.is_traced(U):
        raise TypeError("choose_rows needs a concrete U. Call it outside jit, vmap and grad.")
    random, rows = host_random(key), np.asarray(checks.matrix("U", U))
    n = checks.static_count("n", n)
    if n > len(rows):
        raise ValueError(f"n must be at most the number of rows of U, {len(rows)}, got {n}.")
    with progress("Choosing rows", delay=1), warnings.catch_warnings():
        pool = random.permutation(len(rows))[: max(MOST_ROWS, 2 * n)]
        whitened = learn_manifold(random, rows[pool]).whitened().features(rows[pool])
        points = directions(whitened, float(np.finfo(float).tiny)).astype(np.float32)
        # It warns if there are fewer than n different rows. Copies are then chosen too.
        warnings.simplefilter("ignore", ConvergenceWarning)
        means = KMeans(n, max_iter=15, random_state=random.integers(2**31)).fit(points)
    is_chosen = np.zeros(len(pool), bool)
    for centre in means.cluster_centers_:
        is_chosen[np.argmax(np.where(is_chosen, -np.inf, points @ centre))] = True
    return np.sort(pool[is_chosen])
