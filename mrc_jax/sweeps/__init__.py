"""Sweeps: a grid of tasks, run on every device or on a cluster, into a store that survives."""
