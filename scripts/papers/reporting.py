"""What the scripts that report on a few seeds share."""

from typing import Any

import numpy as np
from scipy import stats


def interval(values: Any, digits: int = 0) -> str:
    """The mean, with Student's 95% interval: a bootstrap of three seeds would be far too narrow."""
    values = np.ravel(values)
    half = f" ± {stats.t.ppf(0.975, len(values) - 1) * stats.sem(values):,.{digits}f}" if len(values) > 1 else ""
    return f"{values.mean():,.{digits}f}{half}"


def lines(ax: Any, x: Any, by_seed: Any, label: str, colour: Any) -> None:
    """The mean of [seeds, points], in the band between the least and the greatest seed."""
    values = np.asarray(by_seed, float)
    ax.plot(x, values.mean(0), "o-", markersize=2.5, color=colour, label=label)
    ax.fill_between(x, values.min(0), values.max(0), color=colour, alpha=0.15, linewidth=0)
    ax.spines[["top", "right"]].set_visible(False)
