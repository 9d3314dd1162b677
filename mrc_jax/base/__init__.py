"""Input checks, options, seeds, memory limits and safe writes. Nothing here imports JAX."""
