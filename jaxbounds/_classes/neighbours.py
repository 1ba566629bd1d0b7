"""Exact nearest neighbours on the host, at the speed of float32 products."""

import numpy as np

from jaxbounds._numerics.progress import progress

# Up to this many columns a k-d tree beats the products.
_TREE_COLUMNS = 10
# Candidates beyond k, so that rounding rarely leaves the k-th neighbour in doubt.
_SPARE = 8
# Where more than that many squared distances agree to this share, they count as tied.
_TIE = 1e-4
_BLOCK_ENTRIES = 2**24
# In units of a typical row's length. Its square, summed over a row, still fits float32.
_FARTHEST = 1e15


def nearest(rows: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    """The distances to each float64 row's k nearest other rows, and their indices, nearest first.

    Products propose candidates, and differences rank them. Rows whose neighbours the products'
    rounding leaves in doubt go to a k-d tree, which is quick just there: they are close together.
    """
    from scipy.spatial import KDTree

    m, p = rows.shape
    distances, indices = np.empty((m, k)), np.empty((m, k), int)
    products = _Ranking(rows, min(k + _SPARE, m - 1)) if p > _TREE_COLUMNS else None
    tree, size = None, max(_BLOCK_ENTRIES // max(m, (k + _SPARE) * p), 256)
    with progress("Finding neighbours", total=m, unit="row", delay=1) as bar:
        for block in np.array_split(np.arange(m), -(-m // size)):
            left = block
            if products is not None:
                distances[block], indices[block], is_sure = products.nearest(block, k)
                left = block[~is_sure]
            if len(left):
                tree = tree or KDTree(rows)
                apart, found = map(np.asarray, tree.query(rows[left], k + 1, workers=-1))
                # A row with copies need not come first in its own list, or be in it at all.
                others = np.argsort(found == left[:, None], axis=1, kind="stable")[:, :k]
                distances[left] = np.take_along_axis(apart, others, 1)
                indices[left] = np.take_along_axis(found, others, 1)
            bar.update(len(block))
    return distances, indices


class _Ranking:
    """Ranks rows r for a query q by the score ‖r‖² − 2qᵀr, which is one product."""

    def __init__(self, rows: np.ndarray, candidates: int):
        self.rows, self.candidates = rows, candidates
        # Medians, since a few huge cells would move a mean and cost every row its digits.
        centred = rows - np.median(rows[:: 1 + len(rows) // 1000], axis=0)
        self.unit = float(np.median(np.linalg.norm(centred, axis=1))) or 1.0
        scaled = np.clip(centred / self.unit, -_FARTHEST, _FARTHEST).astype(np.float32)
        self.squares = np.einsum("ij,ij->i", scaled, scaled, dtype=float)
        self.group = int(np.clip(len(rows) // (4 * candidates), 1, 16))
        keys = np.column_stack([scaled, self.squares.astype(np.float32)])
        self.keys = np.pad(keys, ((0, -len(rows) % self.group), (0, 0)))

    def nearest(self, block: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Distances and indices for these rows, and where no other row can be nearer."""
        queries = -2 * self.keys[block]
        queries[:, -1] = 1
        scores = queries @ self.keys.T
        scores[np.arange(len(block)), block] = scores[:, len(self.rows) :] = np.inf
        found = self._least(scores)
        gaps = self.rows[found]
        gaps -= self.rows[block, None]
        apart = np.sqrt(np.einsum("ijk,ijk->ij", gaps, gaps))
        order = np.argsort(apart, axis=1, kind="stable")[:, :k]
        distances = np.take_along_axis(apart, order, 1)

        reach, length = distances[:, -1] / self.unit, np.sqrt(self.squares[block])
        rounding = np.finfo(np.float32).eps * np.sqrt(queries.shape[1]) * (2 * length + reach) ** 2
        beyond = np.take_along_axis(scores, found, 1).max(1) + self.squares[block] - rounding
        is_sure = (reach**2 <= beyond * (1 + _TIE)) | (reach == 0)
        return distances, np.take_along_axis(found, order, 1), is_sure

    def _least(self, scores: np.ndarray) -> np.ndarray:
        """Where each row's least scores are. They lie in the groups whose minima are least."""
        count, width = self.candidates, scores.shape[1] // self.group
        minima = scores.reshape(len(scores), self.group, width).min(1)
        groups = np.argpartition(minima, count - 1, axis=1)[:, :count]
        columns = (groups[:, :, None] + width * np.arange(self.group)).reshape(len(scores), -1)
        order = np.argpartition(np.take_along_axis(scores, columns, 1), count - 1, axis=1)
        return np.take_along_axis(columns, order[:, :count], 1)
