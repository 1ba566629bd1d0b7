"""For code that runs both in NumPy, which compiles nothing and starts no device, and in JAX."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxbounds._numerics.precision import Tree


def namespace(*trees: Any) -> Any:
    """NumPy, unless a leaf is a JAX array."""
    return jnp if any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(trees)) else np


def while_loop(goes_on: Callable[[Tree], Any], step: Callable[[Tree], Tree], state: Tree) -> Tree:
    if namespace(state) is jnp:
        return jax.lax.while_loop(goes_on, step, state)
    with np.errstate(all="ignore"):
        while goes_on(state):
            state = step(state)
    return state
