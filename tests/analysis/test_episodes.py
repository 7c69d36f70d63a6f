"""Training figures against simulated episodes whose lengths never change in distribution."""

import numpy as np
import pytest

from hrl_jax.analysis.data.episodes import Episodes

LENGTHS = np.random.default_rng(0).choice([5, 95], (4000, 8, 31))


def played(lengths, frames):
    """From [seeds, slots, episodes] lengths, one frame at a time."""
    seeds, slots, _ = lengths.shape
    ends = (lengths.cumsum(-1) - 1) * slots + np.arange(slots)[:, None] + 1
    order = ends.reshape(seeds, -1).argsort(1)
    steps, slot, ends = (
        np.take_along_axis(np.broadcast_to(array, lengths.shape).reshape(seeds, -1), order, 1).astype(float)
        for array in (lengths, np.arange(slots)[:, None], ends)
    )
    steps, slot, ends = (np.where(ends <= frames, array, np.nan) for array in (steps, slot, ends))
    return Episodes(steps, steps, slot, slots, np.full(seeds, float(frames))), ends


@pytest.fixture(scope="module")
def mixed():
    """Episodes of 5 or 95 steps, and 150 frames in each of 8 slots."""
    return played(LENGTHS, 1200)


@pytest.mark.parametrize("window", [16, 100])
def test_the_final_mean_is_unbiased_where_pooling_is_not(mixed, window):
    assert np.nanmean(mixed[0].steps, 1).mean() < 40
    assert mixed[0].final(window).values.mean() == pytest.approx(50, abs=0.6)


def test_the_area_counts_the_frames_of_episodes_in_progress(mixed):
    frames = np.diff(np.minimum(LENGTHS.cumsum(-1), 150), prepend=0)
    assert mixed[0].area().values.mean() == pytest.approx(np.average(LENGTHS, weights=frames), abs=0.1)


def test_an_episode_ends_at_the_frame_count_of_all_slots(mixed):
    np.testing.assert_array_equal(mixed[0].ends("frames"), mixed[1])


def test_a_slot_that_finished_nothing_censors_its_seed_and_adds_to_its_regret():
    episodes, _ = played(np.array([[[10, 10, 99], [99, 9, 9]], [[10, 10, 99], [22, 9, 9]]]), 50)
    with np.errstate(invalid="ignore"):
        np.testing.assert_array_equal(episodes.final(100).values, [np.nan, 16])
        assert episodes.area().cut.tolist() == [True, False]
        assert episodes.binned(np.array([0, 30, 44, 50]), "frames")[1].tolist() == [[True] * 3, [False, False, True]]
    assert episodes.regret(4).values.tolist() == [6 + 6 + 1 + 21, 6 + 6 + 1 + 18]
