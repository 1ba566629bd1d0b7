"""The bounded Lipschitz losses that a Rademacher bound can certify.

Each lies in [0, `ceiling`], is `lipschitz` in the prediction, and is a pytree. A call gives the
loss of each row, where a single column counts as a vector. `of_rows` is that without the checks.
"""

import itertools
import math
from dataclasses import dataclass, field
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbounds._numerics import checks, safe
from jaxbounds._numerics.checks import Numbers
from jaxbounds._numerics.compilation import compiled
from jaxbounds._numerics.kinds import register_kind
from jaxbounds._numerics.pairing import require_paired
from jaxbounds._numerics.precision import same_floats
from jaxbounds._numerics.trees import STATIC
from jaxbounds._risk import inputs, labels
from jaxbounds._risk.certificate import ERROR_RATE


@register_kind
@dataclass(frozen=True, eq=False)
class Ramp:
    margin: Array
    quantity = ERROR_RATE

    @property
    def ceiling(self) -> Array:
        return jnp.ones_like(self.margin)

    @property
    def lipschitz(self) -> Array:
        return 1 / self.margin

    def of_rows(self, predictions: Array, y: Any) -> Array:
        return jnp.clip(1 - _margins(predictions, y) / self.margin, 0, 1)

    def __call__(self, predictions: Numbers, y: Numbers) -> Array:
        require_paired(y=y, predictions=predictions)
        scores, y = checks.floats("predictions", predictions, (0, 1, 2)), checks.floats("y", y)
        if scores.ndim < 2 or scores.shape[1] == 1:
            scores, y = _paired(scores, y)
        else:
            y = y.ravel()
            if len(y) != len(scores):
                raise ValueError(f"y needs {len(scores)} labels, one for each row, got {len(y)}.")
            if not checks.is_traced(scores):
                # Only leads matter, and an offset would round them.
                offset = np.nan_to_num(np.asarray(scores).max(1, keepdims=True), posinf=0)
                scores = inputs.difference(predictions=predictions, offset=offset)
        if not checks.is_traced(y):
            checks.within("y", y, *_labels_for(scores))
        return _of_scores(*same_floats((self, scores, y)))


def _labels_for(scores: Array) -> labels.Labels:
    has_columns = scores.ndim == 2 and scores.shape[1] > 1
    return labels.indices(scores.shape[1]) if has_columns else labels.SIGNS


@compiled
def _of_scores(loss: Ramp, scores: Array, y: Array) -> Array:
    # A sweep pads with the label 0. Among signs that is a mistake, so it hides none.
    return safe.nan_unless(_labels_for(scores).allowed.holds(y) | (y == 0), loss.of_rows(scores, y))


@register_kind
@dataclass(frozen=True, eq=False)
class Clipped:
    """min(|f − y|, clip) to the power 1 or 2."""

    clip: Array
    power: int = field(metadata=STATIC)

    @property
    def quantity(self) -> str:
        return f"the mean clipped {'absolute' if self.power == 1 else 'squared'} error"

    @property
    def ceiling(self) -> Array:
        return self.clip**self.power

    @property
    def lipschitz(self) -> Array:
        return self.power * self.clip ** (self.power - 1)

    def of_rows(self, predictions: Array, y: Any) -> Array:
        return jnp.minimum(jnp.abs(predictions - y), self.clip) ** self.power

    def __call__(self, predictions: Numbers, y: Numbers) -> Array:
        require_paired(y=y, predictions=predictions)
        predictions, y = _paired(predictions, y)
        residuals = inputs.difference(predictions=predictions, y=y)
        return _of_residuals(*same_floats((self, residuals, 0)))


_of_residuals = compiled(Clipped.of_rows)
Loss = Ramp | Clipped


def _paired(predictions: Numbers, y: Numbers) -> tuple[Any, Any]:
    """Both, in shapes that pair each prediction with one label."""
    shapes = checks.floats("predictions", predictions).shape, checks.floats("y", y).shape
    if max(map(len, shapes)) == 2 and (*min(shapes, key=len), 1) in shapes:
        return inputs.as_array(predictions).ravel(), inputs.as_array(y).ravel()
    sizes = list(itertools.zip_longest(*(shape[::-1] for shape in shapes), fillvalue=1))
    if not (all(a in (1, b) for a, b in sizes) or all(b in (1, a) for a, b in sizes)):
        raise ValueError(f"predictions and y must have one shape, got {shapes[0]} and {shapes[1]}.")
    return predictions, y


def _margins(predictions: Array, y: Array) -> Array:
    """y·f, or with a column for each label, the true label's lead over the best other one."""
    if predictions.ndim < 2 or predictions.shape[1] == 1:
        return y * predictions
    true = y[:, None] == jnp.arange(predictions.shape[1])
    return jnp.where(true, predictions, 0).sum(1) - jnp.where(true, -jnp.inf, predictions).max(1)


def checked_loss(loss: Any) -> Loss:
    """`loss`, or the ramp for None."""
    if loss is None:
        return ramp_loss()
    if not isinstance(loss, Loss):
        raise TypeError(
            f"loss must come from ramp_loss(margin), absolute_loss(clip) or squared_loss(clip), "
            f"got {loss!r}."
        )
    return loss


def is_valid_loss(loss: Loss) -> Array:
    """False for a margin or a clip that the constructor would have refused, had it seen it."""
    return safe.all_finite(loss) & (loss.lipschitz > 0) & (loss.ceiling > 0)


def _length(name: str, value: Numbers, power: int) -> Array:
    """A checked margin or clip, whose power and its reciprocal are normal numbers in float64."""
    length, digits = checks.constant(name, value, checks.POSITIVE), 307 // power
    if not checks.is_traced(length) and abs(math.log10(float(length))) > digits:
        raise ValueError(
            f"{name} must be between 1e-{digits} and 1e{digits}, got {float(length):g}. "
            "Change the units of the predictions."
        )
    return length


def ramp_loss(margin: Numbers = 1.0) -> Loss:
    """min(1, max(0, 1 − y·f/margin)), which is at least the error rate. y·f ≤ 0 is an error.

    With more than two labels, y·f is the true label's score less the best other one.

    Examples:
        >>> print(jb.ramp_loss(2.0)(np.array([-1.0, 1.0, 3.0]), np.array([1, 1, 1])))
        [1.  0.5 0. ]
    """
    return Ramp(_length("margin", margin, 1))


def absolute_loss(clip: Numbers) -> Loss:
    """min(|f − y|, clip). Fix `clip` before seeing the data.

    Examples:
        >>> print(jb.absolute_loss(2.0)(np.array([0.5, 9.0]), np.zeros(2)))
        [0.5 2. ]
    """
    return Clipped(_length("clip", clip, 1), 1)


def squared_loss(clip: Numbers) -> Loss:
    """min((f − y)², clip²). Fix `clip` before seeing the data.

    Examples:
        >>> print(jb.squared_loss(2.0)(np.array([0.5, 9.0]), np.zeros(2)))
        [0.25 4.  ]
    """
    return Clipped(_length("clip", clip, 2), 2)
