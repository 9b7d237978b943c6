"""The engine interface and device selection. CUDA packages are imported only on request."""

from collections.abc import Generator
from dataclasses import replace
from typing import Protocol

import numpy as np

from fastcbow._support import resources
from fastcbow.config import Config
from fastcbow.engines import cuda, sampling
from fastcbow.engines.cpu.engine import CpuEngine
from fastcbow.engines.cpu.fixed_point import FixedPointOverflowError as FixedPointOverflowError
from fastcbow.engines.schedule import JobResult
from fastcbow.network.weights import Weights
from fastcbow.planning.plan import Plan


class Engine(Protocol):
    weights: Weights  # valid only before the first `run_epoch`, or after `synchronize`
    moments: dict[str, np.ndarray]  # optimizer state, which checkpoints include

    def run_epoch(self, epoch: int, start: float = 0, stop: float = 1) -> Generator[JobResult, None, None]:
        """Train from fraction `start` to `stop` of `epoch`, and yield each job's result.

        Closing the generator stops training. It may raise `FixedPointOverflowError`.
        """

    def synchronize(self) -> None:
        """Bring `weights` up to date. The next `run_epoch` continues from them."""


def resolve_machine_options(config: Config) -> Config:
    """Resolve the maximum of `threads` before the corpus is read. Raise if `device="cuda"` cannot run."""
    config = replace(config, threads=config.threads or resources.get_cpu_count())
    return cuda.check_cuda_support(config) if config.device == "cuda" else config


def select_device(plan: Plan) -> str:
    """Resolve `device="auto"` once the loss and model size are known. Raise if `"cuda"` cannot run."""
    if plan.config.device == "cpu":
        return "cpu"
    try:
        cuda.check_plan_fits(plan)
    except Exception:  # a broken CUDA installation can raise anything, even on import
        if plan.config.device == "cuda":
            raise
        return "cpu"
    return "cuda"


def create_engine(plan: Plan, ids: np.ndarray, rows: np.ndarray) -> Engine:
    """Create the engine for `plan.config.device`. `rows` maps each token id to its row, or to -1."""
    tokens = sampling.build_training_tokens(ids, rows, plan.keep_probabilities)
    return cuda.create_cuda_engine(plan, tokens) if plan.config.device == "cuda" else CpuEngine(plan, tokens)
