"""One public function, as the contract test sees it."""

import importlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest


@dataclass(frozen=True)
class Case:
    """`function(**arguments)` calls the library and returns one scalar.

    `arguments` are float64 arrays or numbers, good ones, away from any kink. Everything else
    (keys, pairs, labels) is closed over. The first argument is the one that gets a NaN.
    """

    name: str
    function: Callable
    arguments: dict
    # False where a derivative raises.
    differentiable: bool = True
    # Of the gradient against finite differences, relative.
    tolerance: float = 1e-5
    # True where random draws differ between float32 and float64.
    draws_by_type: bool = False


def normal(seed, *shape):
    return np.random.default_rng(seed).normal(size=shape)


def all_cases():
    paths = sorted(Path(__file__).parent.glob("cases_*.py"))
    modules = [importlib.import_module(f"tests.contract.{path.stem}") for path in paths]
    return [case for module in modules for case in module.CASES]


def each_case():
    return pytest.mark.parametrize("case", all_cases(), ids=lambda case: case.name)


def arrays(case, dtype):
    return {name: np.asarray(value, dtype) for name, value in case.arguments.items()}


def of_dict(case):
    return lambda arguments: case.function(**arguments)
