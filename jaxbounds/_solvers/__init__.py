"""Convex optimization over a class: the best γ and the support function."""
