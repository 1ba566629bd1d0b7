"""Which labels a bound accepts."""

import math
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbounds._numerics import checks, safe
from jaxbounds._numerics.checks import Numbers, Range
from jaxbounds._numerics.pairing import require_paired
from jaxbounds._risk import inputs
from jaxbounds._risk.inputs import DoubleWord


class Labelled(NamedTuple):
    """Labelled rows. `Labels.sample` is the one way to check them."""

    X: Array
    y: Array
    mask: Array | None

    def counted(self) -> tuple[Array, Array, Array]:
        """X and y with zeros in the masked rows, and the number of the others in y's type."""
        return safe.counted_rows(self.X, self.mask)[0], *safe.counted_rows(self.y, self.mask)


class Labels(NamedTuple):
    """The allowed values, and how to convert others."""

    allowed: Range
    advice: str

    def sample(
        self, X: Numbers, y: Numbers, mask: Numbers | None, outputs: bool = False
    ) -> Labelled:
        """Checked rows, each with a label or several `outputs`. Masked rows may hold anything."""
        name, ndim = ("Y", (1, 2)) if outputs else ("y", 1)
        require_paired(**{"X": X, name: y, "mask": mask})
        X, mask = checks.sample(X, mask)
        try:
            y = checks.floats(name, y, ndim)
        except TypeError as error:
            raise TypeError(f"{error} {self.advice}") from None
        if len(y) != len(X) or y.size == 0:
            each = "labels for each of X's" if outputs else "one label for each of the"
            raise ValueError(f"{name} needs {each} {len(X)} rows, got shape {y.shape}.")
        if not checks.is_traced((y, mask)):
            counted: Any = y if mask is None else np.where(np.asarray(mask), np.asarray(y).T, 1).T
            checks.finite(name, checks.within(name, counted, self.allowed, self.advice))
        return Labelled(X, y, mask)

    def are_valid(self, y: Array, mask: Array | None) -> Array:
        """The same test, for compiled code."""
        return jnp.all(self.allowed.holds(y), where=mask)


SIGNS = Labels(
    Range(lambda y: abs(y) == 1, "−1 or +1"),
    "Convert 0 and 1 with 2 * y - 1, and other labels with np.where(y == positive, 1, -1).",
)
REALS = Labels(checks.FINITE, "Drop the rows that have no numeric label.")


def indices(count: int) -> Labels:
    """The labels 0 to count − 1."""
    return Labels(
        Range(
            lambda y: (y >= 0) & (y < count) & (y.round() == y),
            f"a whole number from 0 to {count - 1}, one for each column",
        ),
        "Convert labels with np.unique(y, return_inverse=True)[1].",
    )


def paired(
    y: Any, predicted: Any, classes: Any, mask: Numbers | None, real: bool
) -> tuple[DoubleWord, DoubleWord, DoubleWord | None, Array]:
    """Labels, predictions and classes as exact numbers, and a mask. A gap becomes NaN."""
    require_paired(y=y, predicted=predicted, mask=mask)
    y, predicted = _vector("y", y), _vector("predicted", predicted)
    if len(predicted) != len(y):
        raise ValueError(f"predicted needs {len(y)} entries, as y has, got {len(predicted)}.")
    if classes is not None:
        if isinstance(classes, str) or not hasattr(classes, "__len__") or len(classes) == 0:
            raise ValueError(f"classes must be a list of labels, got {classes!r}.")
        classes = classes if hasattr(classes, "dtype") else list(classes)
    mask = np.ones(len(y), bool) if mask is None else mask
    mask = checks.row_mask("y", np.zeros((len(y), 1)), mask)  # type: ignore[arg-type]
    for name, values in {"y": y, "predicted": predicted}.items():
        if not checks.is_traced((values, mask)):
            _require_present(name, values[np.asarray(mask)], real)
    if _is_text(y) != _is_text(predicted):
        raise TypeError(
            f"predicted must hold labels of y's kind, got {predicted.dtype} beside {y.dtype}. "
            "Map the model's output to the labels."
        )
    are_numbers = {y.dtype.kind, predicted.dtype.kind} <= set("biuf")
    if not (real or are_numbers or checks.is_traced((y, predicted))):
        y, predicted, classes = _numbered(y, predicted, classes)
    classes = None if classes is None else inputs.double_word("classes", classes)
    return inputs.double_word("y", y), inputs.double_word("predicted", predicted), classes, mask


def _numbered(y: np.ndarray, predicted: np.ndarray, classes: Any) -> tuple[Any, Any, Any]:
    """A number for each distinct label. Python compares text and integers of any size exactly."""
    both, number = np.concatenate([y, predicted]), {}
    present = np.concatenate([_is_label(y), _is_label(predicted)])
    codes = np.full(len(both), np.nan)
    codes[present] = [number.setdefault(_plain(cell), len(number)) for cell in both[present]]
    if classes is not None:
        classes = [number.get(_plain(label), -1) for label in classes]
    return codes[: len(y)], codes[len(y) :], classes


def _plain(cell: Any) -> Any:
    return cell.item() if hasattr(cell, "item") else cell


def _is_text(values: Any) -> bool:
    if values.dtype == object:
        return any(isinstance(cell, str) for cell in values)
    return values.dtype.kind == "U"


def _is_label(values: np.ndarray) -> np.ndarray:
    """False for NaN, ±∞, and for anything but text among text."""
    if values.dtype != object:
        return np.isfinite(values) if values.dtype.kind in "fmM" else np.ones(len(values), bool)
    if _is_text(values):
        return np.array([isinstance(cell, str) for cell in values])
    cells = map(_plain, values)
    return np.array([isinstance(cell, int | float) and abs(cell) < math.inf for cell in cells])


def _vector(name: str, value: Any) -> Any:
    if np.ma.is_masked(value):
        raise TypeError(f"{name} is a masked array. Pass its data, and use mask.")
    array = inputs.as_array(value)
    if array.dtype.kind == "T" or (array.dtype.kind == "U" and not hasattr(value, "dtype")):
        # A list's NaN would become the word "nan", and NumPy's own gaps differ from no text.
        array = np.array(value, object)
    if array.dtype == object and array.ndim == 1 and not _is_text(array):
        array = inputs.as_array(array.tolist())
    if array.ndim != 1 or len(array) == 0:
        raise ValueError(
            f"{name} must have one entry a row, got shape {array.shape}. Flatten a single "
            "column, and turn scores into labels with argmax."
        )
    # NumPy does not know bfloat16 and its kin as numbers.
    return array.astype(np.float32) if array.dtype.kind == "V" else array


def _require_present(name: str, values: Any, real: bool) -> None:
    if real or values.dtype.kind == "f":
        checks.finite(name, values)
    elif not _is_label(values).all():
        raise ValueError(f"{name} has missing labels, or mixes text with numbers. Drop those rows.")
    if not real and values.dtype.kind == "f" and len(set(values[values != values.round()])) > 2:
        raise ValueError(
            f"{name} must hold labels, got many fractions. For regression pass clip, and turn "
            "probabilities into labels first."
        )
