"""The table that a sweep's callback gets after each segment of a block."""

import numpy as np
import pandas as pd

from hrl_jax.storage.manifest import GridPoint
from hrl_jax.sweeps.block import Block
from hrl_jax.sweeps.history import History


def _episode_means(history: History, first: np.ndarray, last: np.ndarray) -> dict[str, np.ndarray]:
    columns = np.arange(first.min(), last.max())
    within = (columns >= first[:, None]) & (columns < last[:, None])
    values = history.records[:, columns, : len(history.metrics)]
    known = within[..., None] & ~np.isnan(values)
    sums, counts = np.where(known, values, 0).sum(1).T, known.sum(1).T
    means = dict(zip(history.metrics, sums / counts, strict=True))
    for name, count in zip(history.metrics, counts, strict=True):
        if f"{name}_share" in history.scores or (name != "success" and (count < within.sum(1)).any()):
            means[f"{name}_share"] = count / within.sum(1)
    return means


def _update_means(history: History, since: np.ndarray) -> dict[str, np.ndarray]:
    """Over the logs that ended after each run's frame `since`."""
    frames, _, updates = np.moveaxis(history.counts_at_log, -1, 0)
    weights = np.where(frames > since[:, None], np.diff(updates, prepend=0), 0)[..., None]
    means = (np.where(weights > 0, history.logs, 0) * weights).sum(1) / weights.sum(1)
    return dict(zip(history.update_metrics, means.T, strict=True))


def segment_table(block: Block, settings: list[GridPoint], seeds: np.ndarray) -> pd.DataFrame:
    """A row for each setting, seed and mode. Mode "training" holds the means of the segment's episodes and updates."""
    history, number = block.history, block.segments - 1
    frames, episodes = (count[: block.size] for count in block.counts())
    before = history.counts_at_eval[..., number - 1] if number and history.scores else np.zeros((2, block.size), int)
    runs = {"job": block.jobs, "seed": block.seeds, "eval": number, "frames": frames, "episodes": episodes}
    by_mode = {
        mode: {name: scores[:, number, column] for name, scores in history.scores.items()}
        for column, mode in enumerate(history.modes if history.scores else ())
    }
    taken = {*runs, "mode", *history.metrics, *settings[0].labels}
    with np.errstate(invalid="ignore"):
        training = _episode_means(history, before[1], episodes) if block.protocol.records else {}
        updates = _update_means(history, before[0])
    training |= {f"update_{name}" if name in taken else name: means for name, means in updates.items()}
    by_mode |= {"training": training} if training else {}
    tables = [pd.DataFrame({**runs, "mode": mode, **metrics}) for mode, metrics in by_mode.items()]
    table = pd.concat(tables or [pd.DataFrame(runs)])
    jobs = set(block.jobs)
    labels = pd.DataFrame([{**setting.labels, "job": setting.job} for setting in settings if setting.job in jobs])
    return labels.merge(table[table["seed"].isin(seeds)], on="job").drop(columns="job")
