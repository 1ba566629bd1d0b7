"""A batched interior-point method for any convex class. docs/solver.md has the method."""

from jaxbounds._solvers.conic.support import conic_support

__all__ = ["conic_support"]
