"""Figures of sweeps and of results. They need Matplotlib, and change none of its settings."""
