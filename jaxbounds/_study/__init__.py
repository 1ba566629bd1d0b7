"""Whole runs on the host: feature maps, splits, `compare` and its report."""
