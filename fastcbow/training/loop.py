"""The training loop over epochs: progress, divergence detection, checkpoints and callbacks."""

import os
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from fastcbow import formats
from fastcbow.engines import FixedPointOverflowError
from fastcbow.io.files import FilePath, expand_path
from fastcbow.model import Model
from fastcbow.network.weights import is_finite_and_bounded
from fastcbow.training.checkpoints import Checkpoint
from fastcbow.training.progress import ProgressCallback, ignore_progress, open_progress_bar
from fastcbow.training.run import Run

_MAX_OUTPUT_LOSS = 100  # nats for one output; a uniform prediction over a billion words has 21
_MAX_LOSS_RATIO = 1.5  # of an epoch's mean loss to the loss before training; above it, the run has diverged


@dataclass(frozen=True)
class Hooks:
    """The options that monitor a run and do not affect its updates."""

    progress: bool | None = None
    callback: Callable[[Model], Any] | None = None
    checkpoint: FilePath | None = None

    def __post_init__(self) -> None:
        if self.progress not in (None, True, False):
            raise ValueError(f"progress takes True, False or None, not {self.progress!r}")
        if self.callback is not None and not callable(self.callback):
            raise ValueError(f"callback takes a callable that receives a Model, not {self.callback!r}")
        if self.checkpoint is not None:
            if not isinstance(self.checkpoint, str | os.PathLike):
                raise ValueError(f"checkpoint takes a path, not {self.checkpoint!r}")
            object.__setattr__(self, "checkpoint", expand_path(self.checkpoint))
            formats.check_writable(self.checkpoint)


def train_model(
    run: Run,
    hooks: Hooks,
    corpus_fingerprint: np.ndarray,
    measure_initial_loss: Callable[[], float],
    complete_model: Callable[[Model], Model] = lambda model: model,
) -> Model:
    """Train the remaining epochs.

    `corpus_fingerprint` identifies the corpus in a checkpoint. `measure_initial_loss` is called at most once,
    and only in a warm start whose loss is too high for an untrained model. `complete_model` adds the words
    that are not trained to each model that the user receives.
    """
    get_initial_loss = cache(measure_initial_loss)
    config = run.plan.config
    checkpoint = None
    if hooks.checkpoint is not None:
        checkpoint = Checkpoint(hooks.checkpoint, run, corpus_fingerprint)
        checkpoint.restore_if_exists()
    with open_progress_bar(hooks.progress, run) as report_progress:
        for epoch in range(len(run.losses), config.epochs):
            _train_through_epoch(run, epoch, report_progress, get_initial_loss)
            if checkpoint or hooks.callback:
                _synchronize_weights(run)
            if checkpoint:
                checkpoint.save_state()
            if hooks.callback and _is_true(hooks.callback(complete_model(run.build_model()))):
                break
    if not any(run.losses) and run.plan.lr_scales["input"].any():
        raise ValueError(
            f"no sentence has two words left after min_count={config.min_count}, "
            f"max_vocab={config.max_vocab} and sample={config.sample:g}, so there are no training examples: "
            "lower min_count, or set sample=0"
        )
    _synchronize_weights(run)
    return complete_model(run.build_model(is_final=True))


def _train_through_epoch(
    run: Run, epoch: int, report_progress: ProgressCallback, get_initial_loss: Callable[[], float]
) -> None:
    """Train until `epoch` is complete, and restart from epoch 0 whenever an int16 weight overflows.

    The engine uses float32 up to its latest overflow, so each attempt gets further than the one before.
    """
    while len(run.losses) <= epoch:
        try:
            run.losses.append(_train_epoch(run, len(run.losses), report_progress, get_initial_loss))
        except FixedPointOverflowError:
            run.reset_weights()
            report_progress = ignore_progress


def _train_epoch(
    run: Run, epoch: int, report_progress: ProgressCallback, get_initial_loss: Callable[[], float]
) -> float:
    """Train one epoch and return its mean loss, or raise `FloatingPointError` if it diverges."""
    loss = 0.0
    example_count = 0
    with closing(run.engine.run_epoch(epoch)) as results:
        for result in results:
            loss += result.loss
            example_count += result.example_count
            if not loss <= _MAX_OUTPUT_LOSS * (1 + run.plan.config.negative) * example_count:
                raise _create_divergence_error(run)
            report_progress(result.epoch_fraction, loss / max(example_count, 1))
    # One outlier is tolerated, since an epoch of a tiny corpus may have only a few examples.
    required_reference = (loss - _MAX_OUTPUT_LOSS) / max(example_count, 1) / _MAX_LOSS_RATIO
    is_above_untrained = required_reference > run.plan.loss.get_untrained_loss()
    # The weights of init= can fit a new corpus worse than zeros do.
    if is_above_untrained and (not run.plan.old_vocab_size or required_reference > get_initial_loss()):
        raise _create_divergence_error(run)
    return loss / max(example_count, 1)  # subsampling can drop every token of a tiny corpus


def _synchronize_weights(run: Run) -> None:
    """Update `run.engine.weights`, and raise `FloatingPointError` if they have diverged."""
    run.engine.synchronize()
    for matrix in run.engine.weights.matrices.values():
        if not is_finite_and_bounded(matrix, run.plan.config.threads):
            raise _create_divergence_error(run)


def _create_divergence_error(run: Run) -> FloatingPointError:
    return FloatingPointError(f"training diverged at lr={run.plan.config.lr:g}: use a smaller lr")


def _is_true(value: Any) -> bool:
    """Test for True, not truthiness: a callback such as `lambda m: log.write(...)` returns an integer."""
    return isinstance(value, bool | np.bool_) and bool(value)
