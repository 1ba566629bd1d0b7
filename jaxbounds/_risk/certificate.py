"""What a risk bound returns, and how it prints."""

import html
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbounds._numerics import checks, safe
from jaxbounds._numerics.figures import NEAREST, UP, significant
from jaxbounds._numerics.namespace import namespace
from jaxbounds._numerics.trees import STATIC
from jaxbounds._verified.outward import round_up

ERROR_RATE = "the error rate"
EACH_CLASS = "the error rate of each class"
FRESH_FEATURES = "the features were not fitted to these rows, by a network or otherwise"
RANDOM_ROWS = "the rows are independent draws from the distribution of future data"


class Parts(NamedTuple):
    """What a theorem gives: the first fields of a `Certificate`."""

    risk: Array
    empirical: Array
    complexity: Array
    confidence: Array


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False, repr=False)
class Certificate:
    """With probability 1 − `delta` over the sample, the true risk is at most `risk`.

    It is a pytree, so it passes through `jit` and `vmap`. Print it to read what it assumes.

    Attributes:
        risk: The bound: the sum of the next three, rounded up.
        empirical: The loss on the sample.
        complexity: What the size of the class adds.
        confidence: What `delta` adds, with the cost of tuned constants.
        delta: The probability that the bound fails.
        method: The bound's name.
        randomized: Whether it is about a classifier that draws a new β for each prediction.
        assumptions: What has to be true, in words. The library cannot check these.
        quantity: What is bounded, in words.
        unused: The constraints that the bound could not use.
        ceiling: The largest value of the loss: 1, the clip, or its square.
    """

    risk: Array
    empirical: Array
    complexity: Array
    confidence: Array
    delta: Array
    method: str = field(metadata=STATIC)
    randomized: bool = field(metadata=STATIC)
    assumptions: tuple[str, ...] = field(metadata=STATIC)
    quantity: str = field(default=ERROR_RATE, metadata=STATIC)
    unused: tuple[str, ...] = field(default=(), metadata=STATIC)
    ceiling: Array | float = 1.0

    @property
    def vacuous(self) -> Array:
        """Whether the bound says nothing: it is NaN, or at least the loss's largest value."""
        return ~namespace(self).less(self.risk, self.ceiling)

    def __repr__(self) -> str:
        headline, rows = self._summary()
        return "\n".join([headline, *(f"  {name:9}{text}" for name, text in rows)])

    def _repr_html_(self) -> str:
        headline, rows = self._summary()
        left = 'style="text-align: left"'
        body = "".join(
            f"<tr><th {left}>{name}</th><td {left}>{html.escape(text)}</td></tr>"
            for name, text in rows
        )
        return f'<table><tr><th colspan="2" {left}>{html.escape(headline)}</th></tr>{body}</table>'

    def _summary(self) -> tuple[str, list[tuple[str, str]]]:
        headline = (
            f"With probability 1 − δ, {subject(self)} is at most {_figure(self.risk, UP)} "
            f"(δ = {_figure(self.delta)})."
        )
        parts = " + ".join(
            f"{name} {_figure(getattr(self, name))}"
            for name in ("empirical", "complexity", "confidence")
        )
        rows = [*self._warnings(), ("method", self.method), ("parts", parts)]
        if self.unused:
            rows.append(("not used", ", ".join(self.unused)))
        rows += [("" if i else "assumes", text) for i, text in enumerate(self.assumptions)]
        return headline, rows

    def _warnings(self) -> list[tuple[str, str]]:
        if not (_is_number(self.risk) and _is_number(self.ceiling)):
            return []
        risk = np.asarray(self.risk)
        cases = [
            ("invalid", np.isnan(risk), "an input was NaN or out of range"),
            ("vacuous", risk >= self.ceiling, f"the loss never exceeds {_figure(self.ceiling)}"),
        ]
        return [
            (name, f"{hit.sum()} of {hit.size}: {text}" if hit.ndim else text)
            for name, hit, text in cases
            if hit.any()
        ]


def subject(certificate: Certificate) -> str:
    """What is bounded, in full: two clips make two quantities."""
    words = certificate.quantity
    if certificate.randomized:
        words += " of the randomized classifier"
    if "clipped" in certificate.quantity:
        words += f" (ceiling {_figure(certificate.ceiling)})"
    return words


def _is_number(leaf: Any) -> bool:
    # Under `vmap` or `tree.map` a leaf can be any object.
    kinds = jax.Array | np.ndarray | np.generic | float | int
    return isinstance(leaf, kinds) and not checks.is_traced(leaf) and np.size(leaf) > 0


def _figure(leaf: Any, rounding: str = NEAREST) -> str:
    """Four digits of a number, or of both ends of a batch."""
    if not _is_number(leaf):
        return "(traced)"
    ends = (end.reduce(np.asarray(leaf, float), axis=None) for end in (np.fmin, np.fmax))
    return " to ".join(dict.fromkeys(significant(end, 4, rounding) for end in ends))


def rounded(
    exact: Certificate, dtype: Any, valid: Array, roundings: Any = 64, most: float = np.inf
) -> Certificate:
    """Inside `wide`: in the result's type, with the risk rounded up but not past `most`."""
    risk = round_up(exact.risk, dtype, roundings)
    near = jax.tree.map(lambda leaf: jnp.asarray(leaf).astype(dtype), exact)
    risk = jnp.where(risk > most, most, risk)
    parts = Parts(risk, near.empirical, near.complexity, near.confidence)
    return replace(near, **safe.nan_unless(valid & ~jnp.isnan(risk), parts)._asdict())


def narrowed(certificate: Certificate, dtype: Any) -> Certificate:
    """Its concrete numbers in this type, on the host, with the risk rounded up."""

    def narrow(leaf: Any) -> Any:
        return leaf if checks.is_traced(leaf) else np.asarray(leaf, dtype)

    near = jax.tree.map(narrow, certificate)
    if checks.is_traced(near.risk):
        return near
    is_low = near.risk < np.asarray(certificate.risk)
    return replace(near, risk=np.where(is_low, np.nextafter(near.risk, np.inf), near.risk))
