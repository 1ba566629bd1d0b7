"""Over many samples of a known distribution, each certificate fails at most a δ share of the time.

The model, the constants and the margin are chosen on each sample to make the certificate small.
"""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import jaxbounds as jb

SAMPLES, N, DELTA = 1000, 400, 0.2
# x is uniform on these rows of the unit circle, so every true risk is a finite sum.
ANGLES = np.linspace(0, 2 * np.pi, 16, endpoint=False) + 0.1
POINTS = np.stack([np.cos(ANGLES), np.sin(ANGLES)], 1).astype(np.float32)
DIRECTIONS = np.stack([np.cos(ANGLES + 0.05), np.sin(ANGLES + 0.05)], 1).astype(np.float32)
MODELS = np.concatenate([DIRECTIONS * size for size in (0.7, 2.0, 5.0)])
NOISE = {"a noisy half-plane": 0.05, "random labels": 0.5}


def error_rate(beta, positive):
    scores = POINTS @ beta
    return (positive * (scores <= 0) + (1 - positive) * (scores >= 0)).mean()


def gibbs_error(beta, positive):
    says_positive = jax.scipy.special.ndtr(POINTS @ beta)
    return (positive * (1 - says_positive) + (1 - positive) * says_positive).mean()


def absolute_error(beta, positive):
    up, down = (jnp.minimum(jnp.abs(POINTS @ beta - y), 1.5) for y in (1, -1))
    return (positive * up + (1 - positive) * down).mean()


def one_sample(key, positive):
    """For each method, its smallest certificate over the models, and that model's true risk."""
    keys = jax.random.split(key, 4)
    rows = jax.random.randint(keys[0], (N,), 0, 16)
    X, U = jnp.asarray(POINTS)[rows], jax.random.choice(keys[1], POINTS, (N,))
    y = jnp.where(jax.random.bernoulli(keys[2], positive[rows]), 1.0, -1.0)
    knowledge = jb.ball(1.0) & jb.energy(np.array([[0.0, 1.0]]), 1.0)

    def bounds(beta):
        F, size = knowledge.around(beta), jnp.linalg.norm(beta)
        margins, pair = y * (X @ beta), jnp.stack([-beta, beta], 1) / 2
        hinge, mistakes = jnp.maximum(1 - margins * 3 / size, 0).mean(), (margins <= 0).sum()
        options, fixed = {"delta": DELTA}, jb.ball(5.0) & jb.halfspaces([[0.0, 1.0]], 5.0)
        risks = {
            "trace": jb.certify(X, y, beta, F, **options).risk,
            "monte carlo": jb.certify(
                X, y, beta, jb.ball(size), key=keys[3], draws=32, **options
            ).risk,
            "labels": jb.certify(X, y > 0, pair, jb.ball(size / 2**0.5), **options).risk,
            "vc": jb.vc_bound(mistakes / N, N, 2, DELTA),
            "soft margin": jb.soft_margin_bound(hinge, N, radius=3.0, row_norm=1.0, **options),
            "covering": jb.covering_bound(
                X, y, beta, fixed, margin=0.2, row_norm=1, **options
            ).risk,
            "doubled": jb.pac_bayes(X, y, beta, randomized=False, **options).risk,
            "disagreement": jb.pac_bayes(
                X, y, beta, randomized=False, iid_unlabeled=U, **options
            ).risk,
        }
        pairs = {name: (risk, error_rate(beta, positive)) for name, risk in risks.items()}
        catoni = (jb.pac_bayes(X, y, beta, catoni=C, delta=DELTA / 2) for C in (0.2, 1.0))
        regression = jb.certify(X, y, beta, jb.ball(size), loss=jb.absolute_loss(1.5), **options)
        return pairs | {
            "gibbs": (jb.pac_bayes(X, y, beta, **options).risk, gibbs_error(beta, positive)),
            "best catoni": (jb.best_of(catoni).risk, gibbs_error(beta, positive)),
            "regression": (regression.risk, absolute_error(beta, positive)),
        }

    # A cheap proxy for the certificates picks each size's direction; they then pick the size.
    losses = jnp.clip(1 - y * (MODELS @ X.T), 0, 1).mean(1).reshape(3, 16)
    chosen = jnp.asarray(MODELS)[losses.argmin(1) + 16 * np.arange(3)]
    results = jax.vmap(bounds)(chosen)
    return {name: (risk.min(), truth[risk.argmin()]) for name, (risk, truth) in results.items()}


@pytest.fixture(scope="module")
def outcomes():
    run = jax.jit(jax.vmap(one_sample, (0, None)))
    keys = jax.random.split(jax.random.key(0), SAMPLES)
    return {
        name: jax.device_get(run(keys, np.where(POINTS[:, 0] > 0, 1 - noise, noise)))
        for name, noise in NOISE.items()
    }


@pytest.mark.parametrize("distribution", NOISE)
def test_every_method_covers_the_true_risk(outcomes, distribution):
    for method, (risk, truth) in outcomes[distribution].items():
        assert np.isfinite(risk).all(), method
        assert (risk < truth).mean() <= DELTA, method


def test_random_labels_are_never_certified_below_one_half(outcomes):
    for method, (risk, _) in outcomes["random labels"].items():
        assert method == "regression" or (risk < 0.5).mean() <= DELTA, method


def test_the_certificates_under_test_are_not_vacuous(outcomes):
    for method, (risk, _) in outcomes["a noisy half-plane"].items():
        assert risk.mean() < (1.5 if method == "regression" else 1), method


def test_bounds_of_a_count_fail_at_most_a_delta_share_exactly():
    k, truth = np.arange(N + 1), np.linspace(0.001, 0.999, 999)
    chances = stats.binom.pmf(k, N, truth[:, None])

    def failures(bound):
        return (chances * (np.asarray(jax.vmap(bound)(k)) < truth[:, None])).sum(1).max()

    # Clopper–Pearson wastes nothing, so a wrong constant would show on either side.
    assert (
        0.98 * DELTA < failures(lambda k: jb.holdout_bound(mistakes=k, n=N, delta=DELTA)) <= DELTA
    )
    assert failures(lambda k: jb.holdout_loss_bound(mean_loss=k / N, n=N, delta=DELTA)) <= DELTA


def test_bounds_for_separable_samples_cover_rare_wrong_labels():
    # x = ±1 and β = 1. A sample without a flipped label has margin 1, and the true risk is the
    # chance of a flip. So a bound b fails with a probability of up to (1 − b)^N.
    norms = {"radius": 1.0, "row_norm": 1.0, "delta": DELTA}
    for bound in (
        jb.realizable_vc_bound(N, 1, DELTA),
        jb.hard_margin_bound(N, **norms),
        jb.hard_margin_bound(N, learned=False, **norms),
    ):
        assert 0 < (1 - float(bound)) ** N <= DELTA
