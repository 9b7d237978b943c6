"""The learning rate and weight decay schedules."""

import numpy as np
import pytest

from fastcbow.config import Config
from fastcbow.engines.schedule import Schedule


def test_learning_rate_and_decay_fall_to_zero_and_offsets_exceed_32_bits():
    schedule = Schedule(
        Config(epochs=2, lr=1.0, weight_decay=0.005),
        id_count=2**33,
        span_length=2**20,
        spans_per_job=64,
        decay_amplitude=0.005,
    )
    jobs = [job for epoch in range(2) for job in schedule.iter_jobs(epoch)]
    assert [job.learning_rate for job in jobs] == pytest.approx(np.linspace(1, 0, 256), abs=0.01)
    assert [job.weight_decay for job in jobs] == pytest.approx(np.linspace(0.01, 0, 256), abs=1e-4)
    assert sorted(np.concatenate([job.starts for job in jobs[:128]])) == list(range(0, 2**33, 2**20))
