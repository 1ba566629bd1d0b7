"""Covering numbers of {Xβ : β in F} in the norm ‖·‖₂/√n, in logarithms, and chaining."""
