"""Whether this machine's GPU can be used, and has the memory."""

from typing import Any

import numpy as np
from numba import cuda

from fastcbow._support.jit import enable_disk_cache
from fastcbow.planning.plan import Plan

_RESERVED_BYTES = (
    2**27
)  # bytes for the kernels' code, the driver's rounding and the row table entries of rare words
_TRIAL_BLOCK_COUNT = 128  # Numba warns of a smaller grid


def check_gpu() -> None:
    """Run a kernel, which tests the driver, the device and the compiler together."""
    try:
        free = get_free_bytes()
        if not cuda.is_available():  # the kernel below may come from the cache, when others do not
            raise ImportError("the CUDA toolkit's compiler, NVVM, is missing")
        flags = cuda.to_device(np.zeros(_TRIAL_BLOCK_COUNT, np.int32))
        _set_flags[_TRIAL_BLOCK_COUNT, 1](flags)
        flags.copy_to_host()  # waits for the kernel, and so reports its failure
    except Exception as error:  # the CUDA libraries' errors have no base of their own
        reason = " ".join(f"{type(error).__name__}: {error}".split())
        raise RuntimeError(
            f"device='cuda' found no usable NVIDIA GPU ({reason}): use device='cpu' or 'auto'"
        ) from error
    if free < _RESERVED_BYTES:
        raise MemoryError(f"only {free:,} bytes on the GPU are free: use device='cpu' or 'auto'")


def check_memory(plan: Plan, array_bytes: int) -> None:
    """Raise `MemoryError` unless `array_bytes` fit in the free device memory."""
    if (required := array_bytes + _RESERVED_BYTES) > (free := get_free_bytes()):
        raise MemoryError(
            f"{len(plan.counts):,} words at dim={plan.config.dim} need {required:,} bytes on the GPU, which "
            f"has {free:,} free: raise min_count, set max_vocab, lower dim, or use device='cpu'"
        )


def get_free_bytes() -> float:
    return cuda.current_context().get_memory_info().free


@enable_disk_cache
@cuda.jit
def _set_flags(flags: Any) -> None:
    flags[cuda.blockIdx.x] = 1
