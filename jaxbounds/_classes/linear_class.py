"""A set of coefficient vectors: the intersection of its terms."""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from dataclasses import InitVar, dataclass
from typing import Any, ParamSpec

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbounds._classes.term import Constraint
from jaxbounds._numerics import checks, safe
from jaxbounds._numerics.checks import Numbers
from jaxbounds._numerics.compilation import compiled
from jaxbounds._numerics.formula import formula
from jaxbounds._numerics.namespace import namespace
from jaxbounds._numerics.pairing import paired_features
from jaxbounds._numerics.precision import (
    Tree,
    in_float64,
    nonzero_product,
    result_type,
    same_floats,
)
from jaxbounds._verified.outward import round_up

Arguments = ParamSpec("Arguments")


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False, repr=False)
class LinearClass:
    """The linear models f(x) = βᵀx whose β meets every constraint. `&` intersects two classes.

    Make one with `ball`, `energy` and their siblings. It is a pytree of floats, so it passes
    through `jit`, `vmap` and `grad`.

    Examples:
        >>> F = jb.ball(2.0) & jb.energy([[1.0, 0.0], [1.0, 1.0]], c=3.0)
        >>> F
        LinearClass(
          ball: ‖β‖₂ ≤ 2
          energy: ‖Mβ‖₂² ≤ 3  (2 × 2)
        )
        >>> print(F.constants, F.violation([0.0, 1.0]), F.violation([0.0, 2.0]))
        [2. 3.] 0.0 1.0
    """

    terms: tuple[Constraint, ...]
    # The names in the frames that it was made of. Like a frame's, they do not pass through `jit`.
    _names: InitVar[tuple] = ()
    _feature_names = ()

    def __post_init__(self, _names: tuple) -> None:
        object.__setattr__(self, "_feature_names", _names)

    def __and__(self, other: "LinearClass") -> "LinearClass":
        if not isinstance(other, LinearClass):
            return NotImplemented
        if other.dimension is not None:
            checked_class(self, other.dimension, "the class after &")
        names = paired_features(**{"the class before &": self, "the class after &": other})
        return LinearClass(self.terms + other.terms, names)

    def __bool__(self) -> bool:
        raise TypeError("A class has no truth value. Intersect classes with &, not with `and`.")

    @property
    def dimension(self) -> int | None:
        """The number of coefficients p, or None if the class has only balls, which fit any."""
        return next((term.dimension for term in self.terms if term.dimension is not None), None)

    @property
    def is_convex(self) -> bool:
        """False if a term comes from `quadratic` or `label_product`, whatever its numbers."""
        return all(term.is_convex for term in self.terms)

    @property
    def constants(self) -> Array:
        """The right-hand sides, one for each term. An array counts by its largest finite entry."""
        constants = same_floats([term.constant for term in self.terms])
        if checks.is_traced(constants):
            return _traced_constants(constants)
        return jnp.asarray(np.stack([largest_finite(constant) for constant in constants]))

    def with_constants(self, values: Numbers) -> "LinearClass":
        """The same class with other right-hand sides, in the order of `constants`.

        An array is scaled as a whole. Where no scaling reaches the value, it is shifted.
        """
        values = checks.constant("values", values, checks.FINITE, 1)
        if values.shape != (len(self.terms),):
            raise ValueError(
                f"values needs one constant for each of the {len(self.terms)} terms, "
                f"got shape {values.shape}. Start from F.constants."
            )
        if not checks.is_traced(values):
            for term, value in zip(self.terms, np.asarray(values), strict=True):
                if term.is_never_negative:
                    checks.within(f"values, for {term.name},", value, checks.NOT_NEGATIVE)
        constants, dtype = [term.constant for term in self.terms], result_type(self, values)
        if checks.is_traced((constants, values)):
            return self._with(_traced_moved(dtype, constants, values))
        dtype = np.result_type(dtype, values.dtype)
        constants, values = in_float64((constants, values))
        return self._with([_moved(c, values[k], dtype) for k, c in enumerate(constants)])

    def violation(self, beta: Numbers) -> Array:
        """The most by which `beta` exceeds a right-hand side: 0 inside the class.

        `beta` has shape (p,). Norms and quadratic constraints also take (p, outputs), where an
        ellipsoid reads Σ_j β_jᵀAβ_j ≤ c.
        """
        return _violation(*self._with_checked(beta))

    def around(self, beta: Numbers) -> "LinearClass":
        """The class with each positive constant moved, up or down, until it just holds `beta`.

        The positive entries of an array move by one factor. A constant never reaches 0.
        """
        return self._with(_constants_around(*self._with_checked(beta)))

    def _with(self, constants: list[Array]) -> "LinearClass":
        pairs = zip(self.terms, constants, strict=True)
        terms = tuple(term.with_constant(constant) for term, constant in pairs)
        return LinearClass(terms, self._feature_names)

    def _with_checked(self, beta: Numbers) -> tuple["LinearClass", Array]:
        paired_features(F=self, beta=beta)
        beta = checks.finite("beta", beta, (1, 2))
        require_meaning(checked_class(self, beta.shape[0], "beta"), beta)
        return unnamed(self), beta

    def __repr__(self) -> str:
        return "LinearClass(\n" + "".join(f"  {_describe(term)}\n" for term in self.terms) + ")"


def names_features(make: Callable[Arguments, LinearClass]) -> Callable[Arguments, LinearClass]:
    """Lets a class remember what the arguments that it is made of call the features."""
    signature = inspect.signature(make)

    @functools.wraps(make)
    def named(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> LinearClass:
        F, given = make(*arguments, **keywords), signature.bind(*arguments, **keywords).arguments
        return LinearClass(F.terms, paired_features(**given))

    return named


def checked_class(F: Any, p: int, other: str = "X") -> LinearClass:
    """F, after checking that it is a class over the p coefficients of the argument `other`."""
    if not isinstance(F, LinearClass):
        raise TypeError(
            f"F must be a LinearClass, got {type(F).__name__}. Make one with jb.ball(radius)."
        )
    if F.dimension not in (None, p):
        raise ValueError(
            f"{other} has {p} features, but the class F has {F.dimension}. "
            "Give the labelled and the unlabeled rows the same columns."
        )
    return F


def checked_sample(
    X: Numbers, F: Any, mask: Numbers | None
) -> tuple[Array, LinearClass, Array | None]:
    """The usual three arguments, checked against each other, with all of their digits."""
    paired_features(X=X, F=F)
    X, mask = checks.sample(X, mask)
    return X, checked_class(F, X.shape[1]), mask


def is_valid(F: LinearClass) -> Array:
    """Whether the numbers in F are allowed. Traced ones have escaped the constructors' checks."""
    return functools.reduce(jnp.logical_and, (term.is_valid() for term in F.terms))


def require_meaning(F: LinearClass, beta: Array) -> None:
    """Raises if β has several outputs and a term of F has no meaning for those."""
    names = [term.name for term in F.terms if not term.has_weight]
    if names and beta.ndim != 1:
        raise ValueError(
            f"beta must be a vector for {names[0] or 'half-spaces and cones'}, got shape "
            f"{beta.shape}. Only norms and quadratic constraints take several outputs."
        )


def left_out(F: LinearClass, sampled: bool = False) -> tuple[str, ...]:
    """The terms that a bound could not use. Only a `sampled` one sees half-spaces and cones."""
    names = [term.name for term in F.terms if not (sampled or term.has_weight)]
    return (*names, *(f"{term.name} where c ≤ 0" for term in F.terms if not term.is_convex))


def unnamed(tree: Tree) -> Tree:
    """The tree with its terms' names blanked, so that classes of one shape share a compilation."""

    def is_term(node: Any) -> bool:
        return isinstance(node, Constraint)

    def blanked(node: Any) -> Any:
        return dataclasses.replace(node, name="") if is_term(node) else node

    return jax.tree.map(blanked, tree, is_leaf=is_term)


def largest_finite(constant: Array) -> Array:
    """The largest entry of a term's constant that is not +∞, or 0 if there is none."""
    xp = namespace(constant)
    largest = xp.where(constant == np.inf, -np.inf, constant).max()
    return xp.where(largest == -np.inf, 0, largest)


def _moved(constant: Array, value: Array, dtype: np.dtype) -> Array:
    xp, off = namespace(constant), constant == np.inf
    if constant.ndim > 0:
        old, entries = largest_finite(constant), xp.where(off, 0, constant)
        scalable = ((old > 0) & (value >= 0)) | ((old < 0) & (value < 0))
        scaled = entries / xp.where(scalable, old, 1) * value
        # A constant that underflows would state an equality.
        least = float(np.finfo(jax.dtypes.canonicalize_dtype(dtype)).tiny)
        scaled = xp.where((entries > 0) & (value > 0), xp.maximum(scaled, least), scaled)
        value = xp.where(scalable, scaled, entries - old + value)
    return xp.where(off, np.inf, value).astype(dtype)


@compiled
def _traced_constants(constants: list[Array]) -> Array:
    return jnp.stack([largest_finite(constant) for constant in constants])


@functools.partial(compiled, static_argnums=0)
def _traced_moved(dtype: np.dtype, constants: list[Array], values: Array) -> list[Array]:
    values = safe.nan_unless(jnp.isfinite(values), values.astype(dtype))
    return [_moved(c.astype(dtype), values[k], dtype) for k, c in enumerate(constants)]


@formula
def _violation(dtype: np.dtype, F: LinearClass, beta: Array) -> Array:
    excess = safe.largest(jnp.hstack([term.excess(beta) for term in F.terms]))
    valid = is_valid(F) & safe.all_finite(beta)
    return safe.nan_unless(valid, jnp.maximum(excess, 0)).astype(dtype)


@formula
def _constants_around(dtype: np.dtype, F: LinearClass, beta: Array) -> list[Array]:
    def fitted(term: Constraint) -> Array:
        usage, movable = term.usage(beta), term.is_movable
        factor = jnp.where(usage == 0, float(np.finfo(dtype).eps), usage)
        # Rounded up, so that β passes a later test of the same left side.
        moved = round_up(nonzero_product(factor, jnp.where(movable, term.constant, 1)), dtype)
        moved = jnp.where(movable, moved, term.constant.astype(dtype))
        return safe.nan_unless(term.is_valid() & safe.all_finite(beta), moved)

    return [fitted(term) for term in F.terms]


def _describe(term: Constraint) -> str:
    # Under `vmap` or `tree.map` a leaf can be any object.
    if checks.is_traced(term.constant) or not isinstance(term.constant, jax.Array | np.ndarray):
        bound = "(traced)"
    else:
        low, high = np.min(np.asarray(term.constant)), np.max(np.asarray(term.constant))
        bound = f"{low:.4g}" if low == high else f"{low:.4g} to {high:.4g}"
    shapes = [leaf.shape for leaf in jax.tree.leaves(term) if getattr(leaf, "ndim", 0) >= 2]
    shape = f"  ({' × '.join(map(str, shapes[-1]))})" if shapes else ""
    return f"{term.name}: {term.formula()} ≤ {bound}{shape}"
