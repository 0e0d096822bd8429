"""The Tweedie's Op on JAX. Only graphs that are compiled for JAX import it."""
