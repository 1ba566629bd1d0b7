"""Tells whether today's function made a stored result."""

import functools
import hashlib
import json
import uuid
from typing import Any

import jax
import numpy as np

from jaxbounds._numerics.checks import is_traced
from jaxbounds._numerics.retrace import Snapshot, array_digest, snapshot
from jaxbounds._sweep.cases import Case, Layout
from jaxbounds._sweep.program import Runner


class Signatures:
    """A signature has the padded shapes, and a hash of the program and of all that it reads."""

    def __init__(self, runner: Runner):
        self.runner, self.task = runner, runner.task
        self._of_batch, self._stored = functools.cache(self._sign), functools.cache(self._layout)
        self._shared = functools.cache(lambda: list(map(array_digest, self.task.common.arrays)))

    def of(self, layout: Layout, case: Case) -> str:
        return self._of_batch(layout, case.origins) or self._sign_alone(layout, case)

    def is_current(self, layout: Layout, case: Case, signature: str) -> bool:
        """Whether it is today's, at the shapes that its batch was padded to."""
        stored = self._stored(layout, signature)
        return stored is not None and self.of(stored, case) == signature

    def _layout(self, layout: Layout, signature: str) -> Layout | None:
        try:
            stored = layout.resized(json.loads(signature)[0])
            self.runner.traced(stored)
        except Exception:  # Today's function may refuse those shapes.
            return None
        return stored

    def _sign(self, layout: Layout, origins: tuple[str, ...]) -> str | None:
        function, watched = self.runner.traced(layout).exact, self.runner.watched(layout, False)
        # Equal programs can leave other operations to the host, which goes by the origins.
        on_host = watched and (watched.program.summary.digest, self.task.origins(origins))
        return function and _signature(layout, function, [self._shared(), on_host])

    def _sign_alone(self, layout: Layout, case: Case) -> str:
        """No trace has the globals' digits. One on the case's own numbers has their effect."""
        case, on_host = case.padded_to(layout), []

        def call() -> list[Any]:
            points = np.ndindex(self.task.grid_shape)
            leaves = jax.tree.leaves([self.task.call_eagerly(case, point) for point in points])
            on_host.extend(array_digest(leaf) for leaf in leaves if not is_traced(leaf))
            return list(filter(is_traced, leaves))

        try:
            return _signature(layout, snapshot(call)[0], on_host)
        except Exception:  # The case is computed again, and then tells its error.
            return uuid.uuid4().hex


def _signature(layout: Layout, function: Snapshot, others: list[Any]) -> str:
    summary, numbers = function.program.summary, list(map(array_digest, function.constants))
    # Nothing tells that a callback does what it did before.
    text = uuid.uuid4().hex if summary.outside else repr((summary.digest, numbers, others))
    shapes = [slot.shape for slot in layout.slots]
    return json.dumps([shapes, hashlib.sha256(text.encode()).hexdigest()])
