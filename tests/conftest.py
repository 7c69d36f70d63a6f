import gc
import os
import tempfile

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=25)
settings.load_profile("seeded")


def pytest_configure(config):
    gc.set_threshold(50_000, 20, 100)  # tracing makes many objects, and few cycles
    # The tests' processes share what they compile.
    if not hasattr(config, "workerinput"):
        cache = tempfile.TemporaryDirectory(prefix="hrl-jax-tests-")
        config.add_cleanup(cache.cleanup)
        os.environ["JAX_COMPILATION_CACHE_DIR"] = cache.name
        os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0.2"


@pytest.fixture
def no_compiling(monkeypatch):
    from hrl_jax.training.program import Program

    monkeypatch.setattr(Program, "compiled", lambda *_: pytest.fail("a program was compiled"))
