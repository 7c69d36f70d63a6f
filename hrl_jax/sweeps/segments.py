"""The table that a sweep's callback gets after each segment of a block."""

import numpy as np
import pandas as pd

from hrl_jax.storage.manifest import GridPoint
from hrl_jax.sweeps.block import Block


def segment_table(block: Block, settings: list[GridPoint], seeds: np.ndarray) -> pd.DataFrame:
    """A row for each setting, seed and mode. Mode "training" holds the means of the segment's episodes."""
    number = block.segments - 1
    frames, episodes = (count[: block.size] for count in block.counts())
    runs = {"job": block.jobs, "seed": block.seeds, "eval": number, "frames": frames, "episodes": episodes}
    by_mode = {
        mode: {name: scores[:, number, column] for name, scores in block.scores.items()}
        for column, mode in enumerate(block.program.kind.evaluation.modes if block.scores else ())
    }
    if block.protocol.records:
        first = block.counts_at_eval[1, :, number - 1] if number else np.zeros(block.size, int)
        columns = np.arange(first.min(), episodes.max())
        within = (columns >= first[:, None]) & (columns < episodes[:, None])
        values = block.records[:, columns, : len(block.metrics)]
        known = within[..., None] & ~np.isnan(values)
        sums, counts = np.where(known, values, 0).sum(1).T, known.sum(1).T
        with np.errstate(invalid="ignore"):
            by_mode["training"] = dict(zip(block.metrics, sums / counts, strict=True))
            for name, count in zip(block.metrics, counts, strict=True):
                if f"{name}_share" in block.scores or (name != "success" and (count < within.sum(1)).any()):
                    by_mode["training"][f"{name}_share"] = count / within.sum(1)
    tables = [pd.DataFrame({**runs, "mode": mode, **metrics}) for mode, metrics in by_mode.items()]
    table = pd.concat(tables or [pd.DataFrame(runs)])
    jobs = set(block.jobs)
    labels = pd.DataFrame([{**setting.labels, "job": setting.job} for setting in settings if setting.job in jobs])
    return labels.merge(table[table["seed"].isin(seeds)], on="job").drop(columns="job")
