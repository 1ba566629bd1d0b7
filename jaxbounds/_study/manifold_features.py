"""Kernel features of raw embeddings, and the terms of `manifold` on them. All in NumPy."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import cholesky, eigh, solve_triangular

from jaxbounds._classes.manifold import directions, is_ordinary, manifold_factors, typical_softening
from jaxbounds._study.rows import in_chunks

DIMENSION = 256
# More rows than this hardly change matrices of that dimension, and the graph costs their square.
MOST_ROWS = 10_000
_LANDMARKS_PER_FEATURE = 3.5
# The kernel's width, as a share of the mean squared distance.
_WIDTH = 0.4


@dataclass(frozen=True, eq=False)
class ManifoldFeatures:
    """From raw rows to the principal components of a Gaussian kernel on their directions."""

    centre: np.ndarray
    softening: float
    landmarks: np.ndarray
    width: float
    projection: np.ndarray
    offset: np.ndarray

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        def features(chunk: slice) -> np.ndarray:
            points = directions(rows[chunk] - self.centre, self.softening)
            return _kernel(points, self.landmarks, self.width) @ self.projection - self.offset

        return in_chunks(features, len(rows), len(self.landmarks))


@dataclass(frozen=True, eq=False)
class Manifold:
    """What rows give without their labels.

    Attributes:
        features: The map. On the sample, its results have mean 0 and a mean squared length of 1.
        sample: The indices of the rows that shaped it: all, or `MOST_ROWS` random ones.
        mapped: Their features.
        factors: By name, the M of each term ‖Mβ‖² ≤ 1 of `manifold`.
    """

    features: ManifoldFeatures
    sample: np.ndarray
    mapped: np.ndarray
    factors: dict[str, np.ndarray]

    def whitened(self) -> "Manifold":
        """In the basis where the sum of its terms is round, so that any ridge follows the graph."""
        root = np.linalg.qr(np.vstack(list(self.factors.values())), "r")
        basis = solve_triangular(root, np.eye(len(root)))
        basis /= np.sqrt(np.square(self.mapped @ basis).sum(1).mean())
        projection, offset = self.features.projection @ basis, self.features.offset @ basis
        features = replace(self.features, projection=projection, offset=offset)
        factors = {name: factor @ basis for name, factor in self.factors.items()}
        return Manifold(features, self.sample, self.mapped @ basis, factors)


def learn_manifold(
    random: np.random.Generator, rows: np.ndarray, dimension: int = DIMENSION
) -> Manifold:
    """At most `dimension` features from finite rows, by Nyström's method."""
    sample = random.permutation(len(rows))[:MOST_ROWS]
    raw = np.asarray(rows[sample], float)
    ordinary = raw[is_ordinary(raw)]
    centre = ordinary.mean(0)
    softening = typical_softening(ordinary - centre)
    points = directions(raw - centre, softening)
    landmarks = points[: int(_LANDMARKS_PER_FEATURE * dimension)].copy()
    count, width = len(landmarks), _WIDTH * 2 * float(points.var(0).sum())
    kernel = _kernel(points, landmarks, width)
    # The jitter keeps it definite when landmarks repeat.
    root = cholesky(kernel[:count] + 1e-6 * np.eye(count))
    mean = kernel.mean(0)
    kernel -= mean
    half = solve_triangular(root, kernel.T @ kernel / len(raw), trans=1)
    covariance = solve_triangular(root, half.T, trans=1)
    # Float32 halves the time of the slowest step. It blurs only components that are left out.
    variances, axes = eigh(covariance.astype(np.float32), driver="evd")
    kept = np.flatnonzero(variances >= 1e-6 * variances[-1])[::-1][:dimension]
    projection = solve_triangular(root, axes[:, kept]) / np.sqrt(variances[kept].sum())
    projection = np.ascontiguousarray(projection)
    features = ManifoldFeatures(centre, softening, landmarks, width, projection, mean @ projection)
    mapped = kernel @ projection
    return Manifold(features, sample, mapped, manifold_factors(mapped, points))


def _kernel(points: np.ndarray, landmarks: np.ndarray, width: float) -> np.ndarray:
    """exp(−‖point − landmark‖²/width). No length is above 1, so the expansion loses no digits."""
    exponent = points @ (2 / width * landmarks.T)
    exponent -= np.square(points).sum(1)[:, None] / width
    exponent -= np.square(landmarks).sum(1) / width
    return np.exp(exponent, out=exponent)
