"""What the methods of one comparison share: the rows, the knowledge and the fitted models."""

import dataclasses
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from jaxbounds._classes.term import Constraint
from jaxbounds._risk.certificate import Certificate
from jaxbounds._study import learner
from jaxbounds._study.inequalities import HostForm, mapped
from jaxbounds._study.knowledge import host_form, sign_term
from jaxbounds._study.learner import FeatureBlock, Model
from jaxbounds._study.manifold_head import fit_head
from jaxbounds._study.preparation import Preparation
from jaxbounds._study.rows import chunks, in_chunks, most_rows, rescaled_rows
from jaxbounds._study.sample import Sample
from jaxbounds._study.targets import Targets, decisions

# Ridges on the mean loss. Bounds over a class favour far smaller models than hold-out does.
_PATH = 0.5 * 5.0 ** -np.arange(9)
# A learner sees longer rows at this length, so that a few huge cells cannot swamp it.
_LONGEST_ROW = 30.0
# The same for real labels, as a multiple of their typical size.
_LARGEST_LABEL = 1000.0
# Beyond this multiple of nine labels in ten, a label adds no more to their typical size.
_OUTLYING = 30.0
# What an eigendecomposition may leave in a column of zeros, as a share of the largest entry.
_NOISE = 1e-12
# Far above what the order of the sums can change in a score, as a share of its terms.
_TIE = 1e-9
_NO_MODEL = (
    "knowledge leaves no model: its constraints contradict each other. Give its constants some "
    "slack, or pass soft=True."
)


class Certified(NamedTuple):
    """A method's result. A randomized classifier draws from N(beta, deviation²·I)."""

    beta: np.ndarray
    certificate: Certificate
    trained_on: np.ndarray
    deviation: float = 0.0


# A method trains once, and then certifies at any δ.
Certifier = Callable[[float], Certified]


def lowest(several: Sequence[Certified], kind: str) -> Certified:
    """The best of results that shared δ, by a union bound. `best_of` would compile."""
    winner = several[int(np.argmin([float(one.certificate.risk) for one in several]))]
    method = f"{winner.certificate.method}, best of {len(several)} {kind}"
    return winner._replace(certificate=dataclasses.replace(winner.certificate, method=method))


@dataclass(frozen=True, eq=False)
class Study:
    """Models are in the labels' units. The learners see samples whose labels have a spread of 1.

    Attributes:
        terms: The knowledge, in the labels' units.
        column_signs: For each column with a sign, −1, 0 or +1 for each feature.
        groups: Each row's, as in `Split`.
        assumptions: Those of every certificate.
    """

    prepared: Preparation
    targets: Targets
    terms: tuple[Constraint, ...]
    column_signs: Mapping[Hashable, np.ndarray]
    groups: np.ndarray | None
    iid_unlabeled: np.ndarray | None
    seed: int
    soft: bool
    balanced: bool
    assumptions: tuple[str, ...]
    methods_are_named: bool

    @property
    def p(self) -> int:
        return self.prepared.X.shape[1]

    @property
    def width(self) -> int:
        """Of the widest array with a row for each example: the features or the scores."""
        return max(self.p, self.targets.count)

    def held(self, rows: np.ndarray) -> np.ndarray:
        """As many of these shuffled rows as can be held at once."""
        return rows[: most_rows(self.width)]

    def in_chunks(
        self, function: Callable[[np.ndarray], np.ndarray], rows: np.ndarray
    ) -> np.ndarray:
        """The function's results for all of these rows."""
        return in_chunks(lambda chunk: function(rows[chunk]), len(rows), self.width)

    def predicted(self, beta: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Real values, or classes with −1, a mistake, where rounding could favour the label."""
        if self.targets.clip is not None:
            return self.prepared.X[rows] @ beta
        X = rescaled_rows(self.prepared.X[rows])
        scores = X @ beta
        is_tie = np.abs(self.targets.margins(scores, rows)) < self.tie_widths(beta, X)
        return np.where(is_tie, -1, decisions(scores))

    @property
    def path_rows(self) -> np.ndarray:
        """Every row, or of a large table those that the bounds over a class count."""
        n = len(self.prepared.X)
        return np.arange(n) if n <= most_rows(self.width) else self.held(self.prepared.counted)

    @property
    def training_rows(self) -> np.ndarray:
        """Those that `model` learns from. Only least squares takes more than can be held."""
        rows = self.prepared.first
        is_streamed = not self.all_terms and self.p <= most_rows(self.width)
        return rows if is_streamed and not self.prepared._manifold else self.held(rows)

    @cached_property
    def signs(self) -> np.ndarray:
        return sum(self.column_signs.values(), np.zeros(self.p))

    @property
    def all_terms(self) -> tuple[Constraint, ...]:
        """The knowledge, and the signs as one more term."""
        return (*self.terms, sign_term(self.signs)) if self.column_signs else self.terms

    @cached_property
    def forms(self) -> tuple[HostForm, ...]:
        """`all_terms` in the units of a sample."""
        forms = (host_form(term, self.p) for term in self.all_terms)
        return tuple(form._replace(bound=form.bound / self.spread) for form in forms)

    @cached_property
    def origin(self) -> np.ndarray:
        """The constant model that real labels are measured from: the training rows' median.

        Knowledge that constrains the intercept is about the labels as they are, so it gets 0.
        """
        origin = np.zeros(self.p)
        if self.targets.clip is not None and self.prepared.feature_map.intercept:
            forms = [host_form(term, self.p) for term in self.terms]
            parts = (np.abs(a) for one in forms for a in (one.matrix, one.slopes) if a is not None)
            if not any(a[:, -1].max() > _NOISE * a.max() for a in parts):
                origin[-1] = np.median(self.targets.responses(self.prepared.first))
        return origin

    def responses(self, rows: np.ndarray) -> np.ndarray:
        """±1, or real labels less the origin."""
        y = self.targets.responses(rows)
        return y if self.targets.clip is None else y - self.origin[-1]

    @cached_property
    def spread(self) -> float:
        """The typical size of a response."""
        if self.targets.clip is None:
            return 1.0
        sizes = np.abs(self.responses(self.prepared.first))
        largest = _OUTLYING * np.quantile(sizes, 0.9, method="lower") or np.inf
        return float(np.minimum(sizes, largest).mean()) or 1.0

    def sample(self, rows: np.ndarray) -> Sample:
        X, y, clip = self.prepared.X[rows], self.responses(rows), self.targets.clip
        shrinking = np.maximum(np.linalg.norm(X, axis=1) / _LONGEST_ROW, 1)
        X /= shrinking[:, None]
        if clip is not None:
            y = np.clip(y / shrinking / self.spread, -_LARGEST_LABEL, _LARGEST_LABEL)
            clip /= self.spread
        weights = np.ones(len(rows))
        if self.balanced:
            weights = self.targets.class_weights(self.prepared.first)[rows]
        groups = None
        if self.groups is not None and len(np.unique(self.groups[rows])) < len(rows):
            # Numbered anew, so that a refit in `worst_first` learns nothing of the other rows.
            groups = np.unique(self.groups[rows], return_inverse=True)[1]
        return Sample(X, y, weights, clip, self.prepared.feature_map.intercept, groups)

    def in_units(self, betas: np.ndarray) -> np.ndarray:
        """From fits to a sample to models of the labels."""
        return betas if self.targets.clip is None else self.spread * betas + self.origin

    def mean_loss(self, held_out: np.ndarray) -> float:
        """Of a learner's held-out scores on the training rows."""
        rows = self.prepared.first[: len(held_out)]
        losses = self.targets.losses(self.spread * held_out + self.origin[-1], rows)
        return self.targets.mean(losses, rows, self.balanced)

    def tie_widths(self, beta: np.ndarray, X: np.ndarray) -> np.ndarray:
        """The margins below which a row alone and the same row in a batch may differ in class."""
        sizes = np.abs(X)
        if self.prepared.feature_map._kind != "linear":
            # A kernel's features are sums themselves, so a small one may be all rounding.
            sizes[:] = sizes.max(1, keepdims=True)
        weights = np.abs(beta).reshape(len(beta), -1).max(1)
        # A score that underflows is a tie too. One whose terms are all 0 is exact.
        return _TIE * (sizes * weights).sum(1) + np.finfo(float).tiny * sizes[:, weights > 0].any(1)

    def _block(self, columns: np.ndarray) -> FeatureBlock:
        forms = tuple(mapped(form, lambda rows: rows[:, columns]) for form in self.forms)
        if self.soft:
            return FeatureBlock(columns, (), forms[: len(self.terms)], self.signs[columns])
        return FeatureBlock(columns, forms, (), np.zeros(len(columns)))

    @cached_property
    def blocks(self) -> list[FeatureBlock]:
        """One for each kernel."""
        return [self._block(columns) for columns in self.prepared.feature_map._blocks]

    @property
    def class_block(self) -> FeatureBlock:
        """What the bounds over a class work in. With a choice, the training labels make it."""
        return self.blocks[0] if len(self.blocks) == 1 else self.model.block

    @cached_property
    def model(self) -> Model:
        """The learner's model of the training rows."""
        rows = self.held(self.training_rows)
        rest, sample = self.training_rows[len(rows) :], self.sample(rows)
        for chunk in chunks(len(rest), self.width):
            more = self.sample(rest[chunk])._replace(streamed=sample.streamed)
            sample = sample._replace(streamed=more.moments())
        model = learner.averaged(sample, self.blocks)
        if model is None and len(self.blocks) > 1:
            # No kernel meets the knowledge alone.
            model = learner.averaged(sample, [self._block(np.arange(self.p))])
        if model is None:
            raise ValueError(_NO_MODEL)
        if learner.is_scalable(sample, hard := () if self.soft else self.forms):
            model = model._replace(beta=learner.scaled_inside(model.beta, hard))
        is_plain = sample.intercept and not (sample.real or self.balanced or self.all_terms)
        if is_plain and (manifold := self.prepared._manifold):
            X, labels = sample.X[:, :-1], self.targets.values[rows]
            groups = None if sample.groups is None else int(sample.groups.max()) + 1
            head = fit_head(manifold, X, labels, self.targets.count, manifold.mapped, None, groups)
            beta = np.vstack([head.beta, head.intercept])
            return model._replace(beta=beta[:, 1] - beta[:, 0] if self.targets.is_binary else beta)
        return model._replace(beta=self.in_units(model.beta))

    @cached_property
    def full_path(self) -> np.ndarray:
        """Fits to `path_rows`, from strongly to weakly regularized, with 0 outside the block."""
        block = self.class_block
        sample = self.sample(self.path_rows).on_columns(block.columns)._replace(groups=None)
        fits = learner.penalized_fits(sample, block.hard, ridges=len(sample.X) * _PATH)
        if learner.is_scalable(sample, block.hard):
            fits.betas[:] = [learner.scaled_inside(beta, block.hard) for beta in fits.betas]
        if not fits.inside.any():
            raise ValueError(_NO_MODEL)
        path = np.zeros((fits.inside.sum(), self.p, *sample.y.shape[1:]))
        path[:, block.columns] = fits.betas[fits.inside]
        return self.in_units(path)
