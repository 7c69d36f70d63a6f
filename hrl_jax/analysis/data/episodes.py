"""Figures from training episodes that the budget's end does not bias.

When training stops, each of a seed's environments (its slots) is in the middle of an episode, and that is more
likely a long one. Pooling those that finished would favour the slots whose episodes happened to be short. Within one
slot the finished episodes are exchangeable, so every figure is made for each slot and then averaged.
"""

import dataclasses
import functools
from typing import NamedTuple

import numpy as np

_MOST_UNKNOWN = 0.1  # the share of a seed's frames that may lie in episodes of which nothing is known


class Scores(NamedTuple):
    """[seeds] of each."""

    values: np.ndarray  # NaN for a seed that has none
    share: np.ndarray  # of the episodes behind a value, those in which the metric had one
    cut: np.ndarray  # too few episodes finished to tell; a mean over the other seeds would be biased

    @classmethod
    def plain(cls, values: np.ndarray) -> "Scores":
        return cls(values, np.ones(len(values)), np.zeros(len(values), bool))


def _weighted(values: np.ndarray, weights: np.ndarray, cut: np.ndarray) -> Scores:
    """From [seeds, ...] of values, of which some may be NaN."""
    values, weights = values.reshape(len(cut), -1), weights.reshape(len(cut), -1)
    known = np.where(np.isnan(values), 0, weights)
    means = np.where(known > 0, known * values, 0).sum(1) / known.sum(1)
    return Scores(np.where(cut, np.nan, means), np.where(cut, np.nan, known.sum(1) / weights.sum(1)), cut)


@dataclasses.dataclass
class Episodes:
    values: np.ndarray  # [seeds, episodes] of a metric, in the order in which they ended, padded with NaN
    steps: np.ndarray
    slot: np.ndarray | None  # None for one environment, and NaN in a folder of format 1
    num_envs: int
    frames: np.ndarray  # [seeds] that were played

    def __post_init__(self) -> None:
        self.finished = self.steps > 0
        known = self.slot is not None and not np.isnan(self.slot[self.finished]).any()
        self.slots = self.num_envs if known else 1

    @functools.cached_property
    def _places(self) -> tuple[np.ndarray, ...]:
        """The seed, slot and number within that slot of each finished episode."""
        assert self.slot is not None
        seed, slot = np.nonzero(self.finished)[0], self.slot[self.finished].astype(int)
        stream = seed * self.slots + slot
        order, number = np.argsort(stream, kind="stable"), np.empty_like(stream)
        number[order] = np.arange(len(order)) - np.searchsorted(stream[order], stream[order])
        return seed, slot, number

    def _by_slot(self, array: np.ndarray) -> np.ndarray:
        """[seeds, slots, episodes]."""
        if self.slots == 1:
            return array[:, None]
        table = np.full((len(array), self.slots, self._places[2].max(initial=0) + 1), np.nan)
        table[self._places] = array[self.finished]
        return table

    @property
    def _unfinished(self) -> np.ndarray:
        """[seeds, slots] the frames of the episode in progress."""
        played = (self.frames[:, None] + self.slots - 1 - np.arange(self.slots)) // self.slots
        return np.maximum(played - np.nansum(self._by_slot(self.steps), -1), 0)

    def ends(self, by: str) -> np.ndarray:
        """[seeds, episodes] the "frames" or "episodes" of training when each ended."""
        if by == "episodes":
            return np.where(self.finished, 1.0, np.nan).cumsum(1)
        if self.slots == 1:
            return self.steps.cumsum(1)
        ends = np.full(self.steps.shape, np.nan)
        turns = self._by_slot(self.steps).cumsum(-1)[self._places]
        ends[self.finished] = (turns - 1) * self.slots + self._places[1] + 1
        return ends

    def final(self, window: int) -> Scores:
        """The mean of about `window` last episodes, as many from each slot."""
        finished = self._by_slot(self.steps) > 0
        from_end = finished.sum(-1, keepdims=True) - np.arange(finished.shape[-1])
        counted = finished & (from_end <= -(-window // self.slots))
        cut = np.asarray(~finished.any(-1).all(-1))
        if self.slots < self.num_envs:
            cut |= self._unfinished[:, 0] > _MOST_UNKNOWN * self.frames
        sizes = np.maximum(counted.sum(-1, keepdims=True), 1)
        return _weighted(self._by_slot(self.values), counted * (sizes.max(1, keepdims=True) / sizes), cut)

    def area(self) -> Scores:
        """The mean over frames. An episode in progress counts as those of its slot that lasted longer."""
        values, steps, age = self._by_slot(self.values), np.nan_to_num(self._by_slot(self.steps)), self._unfinished
        longer = steps > age[..., None]
        cut = (age * ~longer.any(-1)).sum(1) > _MOST_UNKNOWN * self.frames
        like = (longer | (steps == steps.max(-1, keepdims=True))) & (steps > 0)
        return _weighted(values, steps + like * (age / np.maximum(like.sum(-1), 1))[..., None], cut)

    def regret(self, optimum: float) -> Scores:
        """An episode in progress adds the frames by which it has already passed the optimum."""
        unfinished = np.maximum(self._unfinished - optimum * self.num_envs / self.slots, 0).sum(1)
        return Scores.plain(np.nansum(self.steps - optimum, 1) + unfinished)

    def running_mean(self, window: int) -> np.ndarray:
        """[seeds, episodes] the mean of each episode and those before it; NaN unless all of a window have a value."""
        sums, gaps = (
            np.pad(each, ((0, 0), (1, 0))).cumsum(1) for each in (np.nan_to_num(self.values), np.isnan(self.values))
        )
        means = np.full(self.values.shape, np.nan)
        whole = gaps[:, window:] == gaps[:, :-window]
        means[:, window - 1 :] = np.where(whole, (sums[:, window:] - sums[:, :-window]) / window, np.nan)
        return means

    def binned(self, edges: np.ndarray, by: str) -> tuple[np.ndarray, np.ndarray]:
        """[seeds, bins] the mean of the episodes that end in each bin, or else the value of the one that spans it.

        Also whether the one that spans it was cut short.
        """
        if by == "episodes" and self.slots > 1:  # along which a long episode is no wider than a short one
            return dataclasses.replace(self, slot=None).binned(edges, by)
        values, ends = self._by_slot(self.values), np.nan_to_num(self._by_slot(self.ends(by)), nan=np.inf)
        ended = np.apply_along_axis(np.searchsorted, -1, ends, edges, side="right")
        before, after = ((0, 0), (0, 0), (1, 0)), ((0, 0), (0, 0), (0, 1))
        sums, counts = (
            np.diff(np.take_along_axis(np.pad(each, before).cumsum(-1), ended, -1))
            for each in (np.nan_to_num(values), ~np.isnan(values))
        )
        spanning = np.take_along_axis(np.pad(values, after, constant_values=np.nan), ended[..., 1:], -1)
        cut = ended[..., :-1] == np.isfinite(ends).sum(-1, keepdims=True)
        means = np.ma.masked_invalid(np.where(np.diff(ended) > 0, sums / counts, spanning)).mean(1)
        return means.filled(np.nan), cut.any(1)
