"""Other libraries' environments and wrappers, behind the one contract."""

import jax

# Gymnax makes arrays as it loads, and for its first one on a GPU, JAX claims three quarters of the memory there.
with jax.default_device("cpu" if "cpu" in (jax.config.values["jax_platforms"] or "cpu") else None):
    import gymnax  # noqa: F401
