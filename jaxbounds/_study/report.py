"""What `compare` returns, and how it shows."""

import dataclasses
import html
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import jax
import numpy as np

from jaxbounds._classes.linear_class import LinearClass
from jaxbounds._numerics.figures import UP, four_decimals
from jaxbounds._risk.certificate import Certificate, subject
from jaxbounds._risk.planning import labels_needed
from jaxbounds._study.audit import Finding
from jaxbounds._study.entry import Entry, class_bounds
from jaxbounds._study.preparation import Preparation
from jaxbounds._study.study import Study
from jaxbounds._study.targets import decisions
from jaxbounds._tables.lazy import pd

# A certificate is far above the observed error beyond both this gap and this share of the error.
_WIDE_GAP, _WIDE_SHARE = 0.015, 0.1
_QUOTE_BEST = 'Each holds by itself. To pick the smallest, quote "best", which pays for the choice.'


@dataclass(frozen=True, eq=False, repr=False)
class Report(Mapping[str, Entry]):
    """The entries of `compare`, by name. It prints as a table.

    Each entry holds at δ by itself. The smallest of them does not.

    Attributes:
        best: The best deterministic entry when they share δ. If only "pac_bayes_gibbs" ran, that.
        baseline: The loss of always predicting the majority class, or the median.
        preparation: The feature map, and which rows were used for what.
        F: The side knowledge and the signs over the mapped features, or None.
    """

    _entries: dict[str, Entry]
    best: Entry
    baseline: float
    preparation: Preparation
    F: LinearClass | None
    _findings: tuple[Finding, ...] = ()
    _notes: tuple[str, ...] = ()

    def __getitem__(self, name: str) -> Entry:
        if name not in self._entries:
            advice = " Write report.best." if name == "best" else ""
            raise KeyError(f"The report has no entry {name!r}, only {', '.join(self)}.{advice}")
        return self._entries[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)

    def to_frame(self) -> "pd.DataFrame":
        """A row for each entry and one for "best", with the certificates' parts, unrounded."""
        fields = ("risk", "empirical", "complexity", "confidence", "delta", "randomized", "method")
        rows = {
            name: {field: getattr(mean_certificate(entry), field) for field in fields}
            | {"training_error": entry.training_error, "labels_used": entry.labels_used}
            | {"baseline": self.baseline}
            for name, entry in {**self, "best": self.best}.items()
        }
        return pd.DataFrame.from_dict(rows, orient="index").rename_axis("name")

    def audit(self) -> "pd.DataFrame":
        """A row for each term of the knowledge and each sign, from the first training labels.

        No entry counts those rows, so you may change the knowledge and run again, with the same
        key, rows and split.

        Returns:
            A frame, indexed by the name of the term or the column. `binding`: their model is on
            the constraint, or with `soft=True` beyond it. `contradicted`: the labels clearly
            prefer to do without. `error` and `error_without`: the leave-one-out loss with all
            knowledge, and without this piece. `evidence`: the log-likelihood gained by dropping it.
        """
        if self.F is not None and not self._findings:
            raise ValueError("This report was stored without an audit. Run compare again.")
        return pd.DataFrame(list(self._findings), columns=list(Finding._fields)).set_index("name")

    def __repr__(self) -> str:
        headline, rows, footnote = self._table()
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = [
            "  ".join(
                cell.rjust(width) if 0 < i < 4 else cell.ljust(width)
                for i, (cell, width) in enumerate(zip(row, widths, strict=True))
            ).rstrip()
            for row in rows
        ]
        return "\n".join([headline, *lines, *footnote])

    def _repr_html_(self) -> str:
        headline, rows, footnote = self._table()

        def line(tag: str, row: tuple[str, ...]) -> str:
            return "<tr>" + "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in row) + "</tr>"

        body = "".join(line("td", row) for row in rows[1:])
        notes = "".join(f"<p>{html.escape(note)}</p>" for note in footnote)
        return (
            f"<p>{html.escape(headline)}</p><table><thead>{line('th', rows[0])}</thead>"
            f"<tbody>{body}</tbody></table>{notes}"
        )

    def _table(self) -> tuple[str, list[tuple[str, ...]], list[str]]:
        def row(name: str, entry: Entry, *notes: str) -> tuple[str, ...]:
            if entry.certificate.randomized:
                notes += ("randomized classifier",)
            if entry.risk >= entry.certificate.ceiling:
                notes += ("vacuous",)
            figures = four_decimals(entry.risk, UP), four_decimals(entry.training_error)
            return name, *figures, str(entry.labels_used), ", ".join(notes)

        (n, p), certificate = self.preparation.X.shape, mean_certificate(self.best)
        has_rivals = sum(not entry.certificate.randomized for entry in self.values()) > 1
        rows = [
            ("method", "certificate", "training error", "labels used", ""),
            *(row(name, entry) for name, entry in self.items()),
            row(
                "best", self.best, f"{self.best.name}, sharing δ" if has_rivals else self.best.name
            ),
            (baseline_name(self), "", four_decimals(self.baseline), str(n), ""),
        ]
        return (
            f"Bounds on {subject(certificate)} at δ = {certificate.delta:g}, "
            f"from {n} rows and {p} features",
            rows,
            [_QUOTE_BEST, *class_bounds(self.best), *self._notes],
        )


def notes(study: Study, entries: Mapping[str, Entry], best: Entry) -> tuple[str, ...]:
    """What the table does not show."""
    found, rows = [], study.prepared.second
    if len(study.path_rows) < len(study.prepared.X) and list(entries) != ["holdout"]:
        found.append(f'Only "holdout" counts more than {len(study.path_rows):,} of the rows.')
    if best.classes is None or study.balanced:
        return tuple(found)
    X = study.prepared.X
    predicted = np.unique(study.in_chunks(lambda k: decisions(X[k] @ best.beta), study.held(rows)))
    if len(predicted) == 1 < len(rows):
        found.append(
            f"The best model predicts one class only, {best.classes.tolist()[predicted[0]]!r}, so "
            "it is no better than the majority class. To find the others, pass balanced=True."
        )
    elif best.risk >= study.targets.baseline:
        found.append("The best certificate is no better than the majority class's error.")
    if "holdout" in entries:
        certificate = entries["holdout"].certificate
        risk, error = float(certificate.risk), float(certificate.empirical)
        if risk - error > max(_WIDE_GAP, _WIDE_SHARE * error):
            delta = float(certificate.delta)
            needed = labels_needed(risk=(risk + error) / 2, error=error, delta=delta, power=0.5)
            more = max(needed - len(rows), 1)
            found.append(
                f'"holdout" is {risk - error:.3f} above the {error:.3f} observed on {len(rows):,} '
                f"held-out rows. About {more:,} more of those would halve that."
            )
    return tuple(found)


def mean_certificate(entry: Entry) -> Certificate:
    """The entry's certificate, or where it has a bound for each class, their mean."""
    if not np.ndim(entry.certificate.risk):
        return entry.certificate
    mean = jax.tree.map(np.mean, entry.certificate)
    return dataclasses.replace(mean, quantity="the mean error rate of the classes")


def baseline_name(report: Report) -> str:
    return "median" if report.best.classes is None else "majority class"
