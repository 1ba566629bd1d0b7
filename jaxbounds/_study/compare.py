"""From raw rows and labels to a table of certified models."""

import dataclasses
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array
from scipy.special import ndtr
from threadpoolctl import threadpool_limits

from jaxbounds._classes.linear_class import LinearClass
from jaxbounds._numerics import checks
from jaxbounds._numerics.compilation import side_by_side
from jaxbounds._numerics.progress import progress
from jaxbounds._risk.certificate import FRESH_FEATURES, RANDOM_ROWS, Certificate
from jaxbounds._study import methods as bounds
from jaxbounds._study import posterior
from jaxbounds._study.audit import audit, audited_rows
from jaxbounds._study.copies import refuse_copied_sample, without_copies
from jaxbounds._study.entry import Entry
from jaxbounds._study.features import column_signs
from jaxbounds._study.host import on_the_host
from jaxbounds._study.knowledge import Knowledge, known_terms
from jaxbounds._study.preparation import Preparation, prepare_table
from jaxbounds._study.report import Report, notes
from jaxbounds._study.rows import unit_rows
from jaxbounds._study.split import host_random, split
from jaxbounds._study.study import Certified, Certifier, Study, lowest
from jaxbounds._study.targets import Targets, read_targets
from jaxbounds._study.worst_first import worst_first
from jaxbounds._tables.frames import aligned, as_table
from jaxbounds._tables.lazy import pd


class Method(NamedTuple):
    train: Callable[[Study], Certifier]
    # Its part of δ in `Report.best`. Those that tend to win get more.
    weight: int
    binary_only: bool
    by_default: bool = True


METHODS = {
    "vc": Method(bounds.vc, 1, True),
    "margin": Method(bounds.margin, 1, True),
    "rademacher": Method(bounds.rademacher, 1, False),
    "pac_bayes": Method(posterior.deterministic, 2, True),
    "pac_bayes_gibbs": Method(posterior.randomized, 0, True),
    "holdout": Method(bounds.holdout, 5, False),
    "worst_first": Method(worst_first, 5, True, by_default=False),
}

# On smaller tables, BLAS threads only wait for each other and for JAX's.
_MANY_CELLS = 10**7
# These run in a second thread while "rademacher" compiles.
_ASIDE = ("pac_bayes", "pac_bayes_gibbs", "holdout")

# The rest of what the bounds assume holds by construction.
_NOTHING_TUNED = "the knowledge, the key and the options were chosen without these rows"
_FRESH_UNLABELED = "iid_unlabeled holds further independent draws, and nothing else used them"
RANDOM_GROUPS = "the groups are independent draws, and a future row is a random one of a new group"
KNOWN_CLASSES = "the classes in y are all the classes there are"


def compare(
    key: Array,
    X: Any,
    y: Any,
    *,
    unlabeled: Any = None,
    iid_unlabeled: Any = None,
    knowledge: Knowledge | None = None,
    signs: Mapping[Hashable, int] | None = None,
    features: str = "linear",
    intercept: bool = True,
    clip: float | None = None,
    methods: Iterable[str] | None = None,
    delta: float = 0.05,
    soft: bool = False,
    balanced: bool = False,
    train_share: float = 0.4,
    groups: Any = None,
) -> Report:
    """Trains linear models on raw data, and certifies one by each method.

    Whatever must not depend on the sample (scales, categories, the kernel, the knowledge, the
    prior) comes from rows that the bound does not count; see `prepare`. Every model obeys the
    knowledge and the signs, unless they are `soft`. It warns where the labels clearly contradict
    them; see `Report.audit`. It runs on the host in float64 and returns NumPy values.

    Args:
        key: Decides the split. Trying several and keeping the best voids the certificates.
        X: An array or a data frame, (n, columns). It may hold text and missing cells.
        y: n labels of any kind. Of two classes, the later is the positive one: in their declared
            order, or else as they sort.
        unlabeled: Other rows, for the feature map and the knowledge. They need not be random.
        iid_unlabeled: Further rows, a random sample of the same distribution as X. They give
            "pac_bayes" one more way from the randomized to the deterministic classifier. With
            `groups` they are not used.
        knowledge: From the mapped rows of `unlabeled`, in their order, to a convex class. Without
            unlabeled rows it gets uncounted rows of X. Their last column is the intercept's,
            which a `ball` leaves free. `compare` adds a ball of its own.
        signs: −1 or +1 for a column, by name or position: whether the positive class, or the
            real label, falls or rises with it. Of two categories, the later one is the higher.
        features: "linear", "rbf", "manifold" for embeddings, or "auto" to average over kernels.
        intercept: Whether the models have one.
        clip: Asks for regression, and bounds the mean of min(|f − y|, clip).
        methods: Some of "vc", "margin", "rademacher", "pac_bayes", "pac_bayes_gibbs" and
            "holdout". By default all that apply: for real labels or more than two classes,
            "rademacher" and "holdout". "worst_first", for two classes, runs only if named.
        delta: The probability that an entry's bound fails.
        soft: Takes the knowledge and the signs as evidence that the training labels can
            overrule. "vc", "margin" and "rademacher" then leave them out.
        balanced: Trains with class weights, and bounds each class's error by hold-out. The
            entry's `risk` is the mean of those bounds.
        train_share: The share of the rows, or of the groups, that the hold-out model trains on.
        groups: An id for each row, such as its patient or document. A group stays on one side
            of the split, and one random row of each held-out group is counted.

    Examples:
        >>> X = np.random.default_rng(0).normal(size=(250, 3))
        >>> y = np.where(X[:, 0] > X[:, 1], "yes", "no")
        >>> report = jb.compare(jax.random.key(0), X, y, methods=["pac_bayes", "holdout"])
        >>> report["holdout"].risk < 0.1
        True
        >>> report.best.predict([[2.0, -1.0, 0.0]]).tolist()
        ['yes']
    """
    delta = float(checks.scalar("delta", delta, checks.OPEN_UNIT))
    soft, balanced = flag("soft", soft), flag("balanced", balanced)
    random, table = host_random(key), as_table("X", X)
    parts = split(random, X, len(table), train_share, groups)
    targets = read_targets(y, X, len(table), clip)
    names = _applicable(methods, targets, balanced)
    if targets.count > 2 and signs:
        raise ValueError(
            "signs need two classes or real labels, but y has more classes. "
            "Compare one class against the rest, or pass clip for regression."
        )
    threads = threadpool_limits(1 if table.size < _MANY_CELLS else None, "blas")
    with threads, on_the_host(), progress("compare: features", delay=2) as bar:
        if groups is None:
            refuse_copied_sample(table, targets)
        options = features, intercept, knowledge is not None
        prepared = prepare_table(random, table, parts, unlabeled, *options)
        # An earlier run's audit may have led to this one, also if that is without knowledge.
        is_audited = np.isin(prepared.counted, audited_rows(parts.training, parts.groups))
        prepared = dataclasses.replace(prepared, counted=prepared.counted[~is_audited])
        # Rows like those of X would depend on each other, and favour large groups.
        fresh = _fresh_features(
            iid_unlabeled if groups is None else None, table, unlabeled, prepared
        )
        study = Study(
            prepared,
            targets,
            () if knowledge is None else known_terms(knowledge, prepared),
            column_signs(signs, prepared.feature_map),
            parts.groups,
            fresh,
            # A child stream, so that Monte Carlo draws are independent of the split.
            int(random.spawn(1)[0].integers(2**31)),
            soft,
            balanced,
            _assumptions(targets, groups is not None, fresh is not None),
            methods_are_named=methods is not None,
        )
        trained, entries = _run(study, names, delta, bar)
        best = _best(study, trained, entries, delta)
        bar.set_description_str("compare: audit", refresh=False)
        findings = audit(study)
    baseline = 1 - 1 / targets.count if balanced else targets.baseline
    F = LinearClass(study.all_terms) if study.all_terms else None
    return Report(entries, best, baseline, prepared, F, findings, notes(study, entries, best))


def flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be True or False, got {value!r}.")
    return bool(value)


def _applicable(methods: Iterable[str] | None, targets: Targets, balanced: bool) -> list[str]:
    possible = [name for name, m in METHODS.items() if targets.is_binary or not m.binary_only]
    scope = "" if targets.is_binary else " Only binary classification is supported by others."
    if balanced:
        if targets.clip is not None:
            raise ValueError("balanced is for classes, and clip for regression. Pass one of them.")
        possible, scope = ["holdout"], " With balanced=True no other bounds each class."
    if methods is None:
        return [name for name in possible if METHODS[name].by_default]
    asked = [methods] if isinstance(methods, str) else list(methods)
    if not asked or any(name not in possible for name in asked):
        raise ValueError(f"methods must be some of {possible}, got {asked}.{scope}")
    return [name for name in possible if name in asked]


def _assumptions(targets: Targets, has_groups: bool, has_fresh_rows: bool) -> tuple[str, ...]:
    found = [FRESH_FEATURES, RANDOM_GROUPS if has_groups else RANDOM_ROWS, _NOTHING_TUNED]
    if targets.classes is not None:
        found.append(KNOWN_CLASSES)
    if has_fresh_rows:
        found.append(_FRESH_UNLABELED)
    return tuple(found)


def _fresh_features(
    iid_unlabeled: Any, table: "pd.DataFrame", unlabeled: Any, prepared: Preparation
) -> np.ndarray | None:
    """The mapped rows that are no copies of others, if there are any."""
    if iid_unlabeled is None:
        return None
    columns = prepared.feature_map.columns
    rows = aligned("iid_unlabeled", iid_unlabeled, columns)
    rows = without_copies("iid_unlabeled", rows, table)
    if unlabeled is not None:
        rows = without_copies("iid_unlabeled", rows, aligned("unlabeled", unlabeled, columns))
    return prepared.feature_map(rows) if len(rows) else None


def _run(
    study: Study, names: list[str], delta: float, bar: Any
) -> tuple[dict[str, Certifier], dict[str, Entry]]:
    """Each method's certifier and entry."""
    trained, entries = {}, {}

    def run(some: list[str]) -> None:
        for name in some:
            bar.set_description_str(f"compare: {name}", refresh=False)
            trained[name] = METHODS[name].train(study)
            entries[name] = _entry(study, name, trained[name](delta), delta)

    # On a large table a second thread would only add its memory.
    is_compiling = "rademacher" in names and np.prod(study.prepared.X.shape) < _MANY_CELLS
    aside = [name for name in names if name in _ASIDE and is_compiling]
    side_by_side(lambda: run(aside), lambda: run([name for name in names if name not in aside]))
    return trained, {name: entries[name] for name in names}


def _best(
    study: Study, trained: dict[str, Certifier], entries: dict[str, Entry], delta: float
) -> Entry:
    weights = {name: METHODS[name].weight for name in entries if METHODS[name].weight}
    if len(weights) < 2:
        return entries[next(iter(weights or entries))]
    total = sum(weights.values())
    results = {name: trained[name](delta * w / total) for name, w in weights.items()}
    name = min(results, key=lambda name: float(results[name].certificate.risk))
    best = lowest(list(results.values()), "methods")
    if best.beta is entries[name].beta:
        return dataclasses.replace(
            entries[name], certificate=_stated(study, best.certificate, delta)
        )
    return _entry(study, name, best, delta)


def _stated(study: Study, certificate: Certificate, delta: float) -> Certificate:
    certificate = dataclasses.replace(certificate, delta=delta, assumptions=study.assumptions)
    return jax.tree.map(np.float64, certificate)


def _entry(study: Study, name: str, result: Certified, delta: float) -> Entry:
    beta, certificate, rows, deviation = result
    targets = study.targets

    def losses(some: np.ndarray) -> np.ndarray:
        X = study.prepared.X[some]
        if deviation:
            return ndtr(-targets.margins(unit_rows(X) @ beta, some) / deviation)
        return targets.losses(X @ beta, some)

    return Entry(
        name=name,
        certificate=_stated(study, certificate, delta),
        training_error=targets.mean(study.in_chunks(losses, rows), rows, study.balanced),
        labels_used=len(rows),
        beta=beta,
        feature_map=study.prepared.feature_map,
        classes=targets.classes,
        deviation=deviation,
    )
