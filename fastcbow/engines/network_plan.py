"""The part of a training plan that does not depend on how examples are built."""

from typing import Protocol

import numpy as np

from fastcbow.config import Config
from fastcbow.network.losses import Loss


class NetworkPlan(Protocol):
    """`planning.plan.Plan` implements it for word vectors, and `ClassifierPlan` for a classifier."""

    @property
    def config(self) -> Config: ...

    @property
    def loss(self) -> Loss: ...

    @property
    def token_count(self) -> int: ...

    @property
    def lr_scales(self) -> dict[str, np.ndarray]:
        """For each layer, the factor on the learning rate of each row."""

    @property
    def update_counts(self) -> dict[str, np.ndarray]:
        """For each layer, the approximate number of updates per epoch of each row."""

    @property
    def fixed_point_range(self) -> float:
        """The largest weight that int16 must represent, or 0 if the weights stay float32."""
