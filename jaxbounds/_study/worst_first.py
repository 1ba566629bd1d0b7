"""A model that learns from the counted rows that it gets wrong, with a bound in their number."""

import numpy as np

from jaxbounds._risk.worst_first import levels, move_limit
from jaxbounds._study import learner
from jaxbounds._study.methods import scalar_certificate
from jaxbounds._study.study import Certified, Certifier, Study


def worst_first(study: Study) -> Certifier:
    """Moves the row of lowest margin into training until every remaining row is right."""
    training, rest = study.held(study.prepared.first), study.held(study.prepared.second)
    model = learner.averaged(study.sample(training), study.blocks, quick=True) or study.model
    n, expected_error, moves = len(rest), study.mean_loss(model.held_out), 0
    while moves < move_limit(n):
        # Summed row by row, so that equal rows tie. `argmin` then goes by the shuffled order.
        X = study.prepared.X[rest]
        margins = study.responses(rest) * (X * model.beta).sum(1) - study.tie_widths(model.beta, X)
        if margins.min() > 0:
            break
        training = np.append(training, rest[margins.argmin()])
        rest, moves = np.delete(rest, margins.argmin()), moves + 1
        # The refit must not see the rest. Where it finds no model, the last one stays.
        model = learner.averaged(study.sample(training), study.blocks, quick=True) or model

    def at(delta: float) -> Certified:
        risk = levels(n, n * expected_error, delta)[moves]
        name = f"worst first, {moves} of {n} rows moved"
        certificate = scalar_certificate(name, risk, min(moves / n, risk), risk, delta)
        return Certified(model.beta, certificate, training)

    return at
