"""Keeping compiled programs between processes."""

import contextlib
from collections.abc import Iterator

import jax
import platformdirs
from jax.experimental.compilation_cache import compilation_cache

_SETTINGS = {"jax_persistent_cache_min_compile_time_secs": 0.05, "jax_compilation_cache_max_size": 2 * 10**9}


@contextlib.contextmanager
def cached_compilations() -> Iterator[None]:
    """Uses JAX's persistent cache in the user's own folder, unless JAX has been given one. Restores its settings."""
    settings = {}
    # A home folder that cannot be written to costs only time.
    with contextlib.suppress(OSError):
        if jax.config.values["jax_enable_compilation_cache"] and jax.config.values["jax_compilation_cache_dir"] is None:
            folder = platformdirs.user_cache_path("hrl-jax")
            folder.mkdir(0o700, parents=True, exist_ok=True)  # private, since what it holds is executed
            settings = _SETTINGS | {"jax_compilation_cache_dir": str(folder)}
    before = {name: jax.config.values[name] for name in settings}
    for name, value in settings.items():
        jax.config.update(name, value)
    try:
        yield
    finally:
        for name, value in before.items():
            jax.config.update(name, value)
        if settings:
            compilation_cache.reset_cache()
