"""Fit under constraints, minimize a certificate, and the regularizer."""
