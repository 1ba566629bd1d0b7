"""Padding keeps the shapes few, and changes no result."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxbounds as jb
from tests.sweep.samples import by_hand, close, summary, tables


@pytest.mark.parametrize("batch_size", [None, 7])
def test_ragged_rows_take_few_traces_and_a_second_sweep_compiles_nothing(batch_size, caplog):
    chex.clear_trace_counter()
    cases, counted = tables(range(50, 250)), chex.assert_max_traces(summary, 3)
    jb.sweep(counted, iter(cases), batch_size=batch_size)
    with jax.log_compiles():
        result = jb.sweep(summary, iter(cases), batch_size=batch_size)
    assert "XLA compilation" not in caplog.text
    close(result["mean"], by_hand(cases))
    assert result["rows"].tolist() == list(range(50, 250))


def test_tables_that_differ_on_three_axes_take_few_traces():
    @chex.assert_max_traces(n=40)
    def spread(X, U, edges, mask):
        return jnp.square(X @ (U[edges[:, 0]] - U[edges[:, 1]]).sum(0)).sum() / mask.sum()

    rng = np.random.default_rng(0)
    cases = [
        {"X": rng.random((n, p)), "U": rng.random((m, p)), "edges": rng.integers(m, size=(m, 2))}
        for n, m, p in rng.integers([20, 20, 2], [600, 600, 60], (500, 3))
    ]
    result = jb.sweep(spread, cases, pad={"X": "n p", "U": "m p", "edges": "e _"})
    expected = [np.mean((c["X"] @ np.subtract(*c["U"][c["edges"].T]).sum(0)) ** 2) for c in cases]
    np.testing.assert_allclose(result, expected, rtol=1e-3)


def test_equal_shapes_are_not_padded():
    cases = tables([5, 5, 5])
    close(jb.sweep(lambda X, y, mask: y, cases), [case["y"] for case in cases])


def test_a_mask_of_the_case_is_kept():
    cases = [
        {"X": [[1.0], [2.0], [4.0]], "mask": [True, False, True]},
        {"X": [[8.0]], "mask": None},
    ]
    assert jb.sweep(lambda X, mask: X[:, 0] @ mask, cases).tolist() == [5, 8]


def test_without_a_mask_each_shape_is_a_group():
    cases = tables([4, 6, 4])
    close(jb.sweep(lambda X, y: (X.sum(1) * y).mean(), cases), by_hand(cases))


def test_shared_rows_are_not_padded():
    cases = [{"X": np.ones((3, 1))}]
    result = jb.sweep(summary, cases, shared={"y": np.arange(3.0), "mask": np.ones(3, bool)})
    assert result["mean"].tolist() == [1]


def test_a_mask_is_not_padded_without_its_rows():
    cases = [{"values": np.arange(n), "mask": np.arange(n) > 1} for n in (3, 5)]
    assert jb.sweep(lambda values, mask: values.sum(where=mask), cases).tolist() == [2, 9]


def test_padding_does_not_hide_columns_that_disagree():
    cases = [{"X": np.ones((2, 3)), "U": np.ones((2, p))} for p in (3, 2)]
    with pytest.warns(UserWarning, match="case 1: X has length 3 along axis 1, but U has 2"):
        result = jb.sweep(lambda X, U: (X @ U.T).sum(), cases, pad={"X": "_ p", "U": "_ p"})
    close(result, [12, np.nan])


def test_padding_and_x64_leave_the_library_s_draws_as_they_are():
    def estimate(X, key, mask=None):
        assert mask is None or isinstance(X, jax.Array), "the cases run one by one"
        return jb.rademacher_complexity(key, X, jb.ball(2.0), draws=64, mask=mask)

    key, cases = jax.random.key(0), [{"X": case["X"]} for case in tables([40]) + tables([70], p=9)]
    result = jb.sweep(estimate, cases, key=key, pad={"X": "n p"})
    plain = estimate(cases[0]["X"], jax.random.fold_in(key, 0))
    jax.tree.map(lambda swept, alone: close(swept[0], alone), result, plain)
