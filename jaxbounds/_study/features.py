"""Feature maps, learned from rows that no bound counts."""

import dataclasses
import itertools
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.spatial.distance import cdist

from jaxbounds._study.manifold_features import Manifold, ManifoldFeatures, learn_manifold
from jaxbounds._study.rows import in_chunks
from jaxbounds._tables.columns import Encoding, Number, encoded, learn_encodings
from jaxbounds._tables.frames import aligned
from jaxbounds._tables.lazy import pd

KINDS = ("linear", "rbf", "manifold", "auto")
MOST_LANDMARKS = 256
# Beside the linear one, "auto" has these. Each width is a share of the median distance.
_KERNELS = (("rbf", 1.0), ("rbf", 0.25), ("laplace", 1.0))
# On fewer rows, a neighbour graph adds nothing to the kernels of "auto".
_FEWEST_FOR_A_GRAPH = 500
# An embedding has so many columns, and none with more than this multiple of their median spread.
_FEWEST_EMBEDDING_COLUMNS, _LIKE_SPREADS = 32, 10
# Larger cells are cut to this many spreads, so that their squares stay finite.
_LARGEST_FEATURE = 1e100


@dataclass(frozen=True, eq=False)
class Scaling:
    """A shift and one factor, which give the rows it was learned on a mean squared norm of 1."""

    centre: np.ndarray
    size: float

    @classmethod
    def learn(cls, rows: np.ndarray, centred: bool) -> "Scaling":
        centre = rows.mean(0) if centred else np.zeros(rows.shape[1])
        size = float(np.sqrt(np.square(rows - centre).sum(1).mean()))
        return cls(centre, size if size > 1e-12 else 1.0)

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        return (rows - self.centre) / self.size


@dataclass(frozen=True, eq=False)
class Nystroem:
    """Features whose inner products are exp(−distance/width) on the landmarks.

    The distance is ‖x − x′‖₂² for the kernel "rbf", and ‖x − x′‖₁ for "laplace".
    """

    landmarks: np.ndarray
    width: float
    whitening: np.ndarray
    kernel: str = "rbf"

    @classmethod
    def learn(cls, landmarks: np.ndarray, kernel: str = "rbf", share: float = 1.0) -> "Nystroem":
        distances = _distances(landmarks, landmarks, kernel)
        apart = distances[distances > 1e-12]
        width = share * float(np.median(apart)) if len(apart) else 1.0
        values, vectors = np.linalg.eigh(np.exp(-distances / width))
        # Repeated landmarks give columns of zeros, so that the shape does not depend on the rank.
        values = np.where(values > 1e-8 * values[-1], values, np.inf)
        return cls(landmarks, width, (vectors / np.sqrt(values))[:, ::-1].copy(), kernel)

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        return np.exp(-_distances(rows, self.landmarks, self.kernel) / self.width) @ self.whitening


@dataclass(frozen=True, eq=False)
class Kernels:
    """The rows themselves, and beside them the scaled features of each kernel."""

    parts: tuple[tuple[Nystroem | ManifoldFeatures, Scaling], ...]

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        return np.hstack([rows, *(scaling(kernel(rows)) for kernel, scaling in self.parts)])


@dataclass(frozen=True, eq=False, repr=False)
class FeatureMap:
    """A fixed function from raw rows to a float64 matrix. `prepare` makes one; call it on rows.

    Each row is mapped by itself. With an intercept, the last feature is the constant 1.

    Attributes:
        intercept: Whether there is that feature.
    """

    _encodings: tuple[Encoding, ...]
    _steps: tuple[Scaling | Nystroem | ManifoldFeatures | Kernels, ...]
    intercept: bool

    def __call__(self, X: Any) -> np.ndarray:
        return self._mapped(aligned("X", X, self.columns))

    def _mapped(self, table: "pd.DataFrame", quiet: bool = False) -> np.ndarray:
        def features(chunk: slice) -> np.ndarray:
            rows = encoded(self._encodings, table.iloc[chunk], quiet)
            rows = rows.clip(-_LARGEST_FEATURE, _LARGEST_FEATURE)
            for step in self._steps:
                rows = step(rows)
            return np.column_stack([rows, np.ones(len(rows))]) if self.intercept else rows

        return in_chunks(features, len(table), table.shape[1])

    @property
    def columns(self) -> list[Hashable]:
        """The names of the raw columns, or their positions if they have none."""
        return [encoding.label for encoding in self._encodings]

    @property
    def names(self) -> list[str]:
        """A name for each feature, such as "age", "colour=red", "rbf 3" or "intercept"."""
        return [name for block in self._names for name in block] + ["intercept"] * self.intercept

    @property
    def _kind(self) -> str:
        kinds = {Scaling: "linear", Nystroem: "rbf", ManifoldFeatures: "manifold", Kernels: "auto"}
        return kinds[type(self._steps[:2][-1])]

    @property
    def _names(self) -> list[list[str]]:
        """Those of each kernel's features."""
        last: Any = self._steps[-1]
        if self._kind in ("rbf", "manifold"):
            count = len(last.centre if self._kind == "rbf" else last.offset)
            return [[f"{self._kind} {k}" for k in range(count)]]
        names = [[name for one in self._encodings for name in one.names]]
        numbers = itertools.count()
        for part, scaling in getattr(last, "parts", []):
            kernel = getattr(part, "kernel", "manifold")
            names.append([f"{kernel} {next(numbers)}" for _ in scaling.centre])
        return names

    @property
    def _blocks(self) -> list[np.ndarray]:
        """The columns of each kernel's features, with the intercept's."""
        ends = np.cumsum([0, *map(len, self._names)])
        return [
            np.r_[a:b, ends[-1] : ends[-1] + self.intercept] for a, b in itertools.pairwise(ends)
        ]

    def __repr__(self) -> str:
        return f"FeatureMap({len(self.columns)} columns to {len(self.names)} {self._kind} features)"


def learn_feature_map(
    random: np.random.Generator, table: "pd.DataFrame", features: str, intercept: bool
) -> tuple[FeatureMap, Manifold | None]:
    """The map whose fill values, categories, scales and kernels come from `table` alone."""
    encodings = learn_encodings(table)
    # A graph needs the distances, and a few rows would give each column a spread by chance.
    if features == "manifold" or 2 * len(table) < len(encodings):
        encodings = _in_one_unit(encodings)
    rows = encoded(encodings, table, quiet=True)
    if not rows.shape[1]:
        raise ValueError("X has no usable column: each holds text that never repeats.")
    # Without an intercept, centring would move the origin that the models pass through.
    scaling = Scaling.learn(rows, centred=intercept or features == "rbf")
    if features == "linear":
        return FeatureMap(encodings, (scaling,), intercept), None
    rows = scaling(rows)
    if features == "manifold":
        manifold = learn_manifold(random, rows).whitened()
        return FeatureMap(encodings, (scaling, manifold.features), intercept), manifold
    landmarks = rows[random.permutation(len(rows))[:MOST_LANDMARKS]]
    shapes = _KERNELS if features == "auto" else _KERNELS[:1]
    kernels: list[Any] = [Nystroem.learn(landmarks, *shape) for shape in shapes]
    if features == "auto" and len(rows) >= _FEWEST_FOR_A_GRAPH and np.ptp(landmarks, axis=0).any():
        kernels.append(learn_manifold(random, rows).whitened().features)
    parts = tuple((kernel, Scaling.learn(kernel(rows), centred=intercept)) for kernel in kernels)
    steps = parts[0] if features == "rbf" else (Kernels(parts),)
    return FeatureMap(encodings, (scaling, *steps), intercept), None


def _in_one_unit(encodings: tuple[Encoding, ...]) -> tuple[Encoding, ...]:
    """Many numeric columns of like spreads are an embedding, and get one spread."""
    numbers = [one for one in encodings if isinstance(one, Number)]
    spreads = [one.spread for one in numbers if one.spread]
    if len(numbers) < len(encodings) or len(spreads) < _FEWEST_EMBEDDING_COLUMNS:
        return encodings
    unit = float(np.median(spreads))
    if max(spreads) > _LIKE_SPREADS * unit:
        return encodings
    return tuple(dataclasses.replace(one, spread=one.spread and unit) for one in numbers)


def column_signs(
    signs: Mapping[Hashable, int] | None, feature_map: FeatureMap
) -> dict[Hashable, np.ndarray]:
    """For each raw column that has a sign, by name or position: −1, 0 or +1 for each feature."""
    if signs is not None and not isinstance(signs, Mapping):
        raise TypeError(f'signs must be a dict such as {{"age": +1}}, got {signs!r}.')
    if signs and feature_map._kind != "linear":
        raise ValueError('signs need features="linear": a kernel mixes all columns.')
    labels, encodings, result = feature_map.columns, feature_map._encodings, {}
    starts = np.cumsum([0, *(len(encoding.names) for encoding in encodings)])
    for name, sign in (signs or {}).items():
        if name in labels:
            position = labels.index(name)
        elif isinstance(name, int | np.integer) and 0 <= name < len(labels):
            position = int(name)
        else:
            raise ValueError(f"signs names the column {name!r}, but X has only {labels}.")
        if sign not in (-1, 1):
            raise ValueError(f"signs[{name!r}] must be −1 or +1, got {sign!r}.")
        vector = result[labels[position]] = np.zeros(starts[-1] + feature_map.intercept)
        vector[starts[position] : starts[position + 1]] = sign * _rising(encodings[position])
    return result


def _rising(encoding: Encoding) -> np.ndarray:
    """The signs of a column's features under which the score rises with the column."""
    if isinstance(encoding, Number):
        return np.ones(1)
    known: list[Any] = [category for category in encoding.categories if category]
    if len(known) != 2:
        raise ValueError(
            f"signs names {encoding.label!r}, which holds categories. A sign needs two, but the "
            f"rows that shape the features have {len(known)}. Code it as numbers."
        )
    try:
        low, high = sorted(known, key=float)
    except ValueError:
        low, high = sorted(known)
    low, high = encoding.order or (low, high)
    return np.array([(one == high) - (one == low) for one in encoding.categories])


def _distances(a: np.ndarray, b: np.ndarray, kernel: str) -> np.ndarray:
    """Pair by pair. ‖a‖² + ‖b‖² − 2aᵀb cancels far from 0, and differently in each batch."""
    return cdist(a, b, "cityblock" if kernel == "laplace" else "sqeuclidean")
