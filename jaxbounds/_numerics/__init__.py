"""Input checks, precision, safe norms, factorizations and special functions."""
