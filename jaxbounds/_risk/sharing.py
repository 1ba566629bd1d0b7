"""Several certificates under one δ: the union bound."""

import dataclasses
from collections.abc import Iterable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbounds._numerics import checks, safe
from jaxbounds._numerics.compilation import compiled
from jaxbounds._numerics.precision import result_type
from jaxbounds._risk.certificate import EACH_CLASS, Certificate, narrowed, subject

# One clip may reach us in float32 and in float64, and it may have been squared.
_SAME_CLIP = 3e-7


def best_of(certificates: Iterable[Certificate]) -> Certificate:
    """The smallest of several certificates, which holds at the sum of their δ.

    Split δ beforehand: for 0.05 in all, make each of five at 0.01. If they are about different
    models, the result is about the one with the smallest risk. One NaN makes it NaN. All have to
    bound the same thing, at the same clip.

    Examples:
        >>> X, y = np.array([[1.0], [-1.0]] * 100), np.array([1, -1] * 100)
        >>> best = jb.best_of(jb.pac_bayes(X, y, [3.0], v, delta=0.025) for v in (1.0, 100.0))
        >>> print(f"{best.risk:.3f} {best.delta:.3f}")
        0.062 0.050
    """
    several = tuple(certificates)
    if not several or not all(isinstance(one, Certificate) for one in several):
        got = [type(one).__name__ for one in several]
        raise TypeError(f"certificates must be one or more of Certificate, got {got}.")
    if several[0].quantity == EACH_CLASS:
        raise ValueError(
            "certificates must each hold one risk, got one for each class. Entry by entry, the "
            "best would merge different models. Choose the model on other rows."
        )
    ceilings = [one.ceiling for one in several]
    has_one_clip = checks.is_traced(ceilings) or _agree([*map(np.asarray, ceilings)]).all()
    if len({(one.quantity, one.randomized) for one in several}) > 1 or not has_one_clip:
        raise ValueError(
            f"certificates must all bound the same thing, got {[*map(subject, several)]}. "
            "Compare each kind by itself."
        )
    deltas = [one.delta for one in several]
    total = 0 if checks.is_traced(deltas) else np.max(sum(map(np.asarray, deltas)))
    if total >= 1:
        raise ValueError(
            f"The certificates' delta must add up to less than 1, got {total:g}. Split one δ."
        )
    dtype = result_type(several)
    return _best_of(tuple(narrowed(one, dtype) for one in several))


def _agree(ceilings: list[Any]) -> Any:
    """Whether they are one number. NaN is found elsewhere."""
    limit = _SAME_CLIP * ceilings[0]
    return sum(abs(ceiling - ceilings[0]) > limit for ceiling in ceilings) == 0


@compiled
def _best_of(several: tuple[Certificate, ...]) -> Certificate:
    def stacked(name: str) -> Array:
        return jnp.stack(jnp.broadcast_arrays(*(getattr(one, name) for one in several)))

    def merged(name: str) -> tuple[str, ...]:
        return tuple(dict.fromkeys(text for one in several for text in getattr(one, name)))

    risks, delta = stacked("risk"), stacked("delta").sum(0)
    valid, winner = ~jnp.isnan(risks).any(0) & (delta < 1), risks.argmin(0)
    valid &= _agree(list(stacked("ceiling")))
    chosen = {
        name: jnp.choose(winner, list(stacked(name)), mode="clip")
        for name in ("risk", "empirical", "complexity", "confidence", "ceiling")
    }
    return dataclasses.replace(
        several[0],
        **safe.nan_unless(valid, chosen),
        delta=delta,
        method=f"best of {len(several)}: " + "; ".join(dict.fromkeys(c.method for c in several)),
        assumptions=(*merged("assumptions"), "δ was split among the methods beforehand"),
        unused=merged("unused"),
    )
