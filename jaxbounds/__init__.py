"""Generalization bounds for linear models with side knowledge, in JAX."""

from jaxbounds._classes.graph import knn_graph
from jaxbounds._classes.knowledge import (
    bounded_labels,
    energy,
    graph_smoothness,
    label_product,
    must_link,
    poset,
    robust_labels,
    smoothness,
    sparse_labels,
)
from jaxbounds._classes.linear_class import LinearClass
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
from jaxbounds._complexity.covering.cap import log_cap_fraction
from jaxbounds._solvers.result import Support
from jaxbounds._study.features import FeatureMap
from jaxbounds._study.preparation import Preparation, prepare

__all__ = [
    "FeatureMap",
    "LinearClass",
    "Preparation",
    "Support",
    "ball",
    "bounded_labels",
    "coefficient_bounds",
    "cone",
    "ellipsoid",
    "energy",
    "graph_smoothness",
    "halfspaces",
    "knn_graph",
    "label_product",
    "log_cap_fraction",
    "must_link",
    "norm_constraint",
    "poset",
    "prepare",
    "quadratic",
    "relative",
    "robust_labels",
    "smoothness",
    "sparse_labels",
]
