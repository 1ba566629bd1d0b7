"""The function of a sweep, with the arguments that all cases share."""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np

from jaxbounds._numerics.host_numbers import keeping_digits
from jaxbounds._sweep.cases import Case, Layout, as_numbers, origin, pack_shared


class Task:
    """`points` has every combination of the grid, as one equally long array for each name."""

    def __init__(
        self, fn: Callable[..., Any], shared: dict[str, Any], grid: Mapping[str, Any], key: Any
    ):
        self.fn, self.shared, self.key = fn, shared, key
        self.common = pack_shared({"shared": shared, "key": key})
        self.axes = {name: _grid_axis(name, values) for name, values in grid.items()}
        indices = np.indices([len(values) for values in self.axes.values()])
        self.points = {n: self.axes[n][i.ravel()] for n, i in zip(grid, indices, strict=True)}
        self.grid_shape = (indices[0].size,) if grid else ()
        self._point_origins = [origin(next(iter(values))) for values in grid.values()]

    def arrays(self, own: list[Any], point: tuple[int, ...]) -> list[Any]:
        """Those of one call: the shared ones, a case's own, and those at an index of the grid."""
        return [*self.common.arrays, *own, *(values[point] for values in self.points.values())]

    def origins(self, own: tuple[str, ...]) -> list[str]:
        return [*self.common.origins, *own, *self._point_origins]

    def call(self, layout: Layout, position: Any, *arrays: Any) -> Any:
        remaining = iter(arrays)
        common, case = self.common.layout.arguments(remaining), layout.arguments(remaining)
        key = {} if self.key is None else {"key": jax.random.fold_in(common["key"], position)}
        point = dict(zip(self.points, remaining, strict=True))
        return self.fn(**case, **common["shared"], **point, **key)

    def call_eagerly(self, case: Case, point: tuple[int, ...]) -> Any:
        """As a plain loop would."""
        arrays = list(map(_as_given, self.arrays(case.arrays, point), self.origins(case.origins)))

        def attempt(on_host: dict[int, Any]) -> Any:
            given = (
                on_host[k] if k in on_host else jax.device_put(a) for k, a in enumerate(arrays)
            )
            return self.call(case.layout, case.position, *given)

        on_host = {k: array for k, array in enumerate(arrays) if not isinstance(array, jax.Array)}
        return keeping_digits(attempt, on_host)


def _as_given(array: np.ndarray, origin: str) -> Any:
    if origin == "python":
        return array.item()
    return jax.device_put(array) if origin == "jax" else array


def _grid_axis(name: str, given: Any) -> np.ndarray:
    values = as_numbers(f"grid[{name!r}]", given)
    if values.ndim == 0 or len(values) == 0 or values.dtype.kind not in "fiub":
        raise ValueError(f"grid needs a list of numbers for {name}, got {given!r}.")
    return values
