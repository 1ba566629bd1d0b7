"""What belongs to a frame's rows or columns is refused if its pandas index says otherwise."""

import jax
import numpy as np
import pandas as pd
import pytest

import jaxbounds as jb

NAMES = ["a", "b", "c"]
ROWS = pd.DataFrame([[2.0, 1, 0], [1, 3, 0.5], [0, 0.5, 4]], NAMES, NAMES)
PAIRS = pd.DataFrame([[0, 1], [1, 2], [0, 2]], NAMES)
C = pd.Series([1.0, 2, 3], NAMES)
KERNELS = {"K_XX": ROWS, "radius": 1.0, "K_XU": ROWS, "K_UU": ROWS, "c": 0.1, "operator": ROWS}


def kernel_bound(name):
    return lambda given: jb.kernel_trace_bound(**KERNELS | {name: given})


BY_ROW = {
    "halfspaces": (lambda c: jb.halfspaces(ROWS, c), C),
    "norm_constraint": (lambda c: jb.norm_constraint(ROWS, c, q=np.inf), C),
    "coefficient_bounds": (lambda c: jb.coefficient_bounds(-C, c), C),
    "bounded_labels": (lambda c: jb.bounded_labels(ROWS, c), C),
    "robust_labels": (lambda c: jb.robust_labels(ROWS, c, 0.1), C),
    "poset": (lambda c: jb.poset(ROWS, PAIRS, c), C),
    "must_link": (lambda c: jb.must_link(ROWS, PAIRS, c), C),
    "label_product": (lambda c: jb.label_product(ROWS, PAIRS, c), C),
    "edge weights": (lambda weights: jb.graph_smoothness(ROWS, PAIRS, 1.0, weights), C),
    "adjacency": (lambda U: jb.graph_smoothness(U, ROWS, 1.0), ROWS),
    "K_XU": (kernel_bound("K_XU"), ROWS),
}
BY_COLUMN = {
    "cone": lambda M: jb.cone(M, C, 1.0),
    "smoothness": lambda operator: jb.smoothness(ROWS, 1.0, operator),
    "adjacency": lambda W: jb.graph_smoothness(ROWS, W, 1.0),
    **{name: kernel_bound(name) for name in ("K_XX", "K_XU", "K_UU", "operator")},
}


def assert_same(first, second):
    jax.tree.map(np.testing.assert_array_equal, first, second)


@pytest.mark.parametrize("name", BY_ROW)
def test_rows_in_another_order(name):
    make, given = BY_ROW[name]
    with pytest.raises(ValueError, match=r"different indexes.*\.loc\["):
        make(given[::-1])
    assert_same(make(given[::-1].loc[NAMES]), make(given.to_numpy()))


@pytest.mark.parametrize("name", BY_COLUMN)
def test_columns_in_another_order(name):
    make, given = BY_COLUMN[name], ROWS[NAMES[::-1]]
    with pytest.raises(ValueError, match=r"The columns of .* different indexes"):
        make(given)
    assert_same(make(given[NAMES]), make(ROWS.to_numpy()))
