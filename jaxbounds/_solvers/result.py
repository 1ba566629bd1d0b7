"""What every solver of the support function returns."""

from dataclasses import dataclass

import jax
from jax import Array


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Support:
    """Bounds on h(v), the largest vᵀβ over a class. Each field has one entry for each v.

    Attributes:
        upper: At least h(v), wherever the solver stopped. It has a first derivative.
        lower: At most h(v). It is vᵀβ at `beta` if a point of the class is proved to be there,
            and otherwise 0 or −∞. It has no derivative.
        beta: A point of the class, up to rounding. It has the first derivative of the maximizer,
            which is arbitrary where that is not unique, and missing while the gap is open.
        converged: Whether the two met within the tolerance. If not, both still hold: allow
            more steps.
    """

    upper: Array
    lower: Array
    beta: Array
    converged: Array
