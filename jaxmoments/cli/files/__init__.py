"""Read tables by fixed rules. Nothing here imports JAX, so that an invalid file fails at once."""
