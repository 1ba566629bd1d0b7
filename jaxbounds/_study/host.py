"""Where and how precisely JAX computes for a study."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import jax
from jaxlib import xla_client

from jaxbounds._numerics.precision import enable_x64


@functools.cache
def host_device() -> Any:
    """A CPU with a client of its own. Asking JAX for its CPU would start every backend."""
    return xla_client.make_cpu_client().local_devices()[0]


@contextlib.contextmanager
def on_the_host() -> Iterator[None]:
    with enable_x64(True), jax.default_device(host_device()):
        yield
