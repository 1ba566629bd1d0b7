"""Which rows are used for what, so that a bound counts only rows that nothing was fitted to."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from jax import Array

from jaxbounds._numerics.progress import progress
from jaxbounds._study.copies import refuse_copied_sample, separated
from jaxbounds._study.features import KINDS, FeatureMap, learn_feature_map
from jaxbounds._study.manifold_features import Manifold
from jaxbounds._study.rows import MOST_ENTRIES, most_rows
from jaxbounds._study.split import Split, host_random, split
from jaxbounds._tables.frames import aligned, as_table, stacked
from jaxbounds._tables.lazy import pd

_ENOUGH_FOR_A_MAP = 1000


@dataclass(frozen=True, eq=False)
class MappedRows:
    """A table that is too large to hold as features. Indexing it by rows maps those."""

    feature_map: FeatureMap
    table: "pd.DataFrame"

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.table), len(self.feature_map.names)

    def __len__(self) -> int:
        return len(self.table)

    def __getitem__(self, rows: np.ndarray | slice) -> np.ndarray:
        return self.feature_map._mapped(self.table.iloc[rows], quiet=True)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[:], dtype)


@dataclass(frozen=True, eq=False, repr=False)
class Preparation:
    """A feature map, the mapped rows, and the row numbers that a bound may count.

    Attributes:
        feature_map: From raw rows to features.
        X: All mapped rows of X, in their order, (n, p). Beyond 2²⁵ entries, rows are mapped when
            they are indexed, and `np.asarray` maps all.
        U: The mapped unlabeled rows, in their order. Without any, the rows of X that the
            feature map was learned on. Side knowledge may be built on these.
        counted: The rows of X that a bound may count. The feature map never saw them.
        first: The training rows, for a prior or a hold-out model: a random `train_share`.
        second: The held-out rows, all of them counted.
    """

    feature_map: FeatureMap
    X: np.ndarray
    U: np.ndarray
    counted: np.ndarray
    first: np.ndarray
    second: np.ndarray
    _manifold: Manifold | None = None

    def __repr__(self) -> str:
        return f"Preparation({self.feature_map}, {len(self.counted)} of {len(self.X)} rows counted)"


def prepare(
    key: Array,
    X: Any,
    *,
    unlabeled: Any = None,
    features: str = "linear",
    intercept: bool = True,
    train_share: float = 0.4,
    groups: Any = None,
) -> Preparation:
    """Shuffles and splits raw rows, and learns a feature map from those that no bound counts.

    Numeric columns are filled with their median and standardized. Text columns become
    indicators, at most 100 each. Features are centred and have a mean squared norm of 1, and
    the intercept comes last. All of this is learned from `unlabeled`. Where that has fewer rows
    than the training rows and than 1,000, those make up the difference and are not counted.

    Args:
        key: Decides the split. Trying several and keeping the best voids a certificate.
        X: An array or a data frame, (n, columns). It may hold text and missing cells.
        unlabeled: Other rows with the same columns. Copies of held-out rows are left out.
        features: "linear"; "rbf" for a Gaussian kernel on up to 256 landmarks; "manifold" for
            a kernel that follows the rows' neighbour graph, which suits embeddings; or "auto"
            for those and two more kernels side by side, for the training rows to choose from.
        intercept: Whether to add the constant feature. Without it linear ones are not centred.
        train_share: The share of the rows, or of the groups, to train on.
        groups: An id for each row, such as its patient or document. A group stays on one side
            of the split, and one random row of each held-out group is counted.

    Examples:
        >>> X = [[age, ["red", "blue"][age % 2]] for age in range(20)]
        >>> prepared = jb.prepare(jax.random.key(0), X)
        >>> prepared
        Preparation(FeatureMap(2 columns to 4 linear features), 12 of 20 rows counted)
        >>> prepared.feature_map.names
        ['0', '1=blue', '1=red', 'intercept']
        >>> prepared.X[prepared.counted].shape, prepared.feature_map([[None, "red"]]).shape
        ((12, 4), (1, 4))
    """
    random, table = host_random(key), as_table("X", X)
    parts = split(random, X, len(table), train_share, groups)
    with progress("prepare", delay=2):
        if groups is None:
            refuse_copied_sample(table, None)
        return prepare_table(random, table, parts, unlabeled, features, intercept)


def prepare_table(
    random: np.random.Generator,
    table: "pd.DataFrame",
    parts: Split,
    unlabeled: Any,
    features: str,
    intercept: bool,
    keep_positions: bool = False,
) -> Preparation:
    """`prepare` after the split. `keep_positions` is that of `separated`."""
    if features not in KINDS:
        raise ValueError(f"features must be one of {KINDS}, got {features!r}.")
    training, held_out, groups = parts
    others, count_training = table.iloc[:0], groups is None
    if unlabeled is not None:
        others = aligned("unlabeled", unlabeled, list(table.columns))
        kept, held_out, has_training_rows = separated(table, others, parts, keep_positions)
        others = others if len(kept) == len(others) else others.iloc[kept]
        count_training &= not has_training_rows
    wanted = max(min(len(training), _ENOUGH_FOR_A_MAP) - len(others), 0)
    most = most_rows(table.shape[1])
    # The training labels choose among the kernels of "auto", so those rows cannot count.
    if features == "auto":
        wanted, count_training = most, False
    lent = training[:wanted]
    reference = stacked([others.iloc[:: len(others) // most + 1], table.iloc[lent]])
    feature_map, manifold = learn_feature_map(random, reference, features, bool(intercept))
    counted = np.r_[training[len(lent) :], held_out] if count_training else held_out
    X, U = (_mapped(feature_map, one) for one in (table, others if len(others) else reference))
    return Preparation(feature_map, X, U, counted, training, held_out, manifold)


def _mapped(feature_map: FeatureMap, table: "pd.DataFrame") -> Any:
    rows = MappedRows(feature_map, table)
    return rows if np.prod(rows.shape) > MOST_ENTRIES else rows[:]
