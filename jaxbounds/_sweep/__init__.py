"""Runs any function over many cases: padding, batches, devices, resuming. It knows no bound."""
