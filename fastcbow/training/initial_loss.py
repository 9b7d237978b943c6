"""Measures the loss of a warm start's initial weights, the reference of the divergence check."""

from contextlib import closing
from dataclasses import replace

import numpy as np

from fastcbow import engines
from fastcbow.language.rules import TokenizerConfig
from fastcbow.planning.initialization import WarmStart
from fastcbow.planning.plan import Plan
from fastcbow.planning.vocabulary import Vocabulary
from fastcbow.training.run import Run

_NEGLIGIBLE_LR = 1e-20  # `Config` rejects 0
_MIN_EXAMPLE_COUNT = 10_000


def measure_initial_loss(
    plan: Plan, vocabulary: Vocabulary, warm_start: WarmStart, ids: np.ndarray, rows: np.ndarray
) -> float:
    """Return the mean loss of the initial weights on a random sample of `ids`, which `rows` maps to rows.

    It runs a temporary CPU engine, with its own copy of the weights, at a learning rate that changes none.
    """
    config = replace(plan.config, lr=_NEGLIGIBLE_LR, weight_decay=0, threads=1, device="cpu")
    plan = replace(plan, config=config, decay_amplitude=0)
    engine = engines.create_engine(plan, ids, rows)
    Run(plan, vocabulary, engine, warm_start, TokenizerConfig())  # initializes the engine's weights
    loss = 0.0
    example_count = 0
    with closing(engine.run_epoch(0)) as results:
        for result in results:
            loss += result.loss
            example_count += result.example_count
            if example_count >= _MIN_EXAMPLE_COUNT:
                break
    return loss / max(example_count, 1)
