"""Results, statistics, pictures and the report. Most of it is reached through the methods of `Runs`."""

from hrl_jax.analysis import statistics
from hrl_jax.analysis.plots.animation import animate
from hrl_jax.analysis.plots.figures import PALETTE
from hrl_jax.analysis.plots.maps import draw_map, draw_minecraft
from hrl_jax.analysis.plots.solutions import plot_solution
from hrl_jax.analysis.reports.page import report
from hrl_jax.analysis.reports.tables import to_csv, to_latex, to_markdown, to_text

__all__ = [
    "PALETTE",
    "animate",
    "draw_map",
    "draw_minecraft",
    "plot_solution",
    "report",
    "statistics",
    "to_csv",
    "to_latex",
    "to_markdown",
    "to_text",
]
