"""A model whose rows influence each other is refused."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxbounds import networks
from tests.networks.tokens import KEY, TOKENS, ZERO, around, centred, masked, noisy_labels, table


def faint(w, rows):
    return table(w, rows) + 1e-3 * table(w, rows).max()


def in_bfloat16(w, rows):
    return (table(w, rows) + 0.05 * table(w, rows)[:1]).astype(jnp.bfloat16)


def beside_one_late_row(w, rows):
    return table(w, rows) - (rows == TOKENS).any() * np.arange(2)


def by_place(w, rows):
    return table(w, rows) + 0.02 * (np.arange(len(rows)) % 2)[:, None]


def two_rows_on(w, rows):
    return table(w, rows) + 1e-3 * jnp.roll(table(w, rows), 2, axis=0)


def under_an_offset(w, rows):
    return table(w, rows) + table(w, rows).mean(0) + 1e6


def by_place_under_an_offset(w, rows):
    return table(w, rows) + np.outer(np.arange(len(rows)) % 2, [0, 2]) + 1e6


def in_large_batches(w, rows):
    return centred(w, rows) if len(rows) > 5000 else table(w, rows)


def up_to_a_capacity(w, rows):
    return table(w, rows) * (jnp.cumsum(rows >= 0) <= 3000)[:, None]


def at_late_places(w, rows):
    return table(w, rows) + np.outer(np.arange(len(rows)) > 900, [0, 1])


NEAR = [faint, in_bfloat16, beside_one_late_row, by_place, two_rows_on, masked(-1e3)]
FAR = [
    under_an_offset,
    by_place_under_an_offset,
    in_large_batches,
    up_to_a_capacity,
    at_late_places,
]


@pytest.mark.parametrize("apply", NEAR + FAR)
def test_rows_that_influence_each_other_are_refused(apply):
    X, y, Q = noisy_labels()
    X[999] = TOKENS
    with pytest.raises(ValueError, match="other scores in a batch"):
        networks.certify(KEY, X[:1000], y[:1000], apply, Q, ZERO, draws=1)


def test_rows_that_share_only_a_rounding_are_welcome():
    def shifted(w, rows):
        powers = jnp.exp(table(w, rows) - table(w, rows).max())
        return jnp.log(powers / powers.sum(1, keepdims=True))

    X, y, Q = noisy_labels()
    assert networks.certify(KEY, X, y, shifted, Q, ZERO, draws=1).certificate.risk < 0.5


def test_mixing_is_judged_at_the_weights_that_are_certified():
    def gated(w, rows):
        return jnp.where(w[0] > 0, centred(w, rows), table(w, rows))

    def is_refused(seed):
        try:
            network = networks.certify(jax.random.key(seed), X, y, gated, Q, ZERO[:2], draws=1)
        except ValueError:
            return True
        assert network.params[0] <= 0
        return False

    X, y, Q = [0, 1, 1], [0, 1, 1], around(ZERO[:2], 1.0)
    assert set(map(is_refused, range(12))) == {False, True}
