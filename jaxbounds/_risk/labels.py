"""Which labels a bound accepts."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbounds._numerics import checks
from jaxbounds._numerics.checks import Numbers, Range


class Labels(NamedTuple):
    """The allowed values, and how to convert others."""

    allowed: Range
    advice: str

    def checked(self, y: Numbers, rows: int, mask: Array | None) -> Array:
        """One label a row. Rows that are masked out may hold anything."""
        try:
            y = checks.floats("y", y, 1)
        except TypeError as error:
            raise TypeError(f"{error} {self.advice}") from None
        if len(y) != rows:
            raise ValueError(f"y needs one label for each of the {rows} rows, got {len(y)}.")
        if not checks.is_traced((y, mask)):
            counted = y if mask is None else np.where(np.asarray(mask), np.asarray(y), 1)
            checks.within("y", counted, self.allowed, self.advice)  # type: ignore[arg-type]
        return y

    def are_valid(self, y: Array, mask: Array | None) -> Array:
        """The same test, for compiled code."""
        return jnp.all(self.allowed.holds(y), where=mask)


SIGNS = Labels(
    Range(lambda y: abs(y) == 1, "−1 or +1"),
    "Convert 0 and 1 with 2 * y - 1, and other labels with np.where(y == positive, 1, -1).",
)
REALS = Labels(checks.FINITE, "Drop the rows that have no numeric label.")


def indices(count: int) -> Labels:
    """The labels 0 to count − 1."""
    return Labels(
        Range(
            lambda y: (y >= 0) & (y < count) & (y.round() == y),
            f"a whole number from 0 to {count - 1}, one for each column of beta",
        ),
        "Convert labels with np.unique(y, return_inverse=True)[1].",
    )
