"""Estimates and intervals from plain arrays, and the tables that `Runs` makes of them."""

from hrl_jax.analysis.statistics.estimates import (
    STATISTICS,
    Bootstrap,
    Interval,
    censored_median,
    estimate,
    iqm,
    mean,
    median,
    median_arrival,
    performance_profile,
    probability_of_improvement,
    seeds_for,
    share,
)

__all__ = [
    "STATISTICS",
    "Bootstrap",
    "Interval",
    "censored_median",
    "estimate",
    "iqm",
    "mean",
    "median",
    "median_arrival",
    "performance_profile",
    "probability_of_improvement",
    "seeds_for",
    "share",
]
