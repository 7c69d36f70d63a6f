"""`hrl.sample`: the points of a random search."""

import zlib
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from hrl_jax.core.errors import InputError
from hrl_jax.core.settings import as_number
from hrl_jax.sweeps.choices import MAX_SETTINGS


def _draws(key: str, values: Any, count: int, seed: int) -> list[tuple[Any, Any]]:
    """Each draw, after something hashable that tells it from others."""
    uniform = np.random.default_rng([seed, zlib.crc32(key.encode())]).uniform(np.finfo(float).tiny, 1, count)
    if hasattr(values, "ppf"):
        drawn = values.ppf(uniform)
        if not np.isfinite(drawn).all():
            raise InputError(f"the distribution of {key} gives numbers that are not finite; check its arguments")
        # Settings have 32 bits, so further digits would only lengthen the labels.
        numbers = [int(x) if hasattr(values, "pmf") else float(str(np.float32(x))) for x in drawn]
        return list(zip(numbers, numbers, strict=True))
    if isinstance(values, str | Mapping | set) or not isinstance(values, Iterable) or not (listed := list(values)):
        raise InputError(f"sample needs a list or a scipy.stats distribution for {key}, not {values!r:.60}")
    return [(place, listed[place]) for place in (uniform * len(listed)).astype(int).tolist()]


def sample(space: Mapping[str, Any], n: int, seed: int = 0) -> list[dict[str, Any]]:
    """Random points for a sweep's `grid`, all different. A larger `n` adds to those of a smaller one.

    Args:
        space: for each key of the grid, a list to choose from or a distribution such as `scipy.stats.loguniform(a, b)`.
        n: how many points.
        seed: of the draws.
    """
    n, seed = as_number("n", n, int, 1, MAX_SETTINGS), as_number("seed", seed, int, 0)
    if not isinstance(space, Mapping) or not space:
        raise InputError(f"sample needs a dictionary from settings to lists or distributions, not {space!r:.60}")
    for count in (n, 4 * n + 100, 20 * n + 1000):
        points: dict[Any, dict[str, Any]] = {}
        for row in zip(*(_draws(str(key), values, count, seed) for key, values in space.items()), strict=True):
            marks, values = zip(*row, strict=True)
            points.setdefault(marks, dict(zip(space, values, strict=True)))
            if len(points) == n:
                return list(points.values())
    raise InputError(f"{count:,} draws found only {len(points):,} different points; lower n, or widen the space")
