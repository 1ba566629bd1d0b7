"""One public function, as the contract test sees it."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Case:
    """`function(**arguments)` calls the library and returns one scalar.

    `arguments` are float64 arrays or numbers, good ones, away from any kink. Everything else
    (keys, pairs, labels) is closed over. The first argument is the one that gets a NaN.
    """

    name: str
    function: Callable
    arguments: dict
    # False for what is a constant to `grad`.
    differentiable: bool = True
    # Of the gradient against finite differences, relative.
    tolerance: float = 1e-5


def normal(seed, *shape):
    return np.random.default_rng(seed).normal(size=shape)
