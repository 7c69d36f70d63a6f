"""Whether more or less of a metric is better."""

import collections

import numpy as np

from hrl_jax.analysis.data.results import Results
from hrl_jax.core.errors import InputError
from hrl_jax.storage.manifest import GridPoint

_SETTINGS, _SEEDS, _EPISODES = 16, 256, 200  # that are looked at


def _lasting_pays(results: Results, settings: list[GridPoint]) -> bool:
    """Whether longer episodes go with success or, where none is reported, with a higher return."""
    seeds, chosen = np.sort(results.seeds)[:_SEEDS], sorted(settings, key=GridPoint.sort_key)[:_SETTINGS]

    def read(name: str, setting: GridPoint) -> np.ndarray:
        if results.protocol.evals:
            return results.read_evals(name, setting, seeds, np.arange(results.protocol.evals), ["sme"])
        return results.read_episodes(name, setting, seeds, np.arange(min(results.most_episodes, _EPISODES)))

    steps, returns, success = (np.ravel([read(name, s) for s in chosen]) for name in ("steps", "return", "success"))
    gain = returns if np.isnan(success).all() else success
    steps, gain = (values[np.isfinite(steps + gain)] for values in (steps, gain))
    if len(np.unique(steps)) < 2 or len(np.unique(gain)) < 2:
        return len(steps) > 0 and np.allclose(steps, gain)
    return np.corrcoef(steps, gain)[0, 1] > 0.5


def _more_is_better(results: Results, settings: list[GridPoint], metric: str) -> bool:
    env = results.record(settings[0])["training"]["env"]
    if metric in env.get("metric_directions", {}):
        return env["metric_directions"][metric] == "max"
    if metric == "steps":
        to_a_goal = env["class"].startswith("hrl_jax.") and results.main_metric_of(settings[0]) != "return"
        return not to_a_goal and _lasting_pays(results, settings)
    return metric.endswith("_share") or not (metric == "excess_steps" or metric.startswith("time_"))


def sign(results: Results, metric: str) -> int:
    """1 if more of `metric` is better in every environment of `results`, and −1 if less is."""
    by_env = collections.defaultdict(list)
    for setting in results.settings:
        by_env[setting.labels.get("env")].append(setting)
    ways = {_more_is_better(results, settings, metric): label for label, settings in by_env.items()}
    if len(ways) > 1:
        raise InputError(f"more {metric} is better in {ways[True]} and worse in {ways[False]}; select one of them")
    return 1 if True in ways else -1
