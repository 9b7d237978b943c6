"""The CUDA engine, and the options that it supports. The modules below need the `cuda` extra."""

from dataclasses import replace
from typing import Any

from fastcbow._support.extras import require_extra
from fastcbow.config import MAX_CUDA_NEGATIVE, Config
from fastcbow.engines.sampling import TrainingTokens
from fastcbow.planning.plan import Plan


def check_cuda_support(config: Config) -> Config:
    """Return the options for the GPU. Raise if the engine lacks one, or if this machine has no usable GPU."""
    if (is_skipgram := config.architecture == "skipgram") and config.loss == "auto":
        config = replace(config, loss="negative")
    unsupported = {
        "loss='hierarchical'": config.loss == "hierarchical",
        "architecture='skipgram' with loss='softmax'": is_skipgram and config.loss == "softmax",
        f"combine={config.combine!r}": config.is_ordered,
        "hidden=": config.hidden,
        "optimizer='adam'": config.optimizer == "adam",
        f"negative= above {MAX_CUDA_NEGATIVE}": (config.negative or 0) > MAX_CUDA_NEGATIVE,
    }
    if name := next(filter(unsupported.get, unsupported), None):
        raise ValueError(f"device='cuda' does not support {name}: use device='cpu' or 'auto'")
    with require_extra("cuda"):
        import numba_cuda  # noqa: F401  (it replaces Numba's own, deprecated, numba.cuda)
    from fastcbow.engines.cuda import gpu

    gpu.check_gpu()
    return config


def check_plan_fits(plan: Plan) -> None:
    check_cuda_support(plan.config)
    from fastcbow.engines.cuda import engine, gpu

    gpu.check_memory(plan, engine.count_required_bytes(plan, _get_trainer_class(plan)))


def create_cuda_engine(plan: Plan, tokens: TrainingTokens) -> Any:
    from fastcbow.engines.cuda.engine import CudaEngine

    return CudaEngine(plan, tokens, _get_trainer_class(plan))


def _get_trainer_class(plan: Plan) -> Any:
    from fastcbow.engines.cuda import trainers

    return trainers.SoftmaxTrainer if plan.config.loss == "softmax" else trainers.NegativeSamplingTrainer
