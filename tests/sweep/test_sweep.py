"""Cases, shared arguments, keys and grids reach the function as in a plain loop."""

from dataclasses import make_dataclass

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import jaxbounds as jb
from jaxbounds._sweep.cases import Packer
from tests.sweep.samples import close


@pytest.mark.parametrize("make_key", [jax.random.key, jax.random.PRNGKey])
def test_each_case_gets_the_key_of_its_index(make_key):
    key = make_key(3)
    result = jb.sweep(lambda key: jax.random.bits(key), [{}] * 5, key=key, batch_size=2)
    assert result.tolist() == [int(jax.random.bits(jax.random.fold_in(key, i))) for i in range(5)]


def test_cases_hold_pytrees_numbers_lists_frames_keys_and_text():
    def mixed(F, beta, scale, sign, key):
        return {"up": 1, "down": -1}[sign] * scale * F.violation(beta), jax.random.bits(key)

    key = jax.random.key(0)
    cases = [
        {"F": jb.ball(1.0), "beta": [3, 4], "scale": 2, "sign": "up", "key": key},
        {
            "F": jb.ball(2.0, q=1),
            "beta": pd.Series([3, 4]),
            "scale": 0.5,
            "sign": "down",
            "key": key,
        },
    ]
    values, bits = jb.sweep(mixed, cases)
    close(values, [8, -2.5])
    assert bits.tolist() == [int(jax.random.bits(key))] * 2


def test_dataclasses_of_one_shape_do_not_share_a_layout():
    kinds = [jax.tree_util.register_dataclass(make_dataclass(name, ["x"])) for name in "AB"]
    first, second = (Packer((), False)({"it": kind(1.0)}, 0, False).layout for kind in kinds)
    assert first != second


def test_shared_values_that_are_not_arrays_are_static():
    def repeated(x, times, F):
        return jnp.full(times, x * F.constants[0])

    for times in (2, 3):
        result = jb.sweep(repeated, [{"x": 1.5}], shared={"times": times, "F": jb.ball(2.0)})
        assert result.tolist() == [[3.0] * times]


def test_a_sweep_sees_what_changed_since_the_last_one():
    weights, setting = np.ones(2), {"shift": 0.0}

    def fn(x):
        return (x * weights).sum() + setting["shift"]

    assert jb.sweep(fn, [{"x": 1.0}]) == 2
    weights[0] = 2
    assert jb.sweep(fn, [{"x": 1.0}]) == 3
    setting["shift"] = 1.0
    assert jb.sweep(fn, [{"x": 1.0}]) == 4


def test_a_generator_may_reuse_its_buffer():
    def cases(buffer):
        for buffer[:] in range(4):
            yield {"x": buffer}

    assert jb.sweep(lambda x: x[0], cases(np.zeros(2, np.float32))).tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize("count", [2, 11])
def test_a_grid_adds_axes(count):
    a, b = np.arange(count), np.array([1.0, 10.0, 100.0])
    result = jb.sweep(lambda x, b, a: x + a * b, [{"x": 0.25}, {"x": 0.5}], grid={"a": a, "b": b})
    close(result, np.array([0.25, 0.5])[:, None, None] + a[:, None] * b)


def test_a_frame_has_the_names_of_the_cases_and_the_grid():
    def fn(x, c):
        return {"product": x * c, "pair": jnp.stack([x, c])}

    cases = {"one": {"x": 1.0}, "two": {"x": 2.0}}
    frame = jb.sweep(fn, cases, grid={"c": [0.1, 3.0]}, frame=True)
    assert frame.index.names == ["case", "c"]
    assert frame.loc["two", 3.0].to_dict() == {"pair[0]": 2, "pair[1]": 3, "product": 6}
    plain = jb.sweep(lambda x: -x, iter(cases.items()), frame=True)
    assert plain["result"].to_dict() == {"one": -1, "two": -2}


def test_sparse_rows_count_as_their_dense_form():
    cases = [{"X": sparse.eye_array(n, 2).tocsr()} for n in (2, 3)]
    result = jb.sweep(
        lambda X, U, mask: (X @ U).sum() / mask.sum(), cases, shared={"U": cases[0]["X"]}
    )
    close(result, [1, 2 / 3])
