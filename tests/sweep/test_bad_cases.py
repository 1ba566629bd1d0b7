"""A bad case costs only itself, and a mistake in the call is named."""

import functools
from decimal import Decimal

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import jaxbounds as jb
from tests.sweep.samples import by_hand, close, summary, tables


def test_a_case_may_be_a_function_whose_error_costs_only_itself(tmp_path):
    buffer = np.zeros(2, np.float32)

    def load(value):
        buffer[:] = value or np.load(tmp_path / "absent.npy")
        return {"x": buffer}

    cases = {f"file {k}": functools.partial(load, k) for k in (1, 0, 3)}
    with pytest.warns(UserWarning, match=r"case 1 \(file 0\): FileNotFoundError"):
        close(jb.sweep(lambda x: x[0], cases), [1, np.nan, 3])


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"X": np.full((6, 3), np.nan)}, r"X holds NaN at index \[0, 0\]"),
        ({"X": np.array([[1, np.inf, -np.inf]] * 6)}, r"X holds ∞ at index \[0, 1\]"),
        ({"y": np.ones(5)}, "y has length 5 along axis 0, but X has 6"),
        ({"X": np.ones(6)}, "axis 1 is out of bounds"),
        ({"X": [["a"] * 3] * 6}, "X must be a rectangular array of numbers"),
        ({"X": [[1.0, 2.0], [3.0]] * 3}, "X must be a rectangular array of numbers"),
        ({"y": [2**70 + 1] * 6}, "no type of 64 bits holds all its numbers"),
        ({"y": [Decimal(2**60 + 1)] * 6}, "no type of 64 bits holds all its numbers"),
        ({"y": np.ma.masked_less(np.arange(6.0), 1)}, "masked cells would count"),
        ({"X": pd.DataFrame(np.eye(6, 3)), "y": pd.Series(range(6))[::-1]}, "different indexes"),
        ({"z": 1.0}, "unexpected keyword argument 'z'"),
    ],
)
@pytest.mark.parametrize("position", [0, 2])
def test_a_bad_case_costs_only_itself(change, cause, position):
    cases = tables([6, 6, 6, 7])
    expected = by_hand(cases)
    cases[position] |= change
    with pytest.warns(UserWarning, match=f"case {position}: .*{cause}") as caught:
        result = jb.sweep(summary, cases)
    expected[position] = np.nan
    close(result["mean"], expected)
    assert result["ok"].tolist() == [i != position for i in range(4)]
    assert len(caught) == 1


def test_the_warning_gives_the_cause_that_a_plain_call_would_raise():
    def excess(radius):
        return jb.ball(radius).violation([3.0]), True

    with pytest.warns(UserWarning, match=r"case 1 \(b\): radius must be finite and at least 0"):
        values, flags = jb.sweep(excess, {"a": {"radius": 1.0}, "b": {"radius": -1.0}})
    close(values, [2, np.nan])
    assert flags.tolist() == [True, False]
    with pytest.warns(UserWarning, match="radius must be finite and at least 0"):
        values, flags = jb.sweep(excess, [{}], grid={"radius": [1.0, -1.0]})
    assert flags.tolist() == [[True, False]]


def test_a_warning_holds_no_escape_sequence():
    with pytest.warns(UserWarning, match=r"case 1 \(\\x1b\[2J\): .*argument '\\x07'"):
        jb.sweep(lambda x: x, {"a": {"x": 1.0}, "\x1b[2J": {"x": 1.0, "\a": 1.0}})


def test_a_nan_that_the_function_means_leaves_the_rest_of_its_result():
    with pytest.warns(UserWarning, match="case 0: the function returned NaN"):
        assert jb.sweep(lambda x: (jnp.sqrt(x), x.at[0].add(3)), [{"x": [-1.0]}])[1] == [[2]]


def test_an_error_while_computing_costs_only_its_case():
    def refuse_two(x):
        if (x == 2).any():
            raise RuntimeError("not two")
        return x

    def fn(x):
        return jax.pure_callback(refuse_two, x, x, vmap_method="expand_dims")

    with pytest.warns(UserWarning, match="case 2: .*not two"):
        close(jb.sweep(fn, [{"x": float(i)} for i in range(5)]), [0, 1, np.nan, 3, 4])


@pytest.mark.parametrize(
    ("fn", "cases", "options", "message"),
    [
        (summary, [], {}, "cases is empty"),
        (summary, 3, {}, "cases must be an iterable"),
        (summary, [np.ones((2, 2))], {}, "A case must be a dict"),
        (summary, [{"X": np.ones((2, 2))}], {}, "missing 1 required"),
        (summary, tables([2]), {"key": jax.random.key(0)}, "summary takes no argument key"),
        (summary, tables([2]), {"key": 0}, "key must be one JAX random key"),
        (summary, tables([2]), {"pad": {"U": "m"}}, "takes no argument U"),
        (summary, tables([2]), {"pad": {"X": 1}}, "pad must name axes"),
        (summary, tables([2]), {"grid": {"y": 1.0}}, "grid needs a list of numbers for y"),
        (lambda a: a, [{}], {"grid": {"a": [2**60 + 1, 0.5]}}, "no type of 64 bits"),
        (summary, tables([2]), {"batch_size": 0}, "batch_size must be at least 1"),
        (lambda X, y: y, tables([2, 3]), {}, r"one shape, got \(2,\) for case 0 and \(3,\)"),
        (lambda n: 1 if n else 0, [{"n": 2}], {}, "in `shared`"),
        (
            jb.compare,
            tables([9]),
            {"key": jax.random.key(0)},
            "compare cannot be swept.*plain loop",
        ),
        (lambda X, y: jb.compare(jax.random.key(0), X, y), tables([9]), {}, "plain loop"),
        (
            lambda X, y, key: jb.compare(key, X, y),
            tables([9]),
            {"key": jax.random.key(0)},
            "on the host",
        ),
        (None, [{}], {}, "fn must be a function"),
    ],
)
def test_mistakes_are_named(fn, cases, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        jb.sweep(fn, cases, **options)
