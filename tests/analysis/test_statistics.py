"""Coverage on synthetic data. With 400 trials, a true 95% lands between 92% and 98%."""

import numpy as np
import pytest
from scipy import stats

from hrl_jax.analysis import statistics
from hrl_jax.analysis.statistics.estimates import Bootstrap

QUICK = Bootstrap(resamples=500)
SKEWED = stats.gamma(4)
TRUTH = {
    "mean": 4,
    "median": SKEWED.median(),
    "iqm": SKEWED.expect(lb=SKEWED.ppf(0.25), ub=SKEWED.ppf(0.75), conditional=True),
}


def assert_covers(interval, truth):
    rng = np.random.default_rng(0)
    coverage = np.mean([low <= truth <= high for _, low, high in (interval(rng) for _ in range(400))])
    assert 0.92 <= coverage <= 0.98


@pytest.mark.parametrize("name", TRUTH)
@pytest.mark.parametrize("seeds", [10, 100])
def test_estimates_cover(name, seeds):
    assert_covers(lambda rng: statistics.estimate([rng.gamma(4, size=seeds)], name, QUICK), TRUTH[name])


@pytest.mark.parametrize("name", TRUTH)
def test_stratified_estimates_cover(name):
    """The tasks lie far apart, so resampling across them would cover every time."""
    assert_covers(lambda rng: statistics.estimate([rng.normal(centre, 1, 12) for centre in (-3, 0, 3)], name, QUICK), 0)


def test_the_probability_of_improvement_covers():
    truth = (stats.norm.cdf(0.5 / np.sqrt(2)) + 0.5) / 2
    assert_covers(
        lambda rng: statistics.probability_of_improvement(
            rng.normal([[0.5], [0]], 1, (2, 20)), rng.normal(0, 1, (2, 20)), QUICK
        ),
        truth,
    )
    assert statistics.probability_of_improvement([[1, 2, 3]], [[2, 2]]).value == 0.5


def test_a_paired_ratio_covers():
    def interval(rng):
        base = rng.gamma(4, size=40)
        return QUICK.interval(
            lambda a, b, axis: a.mean(axis) / b.mean(axis), base / 2 + rng.normal(0, 0.3, 40), base, paired=True
        )

    assert_covers(interval, 0.5)


def test_profiles_and_shares_cover():
    assert_covers(lambda rng: statistics.performance_profile(rng.normal([[0], [1]], 1, (2, 50)), [0.5])[:, 0], 0.5)
    assert_covers(lambda rng: statistics.share(rng.binomial(60, 0.8), 60), 0.8)


@pytest.mark.parametrize("budget", ["none", "fixed", "random"])
def test_the_censored_median_covers(budget):
    def interval(rng):
        times = rng.exponential(size=80)
        limit = {"none": np.inf, "fixed": 1.0, "random": rng.uniform(0, 2, 80)}[budget]
        return statistics.censored_median(np.minimum(times, limit), times <= limit)

    assert_covers(interval, np.log(2))


def test_censored_seeds_are_not_dropped():
    times, reached = np.array([1.0, 2, 3, 9, 9]), np.array([True, True, True, False, False])
    assert statistics.censored_median(times, reached).value == 3
    assert statistics.censored_median(times, times < 3).value == np.inf
    assert statistics.censored_median(times, times < 0).value == np.inf


def test_seeds_for_a_difference_match_the_tables_of_the_paired_t_test():
    assert [statistics.seeds_for(effect, 1) for effect in (0.2, 0.5, 1)] == [199, 34, 10]


def test_one_value_and_constant_values():
    np.testing.assert_equal(tuple(statistics.estimate([[3.0]])), (3, np.nan, np.nan))
    assert statistics.estimate([[3.0] * 5], "iqm") == (3, 3, 3)
    assert statistics.estimate([np.arange(8.0) ** 2], "iqm").value == (4 + 9 + 16 + 25) / 4
    assert statistics.estimate([np.arange(9.0)]) == statistics.estimate([np.arange(9.0)])
