"""Any scikit-learn estimator, fitted on the training rows and certified on the held-out ones."""

import dataclasses
import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from jax import Array
from scipy import sparse
from sklearn import config_context
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, RandomizedSearchCV
from sklearn.semi_supervised import LabelPropagation, LabelSpreading, SelfTrainingClassifier
from sklearn.utils import get_tags, indexable
from sklearn.utils.metadata_routing import get_routing_for_object
from sklearn.utils.validation import column_or_1d, has_fit_parameter

from jaxbounds._risk.certificate import RANDOM_ROWS
from jaxbounds._study.compare import KNOWN_CLASSES, RANDOM_GROUPS
from jaxbounds._study.copies import refuse_copied_sample, separated
from jaxbounds._study.entry import Entry
from jaxbounds._study.manifold_classifier import ManifoldClassifier
from jaxbounds._study.methods import tested
from jaxbounds._study.split import Split, split
from jaxbounds._study.targets import Targets, marks_unlabeled, one_for_each_row, read_targets
from jaxbounds._tables.frames import aligned, as_array, as_table, is_frame

_SEMI_SUPERVISED = (LabelPropagation, LabelSpreading, SelfTrainingClassifier, ManifoldClassifier)
# The check that rows do not influence each other predicts so many in other batches, and alone.
_REGROUPED_ROWS, _SINGLE_ROWS = 1000, 32
# A real prediction may change by this share of the clip from one batch to another.
_BATCH_TOLERANCE = 1e-3


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class EstimatorEntry(Entry):
    """An entry whose model is a fitted estimator. It has no `beta` and no `feature_map`."""

    estimator: Any

    def predict(self, X: Any, *, key: Array | None = None) -> np.ndarray:
        return self.estimator.predict(X)

    def save(self, path: str | os.PathLike[str]) -> None:
        raise TypeError("save holds only the library's own models, not estimator=. Pickle that.")


def certified_clone(
    random: np.random.Generator,
    estimator: Any,
    X: Any,
    y: Any,
    *,
    clip: float | None,
    delta: float,
    balanced: bool,
    train_share: float,
    groups: Any,
    unlabeled: Any,
) -> EstimatorEntry:
    """Fits a clone on the training rows, and tests it on the held-out ones."""
    model = _checked_clone(estimator, "classifier" if clip is None else "regressor")
    (X,) = indexable(X)
    table = _as_cells(X)
    labels = one_for_each_row("y", y, X, len(table))
    takes_marks = any(isinstance(step, _SEMI_SUPERVISED) for step in _steps(model))
    is_marked = marks_unlabeled(labels) & takes_marks
    # `parts` and `targets` number the labelled rows only.
    labelled, marked = np.flatnonzero(~is_marked), np.flatnonzero(is_marked)
    own, y = (table.iloc[labelled], labels[labelled]) if len(marked) else (table, y)
    if groups is None:
        codes, parts = None, split(random, None, len(own), train_share, None)
    else:
        codes = pd.factorize(one_for_each_row("groups", groups, X, len(table)))[0]
        parts = split(random, None, len(own), train_share, codes[labelled])
        marked = marked[~np.isin(codes[marked], codes[labelled[parts.held_out]])]
    targets = read_targets(y, None, len(own), clip)
    if groups is None:
        refuse_copied_sample(own, targets)

    training, held_out, ranks = parts
    has_knowledge = getattr(model, "knowledge", None) is not None
    if ranks is not None:
        # Folds of consecutive rows then keep most groups whole.
        training = training[np.argsort(ranks[training], kind="stable")]
    splitting = [] if codes is None else list(filter(_splits_by_groups, _steps(model)))
    # Routing takes the groups to any depth. A search needs none, and some models refuse it.
    is_search = splitting == [model] and isinstance(model, GridSearchCV | RandomizedSearchCV)
    is_routed = bool(splitting) and not is_search
    options, fitted = {}, training
    if balanced:
        options, fitted = _weighted(random, model, targets, training, is_routed)
    if len(marked):
        kept, held_out, _ = separated(own, table.iloc[marked], parts, has_knowledge)
        marked = marked[kept]
    if unlabeled is not None:
        if not has_fit_parameter(model, "unlabeled"):
            raise ValueError("estimator cannot use unlabeled, since its fit takes no such rows.")
        others = aligned("unlabeled", _as_cells(unlabeled), list(table.columns))
        kept, held_out, _ = separated(own, others, Split(training, held_out, ranks), has_knowledge)
        options["unlabeled"] = _take(indexable(unlabeled)[0], kept)
    rows = np.r_[labelled[fitted], marked]
    if codes is not None and splitting:
        options["groups"] = codes[rows]
    # None keeps the user's setting.
    with config_context(enable_metadata_routing=is_routed or None):
        model.fit(_take(X, rows), labels.to_numpy()[rows], **options)

    def predict(rows: np.ndarray) -> np.ndarray:
        predicted = column_or_1d(as_array(model.predict(_take(X, labelled[rows]))))
        if len(predicted) != len(rows):
            raise ValueError(f"estimator made {len(predicted)} predictions for {len(rows)} rows.")
        if targets.classes is None:
            return predicted.astype(float)
        # A label that is no class becomes −1, a mistake. As objects, numbers compare exactly.
        return pd.Index(targets.classes, object).get_indexer(pd.Index(predicted, object))

    predicted = predict(held_out)
    _require_rows_alone(predict, held_out, predicted, targets.clip)
    certificate = tested(targets, held_out, predicted, balanced, delta)
    sampling = RANDOM_ROWS if groups is None else RANDOM_GROUPS
    assumptions = tuple(sampling if one == RANDOM_ROWS else one for one in certificate.assumptions)
    assumptions += (KNOWN_CLASSES,) if balanced else ()
    errors = np.abs(predict(training) - targets.values[training].astype(float))
    absent: Any = None
    return EstimatorEntry(
        name="holdout",
        certificate=dataclasses.replace(certificate, assumptions=assumptions),
        training_error=targets.mean(np.minimum(errors, targets.clip or 1), training, balanced),
        labels_used=len(training),
        beta=absent,
        feature_map=absent,
        classes=targets.classes,
        deviation=0.0,
        estimator=model,
    )


def _splits_by_groups(step: Any) -> bool:
    return bool(get_routing_for_object(getattr(step, "cv", None)).consumes("split", ["groups"]))


def _weighted(
    random: np.random.Generator, model: Any, targets: Targets, rows: np.ndarray, is_routed: bool
) -> tuple[dict[str, Any], np.ndarray]:
    """The options of `fit` and the rows under which the classes weigh the same."""
    settings = {k: v for k, v in model.get_params().items() if k.endswith("class_weight")}
    if settings:
        model.set_params(**{name: "balanced" for name, value in settings.items() if value is None})
        return {}, rows
    weights = targets.class_weights(rows)[rows]
    # Under routing, each inner step would have to ask for the weights.
    takes_weights = has_fit_parameter(model, "sample_weight") and not is_routed
    if takes_weights and not isinstance(model, _SEMI_SUPERVISED):
        return {"sample_weight": weights}, rows
    # Oversampling serves every other model.
    return {}, np.repeat(rows, (weights / weights.min() + random.random(len(rows))).astype(int))


def _require_rows_alone(
    predict: Callable[[np.ndarray], np.ndarray],
    rows: np.ndarray,
    predicted: np.ndarray,
    clip: float | None,
) -> None:
    """Batches of like predictions, and single rows, have other statistics than a random batch."""
    order = np.argsort(predicted[:_REGROUPED_ROWS], kind="stable")
    singles = np.arange(min(len(rows), _SINGLE_ROWS))[:, None]
    for batch in [*np.array_split(order, min(len(rows), 4)), *singles]:
        if (np.abs(predict(rows[batch]) - predicted[batch]) > _BATCH_TOLERANCE * (clip or 1)).any():
            raise ValueError(
                "estimator's prediction for a row depends on the other rows of the batch, or on "
                "chance, so no certificate covers new rows. Learn any statistics in fit, as "
                "StandardScaler does, and predict without random draws."
            )


def _checked_clone(estimator: Any, kind: str) -> Any:
    if isinstance(estimator, type) or not all(hasattr(estimator, a) for a in ("fit", "get_params")):
        raise TypeError(f"estimator must be a scikit-learn estimator, got {estimator!r}.")
    for step in _steps(estimator):
        if clone(step) is step:
            raise ValueError(
                f"estimator holds a frozen step, {type(step).__name__}, which may have seen the "
                "counted rows. Pass it unfrozen, or use holdout_certificate on new rows."
            )
    if hasattr(estimator, "__sklearn_tags__"):
        tags = get_tags(estimator)
        if tags.estimator_type not in (kind, None):
            raise TypeError(f"estimator must be a {kind}, got a {tags.estimator_type}.")
        if tags.input_tags.pairwise:
            raise ValueError("estimator must take rows of features, not a precomputed kernel.")
    return clone(estimator)


def _steps(value: Any) -> Iterator[Any]:
    """Every estimator inside, also among the candidates of a search."""
    if isinstance(value, type):
        return
    if hasattr(value, "get_params"):
        yield value
        value = value.get_params(deep=False)
    if isinstance(value, Mapping):
        value = list(value.values())
    if isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.dtype == object):
        for part in value:
            yield from _steps(part)


def _as_cells(X: Any) -> pd.DataFrame:
    """A table whose rows are equal where those of X are: texts, images or sparse rows too."""
    if sparse.issparse(X):
        # Each half of the columns is summed at random whole weights.
        X, weights = X.tocsr(), np.random.default_rng(0).integers(2**30, size=X.shape[1])
        return pd.DataFrame({k: X[:, k::2] @ weights[k::2] for k in (0, 1)})
    if is_frame(X):
        return as_table("X", X)
    cells = as_array(X)
    if cells.ndim == 1 and cells.dtype.kind in "OUT":
        return pd.DataFrame(
            [(text[: len(text) // 2], text[len(text) // 2 :]) for text in map(str, cells)]
        )
    return pd.DataFrame(cells.reshape(len(cells), np.prod(cells.shape[1:], dtype=int)), copy=False)


def _take(X: Any, rows: np.ndarray) -> Any:
    if isinstance(X, list | tuple):
        return [X[row] for row in rows]
    if hasattr(X, "take") and hasattr(X, "shape") and not hasattr(X, "ndim"):
        return X.take(rows)  # An Arrow table.
    if hasattr(X, "iloc"):
        return X.iloc[rows]
    return (X if hasattr(X, "shape") else np.asarray(X))[rows]
