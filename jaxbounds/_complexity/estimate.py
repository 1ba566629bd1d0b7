"""From draws to an estimate with an interval that holds at any number of draws."""

import functools
from dataclasses import dataclass, field

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy import special, stats

from jaxbounds._complexity.closed_forms import ClosedForms
from jaxbounds._complexity.draws import Kind
from jaxbounds._numerics import checks, safe
from jaxbounds._numerics.envelope import without_derivative
from jaxbounds._numerics.figures import DOWN, NEAREST, UP, significant
from jaxbounds._numerics.trees import STATIC
from jaxbounds._numerics.wide import wide, widened
from jaxbounds._verified.outward import round_up

# What the functions in a width may lose, far above any library's error.
_WIDTH_ROUNDINGS = 2**20
_ROUNDING = {"lower": DOWN, "upper": UP, "variance_bound": UP}


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False, repr=False)
class Estimate:
    """A Monte Carlo complexity. Only `mean` has a derivative. Asking for another raises.

    Attributes:
        mean: The average of the draws' upper values.
        stderr: Its standard error.
        lower: With `upper`, an interval that holds the complexity with probability 1 − δ.
        upper: The end to report.
        variance: The sample variance of one draw.
        variance_bound: A sure bound on the variance of one draw.
        converged: Whether the solver met its tolerance. If not, the interval is wider.
        mgf_bound: A sure v with ln E exp(λ(complexity − draw)) ≤ λ²v/2, for one draw.
        draws: The number of draws.
    """

    mean: Array
    stderr: Array
    lower: Array
    upper: Array
    variance: Array
    variance_bound: Array
    converged: Array
    mgf_bound: Array
    draws: int = field(metadata=STATIC)

    def _cells(self) -> dict[str, str]:
        def text(name: str) -> str:
            value = getattr(self, name)
            if checks.is_traced(value) or not isinstance(
                value, jax.Array | np.ndarray | np.generic
            ):
                return str(value)
            digits = functools.partial(significant, digits=4, rounding=_ROUNDING.get(name, NEAREST))
            return np.array2string(np.asarray(value), formatter={"float_kind": digits}, threshold=6)

        names = ("mean", "stderr", "lower", "upper", "variance", "variance_bound", "converged")
        return {name: text(name) for name in names} | {"draws": str(self.draws)}

    def __repr__(self) -> str:
        return f"Estimate({', '.join(f'{name}={text}' for name, text in self._cells().items())})"

    def _repr_html_(self) -> str:
        cells = self._cells()
        head = "".join(f"<th>{name}</th>" for name in cells)
        body = "".join(f"<td>{text}</td>" for text in cells.values())
        return f"<table><tr>{head}</tr><tr>{body}</tr></table>"


@functools.partial(wide, static_argnums=5)
def estimate(
    upper: Array,
    lower: Array,
    converged: Array,
    sure: ClosedForms,
    delta: Array,
    kind: Kind,
    slack: Array | float = 0.0,
) -> Estimate:
    """From an upper and a lower value for each draw. Each end of the interval gets half of δ.

    The draws may be those of other rows, whose closed forms are within `slack` of the sample's.
    """
    dtype, draws, moving = upper.dtype, len(upper), (upper, delta)
    # Each cast takes long to compile, so most are of stacks. The mean and the lower end have their
    # own, so that the compiler drops the work for them, or for the others, where it is not used.
    slack, values, opposites = widened((lax.stop_gradient(jnp.max(slack)), upper, -lower))
    mean = round_up(values + slack, roundings=draws + 1).mean()
    minus_least = round_up(lax.stop_gradient(opposites) + slack, roundings=draws + 1).mean()
    limits = lax.stop_gradient((sure.lower, sure.upper))
    (L, U), delta = widened(lax.stop_gradient((jnp.stack([sure.lipschitz, sure.upper]), delta)))
    L, U, centred = L + slack, U + slack, lax.stop_gradient(values - values.mean())
    spread = safe.norm(centred) / (draws - 1) ** 0.5 if draws > 1 else jnp.inf
    spread = jnp.where(mean == jnp.inf, jnp.inf, spread)

    if kind == "gaussian":
        z = -special.ndtri(delta / 2)
        below = above = (z * special.ndtr(z) + stats.norm.pdf(z)) * L / draws**0.5
        deviation = lower_tail = L
    else:
        u = jnp.sqrt(-jnp.log(delta / 2) / draws)
        deviation, lower_tail = jnp.minimum(2**0.5 * L, U), jnp.minimum(2 * L, U)
        below = 2**0.5 * deviation * u
        # A δ that underflows makes u infinite, and the second term NaN.
        above = jnp.fmin(2**0.5 * lower_tail * u, L * u * (1 + (jnp.expm1(u) / u) ** 2))
    below, above = round_up(jnp.stack([below, above]), roundings=_WIDTH_ROUNDINGS)
    others = jnp.stack([mean + above, deviation**2, lower_tail**2, spread / draws**0.5, spread**2])
    valid = ~jnp.isnan(mean + delta)
    mean, minus_low, others = safe.nan_unless(
        valid, [round_up(part, dtype) for part in (mean, minus_least + below, others)]
    )
    minus_low, high, variance_bound, mgf_bound, stderr, variance = (
        without_derivative(field, moving, "an Estimate's fields other than its mean")
        for field in (minus_low, *others)
    )
    low, high = (jnp.clip(end, *limits) for end in (0 - minus_low, high))
    is_converged = jnp.all(converged) & valid
    return Estimate(
        mean, stderr, low, high, variance, variance_bound, is_converged, mgf_bound, draws
    )
