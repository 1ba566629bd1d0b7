import jax
import numpy as np

from jaxbounds._verified.rank import has_rank_at_most


def test_one_last_digit_raises_the_exact_rank():
    rng = np.random.default_rng(0)

    def at_most(M, rank):
        # Half of the digits on either side.
        mantissas, exponents = np.frexp(M)
        left = np.ldexp(np.round(mantissas * 2**26), exponents - 26)
        return jax.jit(has_rank_at_most)(np.stack([left, left - M]), rank)

    with jax.enable_x64(True):
        for rank in (0, 1, 2, 3, 4) * 4:
            M = rng.integers(-(2**24), 2**24, (7, rank)) @ rng.integers(-(2**24), 2**24, (rank, 5))
            M = np.ldexp(M, rng.integers(-500, 400, (7, 1)) + rng.integers(-560, 400, 5))
            assert at_most(M, rank) and (rank == 0 or not at_most(M, rank - 1))
            M[3, 2] = np.nextafter(M[3, 2], np.inf)
            assert at_most(M, rank + 1) and not at_most(M, rank)
