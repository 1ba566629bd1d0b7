"""Independent Gaussians over a pytree of weights."""

import math
import weakref
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax

from jaxbounds._numerics import checks
from jaxbounds._numerics.checks import Numbers
from jaxbounds._numerics.compilation import compiled
from jaxbounds._numerics.retrace import array_digest
from jaxbounds._numerics.trees import STATIC

# A pytree of floats.
Params = Any

# What random numbers are for. A certificate's must never have influenced training.
SAMPLING, TRAINING, CERTIFYING = 0x5A3B1E01, 0x72A1D1D6, 0xCE271F1E
# The first is twice as fast on a CPU. Older versions lack it, and later compilers fuse its rounds
# so that splitting a batch of keys is a thousand times slower. Philox fails on several devices.
_GENERATOR, _WORDS = (
    ("threefry4x32", 4) if (0, 10, 2) <= jax.__version_info__ < (0, 11) else ("threefry2x32", 2)
)

_FLOATS_ALONE = (
    'Pass the trained floats alone, as from variables["params"], nnx.split(model, nnx.Param, ...) '
    "or eqx.partition(model, eqx.is_inexact_array), and close `apply` over the rest."
)

# By id, each part of the params that a posterior has started from, with its digests at that time.
_starts: dict[int, list[str]] = {}


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Posterior:
    """A Gaussian for each weight. It is a pytree of floats, so optax can train it.

    Attributes:
        mean: Like the params, in at least float32, so that small updates are not lost.
        log_deviation: Like `mean`.
    """

    mean: Params
    log_deviation: Params
    # For each leaf, the model's type if it is narrower than float32, and otherwise None.
    _narrow_types: tuple[str | None, ...] | None = field(default=None, metadata=STATIC, repr=False)

    def sample(self, key: Array) -> Params:
        """One network, in the types of the model's params. Gradients reach both attributes."""
        return _sample(checks.random_key(key), self)


def posterior(params: Params, deviation: Numbers = 0.03) -> Posterior:
    """Gaussians of one deviation around `params`, to start training from.

    Args:
        params: A pytree of the trained floats alone. Each leaf gets noise of its own, so list a
            tied weight once and use it twice in `apply`.
        deviation: A scalar.

    Examples:
        >>> Q = jb.networks.posterior({"w": jnp.ones(3, jnp.bfloat16)}, deviation=0.001)
        >>> print(Q.mean["w"].dtype, Q.sample(jax.random.key(0))["w"].dtype)
        float32 bfloat16
    """
    mean = checked_params("params", params)
    deviation = checks.scalar("deviation", deviation, checks.POSITIVE)
    for part in _changeable_parts(params):
        if id(part) not in _starts:
            _starts[id(part)] = _digests(part)
            weakref.finalize(part, _starts.pop, id(part), None)
    return Posterior(*_around(mean, deviation), _narrow_types(params))


def require_unchanged(name: str, prior_mean: Params) -> None:
    """Raises if the weights that a posterior started from have been overwritten since."""
    for part in _changeable_parts(prior_mean):
        if id(part) in _starts and _starts[id(part)] != _digests(part):
            raise ValueError(
                f"{name} was changed in place, as by nnx.update, after a posterior started from "
                "it, so the prior may have seen the rows. Pass a copy that was made before any "
                "training on these rows: jax.tree.map(jnp.copy, params)."
            )


def _changeable_parts(params: Params) -> list[Any]:
    """Its NumPy arrays, and the whole if it can be watched without being kept alive, as in NNX."""
    if checks.is_traced(params):
        return []
    parts = [params, *jax.tree.leaves(params)]
    return [part for part in parts if type(part).__weakrefoffset__ and not isinstance(part, Array)]


def _digests(part: Any) -> list[str]:
    return list(map(array_digest, jax.tree.leaves(part)))


def checked_params(name: str, params: Params, like: Params | None = None) -> Params:
    """Finite floats of at least 32 bits, with the structure and the shapes of `like`."""

    def checked(path: Any, leaf: Any, *others: Array) -> Array:
        place = name + jax.tree_util.keystr(path)
        dtype = getattr(leaf, "dtype", np.dtype(float) if isinstance(leaf, float) else None)
        if dtype is None or not jnp.issubdtype(dtype, jnp.floating):
            got = type(leaf).__name__ if dtype is None else dtype
            raise TypeError(f"{place} must hold floats, got {got}. {_FLOATS_ALONE}")
        for other in others:
            if np.shape(leaf) != other.shape:
                raise ValueError(
                    f"{place} must have the shape of the posterior's mean, {other.shape}, "
                    f"got {np.shape(leaf)}."
                )
        return checks.finite(place, leaf)

    if like is not None:
        require_structure(name, params, like)
        return jax.tree.map_with_path(checked, params, like)
    params = jax.tree.map_with_path(checked, params)
    if not optax.tree.size(params):
        raise ValueError(f"{name} holds no weights. {_FLOATS_ALONE}")
    return params


def require_structure(name: str, tree: Any, like: Params) -> None:
    if jax.tree.structure(tree) != jax.tree.structure(like):
        raise ValueError(
            f"{name} must have the structure of the params, {jax.tree.structure(like)}, "
            f"got {jax.tree.structure(tree)}. Build it from them with jax.tree.map."
        )


def checked_posterior(Q: Any) -> Posterior:
    if not isinstance(Q, Posterior):
        raise TypeError(
            f"posterior must be a Posterior, got {type(Q).__name__}. "
            "Make one with networks.posterior(params), and train it."
        )
    mean = checked_params("posterior.mean", Q.mean)
    log_deviation = checked_params("posterior.log_deviation", Q.log_deviation, mean)
    return Posterior(mean, log_deviation, _narrow_types(Q.mean, Q._narrow_types))


def _narrow_types(params: Params, known: tuple | None = None) -> tuple[str | None, ...]:
    types = [jnp.result_type(leaf) for leaf in jax.tree.leaves(params)]
    narrow = [dtype.name if dtype.itemsize < 4 else None for dtype in types]
    return tuple(old or new for old, new in zip(known or narrow, narrow, strict=True))


@compiled
def _around(mean: Params, deviation: Array) -> tuple[Params, Params]:
    mean = jax.tree.map(lambda leaf: jnp.asarray(leaf, leaf.dtype), mean)
    return mean, optax.tree.full_like(mean, jnp.log(deviation))


def private_key(key: Array, purpose: int) -> Array:
    """A key that no `split` or `fold_in` of the user's key reaches."""
    words = jax.random.key_data(key)
    words = jnp.pad(words, (0, -len(words) % _WORDS)).reshape(-1, _WORDS).sum(0, dtype=np.uint32)
    return jax.random.wrap_key_data(words.at[0].set(words[0] ^ np.uint32(purpose)), impl=_GENERATOR)


def noise_like(key: Array, mean: Params) -> Params:
    """Standard normal noise in at least float32. In bfloat16 it would be far from normal."""
    leaves, structure = jax.tree.flatten(mean)
    sizes, dtype = [leaf.size for leaf in leaves], jnp.result_type(np.float32, *leaves)
    # The loop stores the noise. Without it XLA runs the generator again for each use.
    half = (math.ceil(sum(sizes) / 2),)
    halves = lax.map(lambda key: jax.random.normal(key, half, dtype), jax.random.split(key))
    noise = halves.ravel()[: sum(sizes)]
    parts = jnp.split(noise, np.cumsum(sizes)[:-1])
    return structure.unflatten(
        part.reshape(leaf.shape).astype(jnp.promote_types(np.float32, leaf.dtype))
        for part, leaf in zip(parts, leaves, strict=True)
    )


def network_at(Q: Posterior, noise: Params) -> Params:
    """mean + deviation·noise, in the model's types."""

    def moved(mean: Array, log_deviation: Array, z: Array) -> Array:
        # In the logarithm's own type, as the certificate computes it.
        deviation = jnp.exp(log_deviation.astype(jnp.result_type(np.float32, log_deviation)))
        return (mean + deviation * z).astype(z.dtype)

    weights = jax.tree.map(moved, Q.mean, Q.log_deviation, noise)
    leaves, structure = jax.tree.flatten(weights)
    types = _narrow_types(Q.mean, Q._narrow_types)
    return structure.unflatten(
        leaf if dtype is None else rounded_to(leaf, dtype)
        for leaf, dtype in zip(leaves, types, strict=True)
    )


def rounded_to(x: Array, dtype: Any) -> Array:
    """`x` with the digits of `dtype` and no more. XLA may skip the rounding of a plain cast."""
    info = jnp.finfo(dtype)
    return lax.reduce_precision(x, info.nexp, info.nmant).astype(dtype)


@compiled
def _sample(key: Array, Q: Posterior) -> Params:
    return network_at(Q, noise_like(private_key(key, SAMPLING), Q.mean))
