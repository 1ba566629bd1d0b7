"""`jaxbounds demo`: a tour on scikit-learn's bundled data."""

import functools
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import numpy as np
import optax
from sklearn import datasets

import jaxbounds as jb
from jaxbounds._numerics.figures import DOWN, UP, four_decimals
from jaxbounds._numerics.progress import progress
from jaxbounds._numerics.retrace import retraced

LABELLED, UNLABELED, FEATURES = 200, 150, 30
DRAWS, SUBSAMPLES, SUBSAMPLE_ROWS = 512, 1000, 100
RADIUS, MULTIPLE, NEIGHBOURS = 3.0, 0.3, 5


class Data(NamedTuple):
    """Labelled rows X, other rows U, and for U a score that stands for an expert's ranking."""

    name: str
    X: np.ndarray
    U: np.ndarray
    scores: np.ndarray


def load(name: str, bunch: Any) -> Data:
    """Scales and directions come from U alone, since the class must not depend on X."""
    order = np.random.default_rng(0).permutation(len(bunch.data))
    rows, target = bunch.data[order], bunch.target[order]
    X, U = rows[:LABELLED], rows[-UNLABELED:]
    # Pixels share a unit already, and some never vary.
    centre, spread = U.mean(0), 1.0 if name == "digits" else U.std(0)
    # One width for both data sets lets them share the compiled code.
    axes = np.linalg.svd((U - centre) / spread, full_matrices=False)[2][:FEATURES].T
    X, U = ((part - centre) / spread @ axes for part in (X, U))
    length = np.sqrt(np.square(U).sum(1).mean())
    X, U = (X / length).astype(np.float32), (U / length).astype(np.float32)
    return Data(name, X, U, U @ np.linalg.lstsq(U, target[-UNLABELED:])[0])


def with_ball(knowledge: jb.LinearClass) -> jb.LinearClass:
    """A term of zeros gets a positive constant. At 0 it would compile the code for equalities."""
    F = jb.relative(jb.ball(RADIUS) & knowledge)
    return F.with_constants([constant or 1.0 for constant in F.constants.tolist()])


def quadratic_classes(data: Data) -> dict[str, jb.LinearClass]:
    """Each is a weighted sum over one list of edges, so that all share their compiled code.

    The last node is a row of zeros: an edge to it charges the prediction itself.
    """
    U, rows = np.pad(data.U, ((0, 1), (0, 0))), np.arange(UNLABELED)
    order = np.argsort(data.scores)
    graphs = {
        "ball alone": (np.zeros((0, 2), int), []),
        "+ energy": (np.column_stack([rows, np.full_like(rows, UNLABELED)]), np.ones(len(rows))),
        "+ smoothness": (np.column_stack([order[:-1], order[1:]]), np.ones(len(rows) - 1)),
        "+ graph smoothness": jb.knn_graph(data.U, k=NEIGHBOURS),
    }
    classes = {}
    for name, (edges, weights) in graphs.items():
        missing = NEIGHBOURS * UNLABELED - len(edges)
        edges, weights = np.pad(edges, ((0, missing), (0, 0))), np.pad(weights, (0, missing))
        classes[name] = with_ball(jb.graph_smoothness(U, edges, MULTIPLE, weights.astype(U.dtype)))
    return classes


def linear_classes(data: Data) -> dict[str, jb.LinearClass]:
    """Rows of zeros switch the other kind off, again to share the compiled code."""
    order = np.argsort(data.scores)
    ranked = np.column_stack([order[:50], order[-50:]])

    def both(ranks: np.ndarray, sparse: np.ndarray) -> jb.LinearClass:
        return with_ball(jb.poset(ranks, ranked, MULTIPLE) & jb.sparse_labels(sparse, MULTIPLE))

    return {"+ poset": both(data.U, 0 * data.U), "+ sparse labels": both(0 * data.U, data.U)}


def interval(estimate: jb.Estimate, at_least: float) -> str:
    lower = four_decimals(max(float(estimate.lower), at_least), DOWN)
    upper = four_decimals(estimate.upper, UP)
    return f"{estimate.mean:.4f} [{lower}, {upper}]"


def estimates(X: np.ndarray, F: jb.LinearClass) -> list[str]:
    key = jax.random.key(0)
    signs = jb.rademacher_complexity(key, X, F, draws=DRAWS)
    normal = jb.gaussian_complexity(key, X, F, draws=DRAWS)
    # `lower_bound` is for signs only.
    return [interval(signs, float(jb.lower_bound(X, F))), interval(normal, 0.0)]


def bounds(X: np.ndarray, F: jb.LinearClass) -> tuple[str, str, str]:
    gamma, lower, upper = jb.optimal_gamma(X, F)[0], jb.lower_bound(X, F), jb.trace_bound(X, F)
    return f"{gamma:.3f}", four_decimals(lower, DOWN), four_decimals(upper, UP)


def certificate(bunch: Any) -> str:
    labels = bunch.target_names[bunch.target]
    report = jb.compare(jax.random.key(0), bunch.data, labels, methods=["holdout"])
    return f"Breast cancer, {len(labels)} rows: {report.best}"


def descent(X: np.ndarray, F: jb.LinearClass) -> str:
    def descend() -> jb.Descent:
        bound = functools.partial(jb.trace_bound, X, F)
        return jb.descend_gamma(bound, [0.99, 0.01], optimizer=optax.adam(0.2))

    # It runs once, so optimizing its code would take longer than its steps.
    path = retraced(descend, light=True)().path
    steps = " → ".join(f"{gamma:.3f}" for gamma in np.asarray(path)[[0, 10, 20, 50, -1], 0])
    best = jb.optimal_gamma(X, F)[0]
    return f"Adam on γ, digits with smoothness: {steps}\noptimal_gamma: {best:.3f}"


def batch(X: np.ndarray, F: jb.LinearClass) -> Callable[[], str]:
    """Compiles now. The result is to be timed when the cores are free."""
    picks = np.random.default_rng(0).random((SUBSAMPLES, len(X))).argsort(1)[:, :SUBSAMPLE_ROWS]
    Xs = jax.device_put(X[picks])
    compute = jax.jit(jax.vmap(jb.trace_bound, in_axes=(0, None)))
    compute(Xs, F).block_until_ready()

    def timed() -> str:
        start = time.perf_counter()
        values = np.asarray(compute(Xs, F))
        rate = SUBSAMPLES / (time.perf_counter() - start)
        return (
            f"{SUBSAMPLES:,} subsamples of {SUBSAMPLE_ROWS} rows in one vmap on "
            f"{jax.devices()[0].device_kind}: trace bound {values.mean():.4f} ± "
            f"{values.std():.4f}, {rate:,.0f} data sets per second"
        )

    return timed


def run(_: object = None) -> int:
    cancer = datasets.load_breast_cancer()
    every = digits, _ = load("digits", datasets.load_digits()), load("breast cancer", cancer)
    linear = {(d.name, kind): (d.X, F) for d in every for kind, F in linear_classes(d).items()}
    quadratic = {(d.name, k): (d.X, F) for d in every for k, F in quadratic_classes(d).items()}
    example = quadratic[digits.name, "+ smoothness"]
    with ThreadPoolExecutor(2) as background:
        # Nearly all the time is compiling, and the general solver's is the longest.
        solved = background.submit(lambda: {row: estimates(*linear[row]) for row in linear})
        timed = background.submit(batch, *example)
        print(certificate(cancer), end="\n\n", flush=True)
        with progress("compiling the bounds and their solvers"):
            descended = descent(*example)
            sure = {row: bounds(*sample) for row, sample in (quadratic | linear).items()}
            drawn = {row: estimates(*quadratic[row]) for row in quadratic} | solved.result()
    print(
        f"{LABELLED} labelled and {UNLABELED} unlabeled rows, {FEATURES} principal components, "
        f"radius {RADIUS:g}, knowledge at {MULTIPLE:g} of its mean on the sphere.\n"
        f"Monte Carlo: {DRAWS} draws, with 95% intervals.\n"
    )
    layout = "{:<22}{:>7}{:>9}{:>27}{:>27}{:>9}"
    print(layout.format("", "best γ", "lower", "Rademacher", "Gaussian", "trace"))
    for data in every:
        print(data.name)
        for (name, kind), (gamma, lower, upper) in sure.items():
            if name == data.name:
                print(layout.format(f"  {kind}", gamma, lower, *drawn[name, kind], upper))
    print(f"\n{descended}\n\n{timed.result()()}")
    return 0
