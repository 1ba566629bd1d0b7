"""What the pictures show, read back from the axes and checked against plain NumPy."""

import dataclasses
import subprocess
import sys

import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

import jaxbounds as jb
from jaxbounds import plot

X = np.array([[3.0, 0.0], [0.0, 4.0]])
ROW = np.array([[2.0, 1.0]])


@pytest.fixture
def ax():
    return Figure().subplots()


def line(ax, start):
    (found,) = (line for line in ax.lines if line.get_label().startswith(start))
    return found.get_xydata()


def shaded(ax, points):
    """By the even-odd rule, so that holes count as outside."""
    (path,) = ax.collections[0].get_paths()
    return sum(type(path)(ring).contains_points(points) for ring in path.to_polygons()) % 2 == 1


def certificate(empirical, complexity, confidence, randomized=False):
    parts = np.array([empirical, complexity, confidence])
    return jb.Certificate(parts.sum(), *parts, 0.05, "made up", randomized, ())


def test_region_shades_the_class_and_nothing_else(ax):
    F = jb.ball(1.0) & jb.quadratic(-np.eye(2), -0.16) & jb.halfspaces([[1.0, 2.0]], 1.5)
    assert plot.region(F, limit=1.2, ax=ax) is ax
    points = np.random.default_rng(0).uniform(-1.2, 1.2, (2000, 2))
    norms = np.linalg.norm(points, axis=1)
    excess = np.max([norms - 1, 0.4 - norms, points @ [1, 2] - 1.5], axis=0)
    clear = np.abs(excess) > 0.01
    assert (shaded(ax, points) == (excess < 0))[clear].all()


@pytest.mark.parametrize("c", [1.0, 1e-3])
def test_region_draws_the_whole_ellipsoid_within_its_limits(ax, c):
    plot.region(jb.ball(2.0) & jb.energy(ROW, c), 0.25, ax=ax)
    A, curve = 0.25 * np.eye(2) / 4 + 0.75 * ROW.T @ ROW / c, line(ax, "enclosing")
    assert_allclose(np.sum(curve @ A * curve, axis=1), 1, rtol=0.02)
    assert_allclose(curve.max(0), np.linalg.inv(A).diagonal() ** 0.5, rtol=0.01)
    assert curve.max() < ax.get_xlim()[1] < 1.2 * curve.max()


def test_region_draws_an_unbounded_ellipsoid_given_a_limit(ax):
    F = jb.ball(2.0) & jb.energy(ROW, 1.0)
    with pytest.raises(ValueError, match="Pass limit"):
        plot.region(F, 0.0, ax=ax)
    curve = line(plot.region(F, 0.0, limit=3.0, ax=ax), "enclosing")
    visible = curve[(np.abs(curve) < 30).all(1)]
    assert len(visible) > 0
    assert_allclose(np.abs(visible @ ROW.T), 1, rtol=1e-3)


def test_region_leaves_an_empty_class_blank(ax):
    plot.region(jb.ball(1.0) & jb.halfspaces([[1.0, 2.0]], -5.0), limit=1.2, ax=ax)
    assert not any(drawn.filled for drawn in ax.collections)


@pytest.mark.parametrize(("index", "name"), [(0, "ball"), (1, "energy")])
def test_gamma_curve_is_the_trace_bound(ax, index, name):
    F = jb.ball(1.0) & jb.energy([[0.0, 10.0]], c=1.0)
    assert plot.gamma_curve(X, F, index=index, ax=ax) is ax
    weights, bounds = line(ax, "trace bound").T
    of_ball = 1 - weights if index else weights
    with np.errstate(divide="ignore"):
        expected = np.sqrt(9 / of_ball + 16 / (of_ball + 100 * (1 - of_ball))) / 2
    assert_allclose(bounds, expected, rtol=1e-3)
    assert_allclose(line(ax, "best"), [[weights[expected.argmin()], expected.min()]], rtol=1e-3)
    assert ax.get_xlabel().endswith(name)
    assert ax.get_ylim()[1] <= 3.001 * expected.min()


def test_complexity_curves_keep_each_value_with_its_bounds(ax):
    n = np.array([100.0, 1.0, 10.0])
    estimate = jb.Estimate(3 / n, 0 * n, 2 / n, 4 / n, 0 * n, 0 * n, n > 0, 0 * n, draws=1)
    assert plot.complexity_curves(n, lower=1 / n, estimate=estimate, upper=5 / n, ax=ax) is ax
    for label, numerator in [("lower", 1), ("Monte Carlo", 3), ("upper", 5)]:
        assert_allclose(line(ax, label), [[x, numerator / x] for x in (1, 10, 100)], rtol=1e-6)
    band = ax.collections[0].get_paths()[0].vertices
    assert set(band.prod(1).round(4)) == {2, 4}
    assert ax.get_xscale() == "log"


def test_certificate_parts_stack_up_to_the_risk(ax):
    several = {
        "small": certificate(0.125, 0.0625, 0.03125),
        "drawn": certificate(0.5, 0.25, 0.5, randomized=True),
        "unbounded": certificate(0.25, np.inf, 0.25),
    }
    assert plot.certificate_parts(several, ax=ax) is ax
    spans = [[(bar.get_x(), bar.get_width()) for bar in part[:2]] for part in ax.containers]
    assert spans == [
        [(0, 0.125), (0, 0.5)],
        [(0.125, 0.0625), (0.5, 0.25)],
        [(0.1875, 0.03125), (0.75, 0.5)],
    ]
    assert [text.get_text() for text in ax.texts] == ["0.219", "1.25, vacuous", "inf, vacuous"]
    assert ax.get_yticklabels()[1].get_text() == "drawn (randomized)"


def test_certificate_parts_add_a_reports_best_and_baseline(ax):
    rows = np.random.default_rng(0).normal(size=(100, 2))
    report = jb.compare(np.zeros(2, np.uint32), rows, rows[:, 0] > 0.5, methods="holdout")
    plot.certificate_parts(report, ax=ax)
    assert [label.get_text() for label in ax.get_yticklabels()] == ["holdout", "best"]
    last = ax.containers[-1][0]
    assert_allclose(last.get_x() + last.get_width(), report["holdout"].risk, rtol=1e-6)
    assert_allclose(line(ax, "majority")[:, 0], np.mean(rows[:, 0] > 0.5))


def swept():
    def results(x, c):
        estimate = jb.Estimate(c * x, x, c * x - 1, c * x + 2, x, x, x > 0, x, draws=1)
        bound = jb.Certificate(x / 4, x / 8, x, x, 0.05, "made up", False, ())
        return {"class": estimate, "error": bound, "bound": jnp.divide(1, x - 1), "flag": x > 0}

    return jb.sweep(results, {"$a_": {"x": 1.0}, "b$$": {"x": 2.0}}, grid={"c": [3.0]}, frame=True)


def test_data_sets_shows_each_row_s_points_and_intervals(ax):
    assert plot.data_sets(swept(), ax=ax) is ax
    assert [text.get_text() for text in ax.get_yticklabels()] == ["$a_, c = 3.0", "b$$, c = 3.0"]
    assert len(ax.get_legend().get_texts()) == 3
    for name, points in {"class": [3, 6], "error": [0.125, 0.25], "bound": [np.inf, 1]}.items():
        assert_allclose(line(ax, name), np.column_stack([points, [0, 1]]), atol=0.35, rtol=0)
        assert line(ax, name)[:, 0].tolist() == points
    bars = [bar.get_xdata().tolist() for bar in ax.lines if bar.get_marker() == "|"]
    assert bars == [[2, 5], [5, 8], [0.125, 0.25], [0.25, 0.5]]
    assert [text.get_text() for text in ax.texts] == ["inf"]


def test_no_default_figure_cuts_off_its_legend():
    rows = np.random.default_rng(0).normal(size=(100, 2))
    report = jb.compare(np.zeros(2, np.uint32), rows, rows[:, 0] > 0.5, methods="holdout")
    long_name = {"pac_bayes_with_a_prior": certificate(0.1, 0.1, 0.1, randomized=True)}
    for ax in [*map(plot.certificate_parts, (report, long_name)), plot.data_sets(swept())]:
        ax.figure.draw_without_rendering()
        corners = ax.get_legend().get_window_extent().corners()
        assert ax.figure.bbox.count_contains(corners) == 4
    plt.close("all")


def test_without_axes_each_call_gets_a_figure():
    first, second = (plot.complexity_curves([1, 2], upper=[2, 1]) for _ in range(2))
    assert first.figure is not second.figure
    plt.close("all")


BATCH = dataclasses.replace(certificate(0.1, 0.1, 0.1), risk=np.ones(3))
BAD_CALLS = {
    "has 2 features, but the class F has 3": lambda: plot.region(jb.energy(np.eye(3), 1.0)),
    "limit must be finite and above 0": lambda: plot.region(jb.ball(1.0), limit=0),
    "Pass limit": lambda: plot.region(jb.halfspaces([[1.0, 0.0]], 1.0)),
    "at least two weights": lambda: plot.gamma_curve(X, jb.ball(1.0)),
    "index must be below": lambda: plot.gamma_curve(X, jb.ball(1.0) & jb.ball(2.0), index=2),
    "nothing to draw": lambda: plot.complexity_curves([1, 2]),
    "values needs at least one": lambda: plot.complexity_curves([], upper=[]),
    "lower needs one entry for each": lambda: plot.complexity_curves([1, 2], lower=[1]),
    "batched Estimate, got list": lambda: plot.complexity_curves([1], estimate=[1.0]),
    "ax must be one": lambda: plot.complexity_curves([1], upper=[1], ax=Figure().subplots(2)),
    "from sweep": lambda: plot.data_sets({"a": [1.0]}),
    "needs 1 to 200 rows": lambda: plot.data_sets(pd.DataFrame({"a": np.ones(201)})),
    "must be some of": lambda: plot.data_sets(pd.DataFrame({"a": [1.0]}), "b"),
    "got Certificate": lambda: plot.certificate_parts(BATCH),
    "got float for 'vc'": lambda: plot.certificate_parts({"vc": 0.5}),
    "got an empty one": lambda: plot.certificate_parts({}),
    "is a batch": lambda: plot.certificate_parts({"many": BATCH}),
}


@pytest.mark.parametrize("message", BAD_CALLS)
def test_bad_input_is_named_and_opens_no_figure(message):
    figures = plt.get_fignums()
    with pytest.raises((ValueError, TypeError), match=message):
        BAD_CALLS[message]()
    assert plt.get_fignums() == figures


def test_only_plots_need_matplotlib():
    script = (
        "import sys; sys.modules['matplotlib'] = None\n"
        "import jaxbounds; print('imported')\n"
        "import jaxbounds.plot"
    )
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.stdout == "imported\n"
    assert 'pip install "jaxbounds[plot]"' in result.stderr.splitlines()[-1]


def test_the_best_bound_in_the_legend_is_rounded_up():
    X, F = [[1.2341, 0.0]], jb.ball(1.0) & jb.energy([[0.0, 10.0]], c=1.0)
    assert plot.gamma_curve(X, F).get_legend_handles_labels()[1][1].startswith("best: 1.24 at")
