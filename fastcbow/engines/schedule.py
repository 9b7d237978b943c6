"""The order of the jobs, and the learning rate schedule and weight decay schedule over them."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fastcbow.config import Config


class Job(NamedTuple):
    """Spans from across the corpus, trained at one learning rate and weight decay."""

    starts: np.ndarray
    subsampling_key: int  # constant during an epoch
    sampling_key: int  # seeds the window sizes and the negative samples
    learning_rate: float
    weight_decay: float  # under SGD; Adam applies its own
    epoch_fraction: float


class JobResult(NamedTuple):
    """The loss and progress of one or more jobs."""

    loss: float  # summed
    example_count: int
    epoch_fraction: float


@dataclass(frozen=True)
class Schedule:
    """Splits `id_count` token ids into spans, shuffles them each epoch, and groups them into jobs.

    Under SGD the learning rate falls linearly from `config.lr` to `final_learning_rate`, and the weight decay
    from `config.weight_decay + decay_amplitude` to `config.weight_decay - decay_amplitude`.
    """

    config: Config
    id_count: int
    span_length: int
    spans_per_job: int
    decay_amplitude: float = 0
    final_learning_rate: float = 0

    def iter_jobs(self, epoch: int, start: float = 0, stop: float = 1) -> Iterator[Job]:
        """Yield the jobs from fraction `start` to `stop` of `epoch`."""
        config = self.config
        rng = np.random.default_rng([config.seed, epoch])
        starts = rng.permutation(np.arange(0, self.id_count, self.span_length))
        subsampling_key, sampling_key = rng.integers(1 << 32, size=2).tolist()
        first, last = int(len(starts) * start), int(len(starts) * stop)
        for i in range(first, last, self.spans_per_job):
            spans = starts[i : min(i + self.spans_per_job, last)]
            progress = (epoch + (i + len(spans) / 2) / len(starts)) / config.epochs
            learning_rate = config.lr
            decay = 0.0
            if config.optimizer == "sgd":
                learning_rate = config.lr * (1 - progress) + self.final_learning_rate * progress
                decay = config.weight_decay + self.decay_amplitude * (1 - 2 * progress)
            key = (sampling_key + i * 0x9E3779B1) % (1 << 32)  # golden-ratio stride separates jobs' counters
            yield Job(spans, subsampling_key, key, learning_rate, decay, len(spans) / len(starts))
