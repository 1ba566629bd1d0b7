import jax
import numpy as np

from jaxbounds._verified.rank import has_rank_at_most


def test_one_last_digit_raises_the_exact_rank():
    rng, at_most = np.random.default_rng(0), jax.jit(has_rank_at_most)
    with jax.enable_x64(True):
        for rank in (0, 1, 2, 3, 4) * 4:
            M = rng.integers(-(2**24), 2**24, (7, rank)) @ rng.integers(-(2**24), 2**24, (rank, 5))
            M = np.ldexp(M, rng.integers(-500, 400, (7, 1)) + rng.integers(-560, 400, 5))
            assert at_most(M, rank) and (rank == 0 or not at_most(M, rank - 1))
            M[3, 2] = np.nextafter(M[3, 2], np.inf)
            assert at_most(M, rank + 1) and not at_most(M, rank)
