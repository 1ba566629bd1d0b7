"""What belongs to a frame's rows or columns is refused if its pandas index says otherwise."""

import jax
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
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


X, Y, BALL = ROWS.reset_index(drop=True), [1, -1, 1], jb.ball(9.0)
TURNED, KEY = ROWS[NAMES[::-1]], jax.random.key(0)
CLASSES = {
    "energy": lambda: jb.energy(TURNED, 1.0),
    "smoothness": lambda: jb.smoothness(TURNED, 1.0),
    "graph_smoothness": lambda: jb.graph_smoothness(TURNED, PAIRS, 1.0),
    "poset": lambda: jb.poset(U=TURNED, pairs=PAIRS),
    "halfspaces": lambda: jb.halfspaces(TURNED, 1.0),
    "ellipsoid": lambda: jb.ellipsoid(TURNED[::-1]),
    "cone": lambda: jb.cone(np.eye(3), C[::-1], 1.0),
    "coefficient_bounds": lambda: jb.coefficient_bounds(0.0, C[::-1]),
    "relative": lambda: jb.relative(BALL & jb.energy(TURNED, 1.0)),
    "with_constants": lambda: jb.energy(TURNED, 1.0).with_constants([2.0]),
    "polars": lambda: jb.energy(pl.DataFrame(TURNED), 1.0),
    "arrow": lambda: jb.energy(pa.table(X[NAMES[::-1]]), 1.0),
}
WITH_A_CLASS = [
    lambda F: jb.trace_bound(X, F),
    lambda F: jb.rademacher_complexity(KEY, X, F),
    lambda F: jb.fit(X, Y, F, loss="hinge"),
    lambda F: jb.ridge(X, Y, F),
    lambda F: jb.minimize_bound(X, Y, F),
    lambda F: jb.certify(X, Y, [0, 0, 0], F),
    lambda F: jb.pac_bayes(X, Y, [0, 0, 0], F),
    lambda F: jb.support(F, C),
    lambda F: F.violation(C),
    lambda F: F & jb.energy(X, 1.0),
]
WITH_COEFFICIENTS = [
    lambda beta: jb.certify(X, Y, beta, BALL),
    lambda beta: jb.certify(X, [0, 1, 0], pd.DataFrame({"no": beta, "yes": -beta}), BALL),
    lambda beta: jb.covering_bound(X, Y, beta, BALL, margin=1.0, row_norm=9.0),
    lambda beta: jb.complexity_penalty(beta, X, BALL),
    lambda beta: jb.pac_bayes(X, Y, beta),
    lambda beta: jb.pac_bayes(X, Y, C, beta),
    lambda beta: jb.margin_pac_bayes(X, Y, C, prior_mean=beta, margin=1.0),
    lambda beta: jb.pac_bayes(X, Y, C, randomized=False, iid_unlabeled=X[beta.index]),
    lambda beta: jb.quadratic(ROWS.loc[beta.index]),
]


@pytest.mark.parametrize("name", CLASSES)
def test_a_class_of_features_in_another_order(name):
    F = BALL & CLASSES[name]()
    for use in WITH_A_CLASS:
        with pytest.raises(ValueError, match=r"Feature 0 is '[ac]' in .*, but '[ac]' in"):
            use(F)


@pytest.mark.parametrize("use", WITH_COEFFICIENTS)
def test_coefficients_in_another_order(use):
    with pytest.raises(ValueError, match=r"Feature 0 is 'a' in .*, but 'c' in"):
        use(C[::-1])


def test_features_in_one_order_or_without_names_pair_by_position():
    F = jb.coefficient_bounds(-np.inf, C)
    for beta in (pd.Series([5.0, 0, 0], NAMES), pd.Series([5.0, 0, 0]), [5.0, 0, 0]):
        assert F.violation(beta) == 4


def test_knowledge_names_the_mapped_features_in_their_order():
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(50, 3)), columns=NAMES)
    options = {"intercept": False, "knowledge": lambda _: jb.coefficient_bounds(0.0, C[::-1])}
    with pytest.raises(ValueError, match="'a' in the mapped rows, but 'c' in knowledge"):
        jb.compare(KEY, table, table.a > 0, **options)
