"""Negative sampling and dynamic window sizes."""

import numpy as np
import pytest

from fastcbow.config import Config
from fastcbow.engines import sampling
from fastcbow.network.losses import NegativeSampling


@pytest.mark.parametrize("exponent", [0.75, 0, -1, 1000])
def test_negative_samples_follow_the_counts_to_the_noise_exponent(exponent):
    counts = np.array([100, 0, 30, 5, 1, 0])
    table = sampling.build_alias_table(
        NegativeSampling(Config(noise_exponent=exponent), counts, {}).noise_distribution
    )
    frequencies = (
        np.bincount([sampling.sample_negative(table, 7, i) for i in range(20_000)], minlength=6) / 20_000
    )
    weights = np.array([(count / 100) ** exponent if count else 0 for count in counts])
    assert (
        frequencies == pytest.approx(weights / weights.sum(), abs=0.01) and not frequencies[counts == 0].any()
    )


def test_window_radii_are_uniform():
    windows = [sampling.sample_window((4, 2), 4, 7, i) for i in range(8000)]
    assert [windows.count(sides) for sides in [(1, 1), (2, 2), (3, 2), (4, 2)]] == pytest.approx(
        [2000] * 4, 0.07
    )
