"""The function of a sweep, with the arguments that all cases share."""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np

from jaxbounds._numerics.host_numbers import keeping_digits
from jaxbounds._sweep.cases import Case, Layout, pack_shared


class Task:
    """`points` has every combination of the grid, as one equally long array for each name."""

    def __init__(
        self, fn: Callable[..., Any], shared: dict[str, Any], grid: Mapping[str, Any], key: Any
    ):
        self.fn, self.shared, self.key = fn, shared, key
        self.common = pack_shared({"shared": shared, "key": key})
        indices = np.indices([len(values) for values in grid.values()])
        self.points = {name: grid[name][i.ravel()] for name, i in zip(grid, indices, strict=True)}
        self.grid_shape = (indices[0].size,) if grid else ()

    def arrays(self, own: list[Any], point: tuple[int, ...]) -> list[Any]:
        """Those of one call: the shared ones, a case's own, and those at an index of the grid."""
        return [*self.common.arrays, *own, *(values[point] for values in self.points.values())]

    def call(self, layout: Layout, position: Any, *arrays: Any) -> Any:
        remaining = iter(arrays)
        common, case = self.common.layout.arguments(remaining), layout.arguments(remaining)
        key = {} if self.key is None else {"key": jax.random.fold_in(common["key"], position)}
        point = dict(zip(self.points, remaining, strict=True))
        return self.fn(**case, **common["shared"], **point, **key)

    def call_eagerly(self, case: Case, point: tuple[int, ...]) -> Any:
        """As a plain loop would."""
        arrays = self.arrays(case.arrays, point)

        def attempt(on_host: dict[int, Any]) -> Any:
            given = (
                on_host[k] if k in on_host else jax.device_put(a) for k, a in enumerate(arrays)
            )
            return self.call(case.layout, case.position, *given)

        # Python's integers do not overflow, and have negative powers.
        plain = (int(a) if not a.ndim and a.dtype == np.int64 else a for a in arrays)
        return keeping_digits(attempt, dict(enumerate(plain)))
