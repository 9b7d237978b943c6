"""The popularity term of `recommend`'s score: weight * log(count), where recent events may count more.

An event's age is the fraction of all events that came after it, so no unit of time is needed. A model keeps
its counts under several half-lives, and the validation gain of every pair of a half-life and a weight.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from fastcbow.formats.npz import validate_arrays

HALF_LIVES = (0.003, 0.0125, 0.05, 0.2, math.inf)
WEIGHTS = (0.01, 0.02, 0.038, 0.06, 0.09, 0.13, 0.2, 0.3, 0.5, 1.0)
DEFAULT_WEIGHT = 0.038  # for a corpus without times, which has no later events to validate on
_DEFAULT_HALF_LIFE = 0.05
# Each step in the grid away from the defaults must gain more than noise does. The standard error of the best
# total is about its square root, and that of the difference between adjacent cells a tenth of this.
_STEP_COST = 0.1
_MIN_STEP_COST = 0.5
_ALL_TIME_FRACTION = 0.3  # of a count; it keeps an item ranked after its recent count has decayed
_MIN_COUNT = 0.5


class Recency(NamedTuple):
    counts: np.ndarray  # [word, finite half-life]; each column sums to about the number of events
    gains: np.ndarray  # [half-life, weight], summed over the validation cases
    latest_time: float  # of any event so far

    @property
    def best_indices(self) -> tuple[int, int]:
        """The indices of the best half-life and weight."""
        rows, columns = np.indices(self.gains.shape)
        steps = abs(rows - HALF_LIVES.index(_DEFAULT_HALF_LIFE))
        steps += abs(columns - WEIGHTS.index(DEFAULT_WEIGHT))
        step_cost = max(_STEP_COST * math.sqrt(abs(self.gains.max())), _MIN_STEP_COST)
        return divmod(int(np.argmax(self.gains - step_cost * steps)), len(WEIGHTS))

    def compute_log_counts(self, counts: np.ndarray, half_life_index: int) -> np.ndarray:
        """Return each word's log count under a half-life, given its all-time `counts`."""
        recent_counts = self.counts[:, half_life_index] if half_life_index < len(HALF_LIVES) - 1 else counts
        return np.log(
            (1 - _ALL_TIME_FRACTION) * recent_counts + _ALL_TIME_FRACTION * np.maximum(counts, _MIN_COUNT)
        )

    def get_saved_state(self) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
        # The counts are flattened, because `save` may quantize a matrix.
        arrays = {"recency_counts": self.counts.ravel(), "recency_gains": self.gains}
        return arrays, {"latest_time": self.latest_time}

    @classmethod
    def from_saved(cls, arrays: dict[str, np.ndarray], latest_time: Any, word_count: int) -> "Recency":
        """Validate and return the recency of a saved model."""
        expected = {
            "recency_counts": ((word_count * (len(HALF_LIVES) - 1),), "float32"),
            "recency_gains": ((len(HALF_LIVES), len(WEIGHTS)), "float64"),
        }
        validate_arrays(arrays, expected)
        if not isinstance(latest_time, float) or not (arrays["recency_counts"] >= 0).all():
            raise ValueError("corrupt model file: latest_time is not a float, or a recency count is negative")
        return cls(arrays["recency_counts"].reshape(word_count, -1), arrays["recency_gains"], latest_time)


def get_popularity_weight(recency: Recency | None) -> float:
    return WEIGHTS[recency.best_indices[1]] if recency else DEFAULT_WEIGHT


def compute_popularity(counts: np.ndarray, recency: Recency | None) -> np.ndarray:
    """Return the popularity term of each word."""
    if recency:
        log_counts = recency.compute_log_counts(counts, recency.best_indices[0])
    else:
        log_counts = np.log(np.maximum(counts, _MIN_COUNT))
    return (get_popularity_weight(recency) * log_counts).astype(np.float32)
