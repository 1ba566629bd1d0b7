"""Generalization bounds for linear models with side knowledge, in JAX."""

import importlib

from jaxbounds import _interrupt, _moved  # noqa: F401
from jaxbounds._classes.graph import graph_smoothness, knn_graph
from jaxbounds._classes.knowledge import (
    bounded_labels,
    energy,
    label_product,
    must_link,
    poset,
    robust_labels,
    smoothness,
    sparse_labels,
)
from jaxbounds._classes.linear_class import LinearClass
from jaxbounds._classes.manifold import manifold
from jaxbounds._classes.relative import relative
from jaxbounds._classes.shapes import (
    ball,
    coefficient_bounds,
    cone,
    ellipsoid,
    halfspaces,
    norm_constraint,
    quadratic,
)
from jaxbounds._complexity.comparison import paper_lower_bound, paper_variance_bound
from jaxbounds._complexity.covering.best import log_covering_number
from jaxbounds._complexity.covering.chaining import chaining_bound
from jaxbounds._complexity.covering.counting import log_constrained_lattice_covering
from jaxbounds._complexity.covering.lattice import log_lattice_covering
from jaxbounds._complexity.covering.volume import log_cap_covering
from jaxbounds._complexity.estimate import Estimate
from jaxbounds._complexity.finite import finite_class_bound, finite_class_complexity, l1_ball_bound
from jaxbounds._complexity.kernels import kernel_trace_bound
from jaxbounds._complexity.lower import lower_bound
from jaxbounds._complexity.monte_carlo import gaussian_complexity, rademacher_complexity
from jaxbounds._complexity.trace import (
    enclosing_ellipsoid,
    optimal_gamma,
    trace_bound,
    trace_objective,
)
from jaxbounds._linear.certify import certify
from jaxbounds._linear.covering import covering_bound
from jaxbounds._linear.descent import Descent, descend_constants, descend_gamma
from jaxbounds._linear.fit import Fit, fit
from jaxbounds._linear.minimize import CertifiedModel, minimize_bound
from jaxbounds._linear.pac_bayes import margin_pac_bayes, pac_bayes
from jaxbounds._linear.penalty import complexity_penalty
from jaxbounds._linear.ridge import Ridge, ridge
from jaxbounds._risk.calculus import (
    expected_complexity_bound,
    expected_complexity_interval,
    finite_class_lemma,
    gaussian_from_rademacher,
    rademacher_from_gaussian,
    transformed_complexity,
)
from jaxbounds._risk.certificate import Certificate
from jaxbounds._risk.classical import (
    hard_margin_bound,
    realizable_vc_bound,
    soft_margin_bound,
    vc_bound,
)
from jaxbounds._risk.holdout import (
    holdout_bound,
    holdout_certificate,
    holdout_loss_bound,
    kl_inverse,
)
from jaxbounds._risk.losses import absolute_loss, ramp_loss, squared_loss
from jaxbounds._risk.planning import labels_needed
from jaxbounds._risk.rademacher import risk_bound
from jaxbounds._risk.scalar import Interval
from jaxbounds._risk.sharing import best_of
from jaxbounds._solvers.result import Support
from jaxbounds._solvers.support import support
from jaxbounds._study.choose_rows import choose_rows
from jaxbounds._study.compare import compare
from jaxbounds._study.entry import Entry, load
from jaxbounds._study.features import FeatureMap
from jaxbounds._study.preparation import Preparation, prepare
from jaxbounds._study.report import Report
from jaxbounds._sweep.run import sweep
from jaxbounds._tables.read import read_table

__version__ = "0.2.0"

__all__ = [
    "Certificate",
    "CertifiedModel",
    "Descent",
    "Entry",
    "Estimate",
    "FeatureMap",
    "Fit",
    "Interval",
    "LinearClass",
    "Preparation",
    "Report",
    "Ridge",
    "Support",
    "absolute_loss",
    "ball",
    "best_of",
    "bounded_labels",
    "certify",
    "chaining_bound",
    "choose_rows",
    "coefficient_bounds",
    "compare",
    "complexity_penalty",
    "cone",
    "covering_bound",
    "descend_constants",
    "descend_gamma",
    "ellipsoid",
    "enclosing_ellipsoid",
    "energy",
    "expected_complexity_bound",
    "expected_complexity_interval",
    "finite_class_bound",
    "finite_class_complexity",
    "finite_class_lemma",
    "fit",
    "gaussian_complexity",
    "gaussian_from_rademacher",
    "graph_smoothness",
    "halfspaces",
    "hard_margin_bound",
    "holdout_bound",
    "holdout_certificate",
    "holdout_loss_bound",
    "kernel_trace_bound",
    "kl_inverse",
    "knn_graph",
    "l1_ball_bound",
    "label_product",
    "labels_needed",
    "load",
    "log_cap_covering",
    "log_constrained_lattice_covering",
    "log_covering_number",
    "log_lattice_covering",
    "lower_bound",
    "manifold",
    "margin_pac_bayes",
    "minimize_bound",
    "must_link",
    "norm_constraint",
    "optimal_gamma",
    "pac_bayes",
    "paper_lower_bound",
    "paper_variance_bound",
    "poset",
    "prepare",
    "quadratic",
    "rademacher_complexity",
    "rademacher_from_gaussian",
    "ramp_loss",
    "read_table",
    "realizable_vc_bound",
    "relative",
    "ridge",
    "risk_bound",
    "robust_labels",
    "smoothness",
    "soft_margin_bound",
    "sparse_labels",
    "squared_loss",
    "support",
    "sweep",
    "trace_bound",
    "trace_objective",
    "transformed_complexity",
    "vc_bound",
]


def __getattr__(name: str) -> object:
    # These load heavy or optional libraries, so they wait until they are used.
    if name in ("networks", "plot", "sklearn"):
        return importlib.import_module(f"jaxbounds.{name}")
    raise AttributeError(f"module 'jaxbounds' has no attribute {name!r}")
