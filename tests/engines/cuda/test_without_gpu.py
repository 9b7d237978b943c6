"""What can be checked of the CUDA engine on any machine."""

import re
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest

import fastcbow
from fastcbow.engines.cpu.engine import CpuEngine
from tests.samples import create_unreadable_source


def test_the_kernels_in_the_simulator(python):
    pytest.importorskip("numba_cuda")
    report = python(
        "-m", "pytest", "-q", Path(__file__).with_name("test_engine.py"), NUMBA_ENABLE_CUDASIM="1"
    )
    assert " passed" in report


@pytest.mark.parametrize("capability", [(7, 5), (9, 0)])
def test_the_kernels_compile_with_no_float64(capability, monkeypatch):
    pytest.importorskip("numba_cuda")
    from numba import cuda

    from fastcbow.engines.cuda import gpu, negative_sampling, softmax, spans

    device = SimpleNamespace(
        compute_capability=capability
    )  # Numba asks for it whenever a kernel makes a call
    monkeypatch.setattr("numba.cuda.dispatcher.get_current_device", lambda: device)
    f1, f2, i1, i2 = (np.zeros((2,) * n, dtype) for dtype in (np.float32, np.int32) for n in (1, 2))
    form = ((2, 2), 2, True, False, 6)
    learning_rate = np.float32(1)
    network = f2, f2, f1, f2, learning_rate, 1
    job = (i2, i1, 1, 1, learning_rate, f2)
    model = (form, network, i2)
    for kernel, args in [
        (gpu._set_flags, (i1,)),
        (spans.subsample_spans, (i2, i2.astype(np.int64), 1, (i1, i1), 1, 1, (2, 2), i2, i1)),
        (negative_sampling.train, (job, model)),
        (negative_sampling.train_in_global_memory, (job, model, f2)),
        (softmax.gather_contexts, (i2, 1, i2, i1, 1, form, network, (f2, f2, f2))),
        (softmax.compute_loss_and_gradient, (i2, 1, i2, f2, f2)),
        (softmax.decay_targets, (i2, 1, i2, learning_rate, network)),
        (softmax.update_inputs, (i2, 1, i2, learning_rate, network, f2)),
        (softmax.multiply_matrices, (f2, True, f2, True, (1, 1, 1), learning_rate, f1, f2)),
    ]:
        signature = tuple(map(kernel.typeof_pyval, args))
        ptx, _ = cuda.compile_ptx(kernel.py_func, signature, cc=capability, fastmath=True)
        assert ".target sm_{}{}".format(*capability) in ptx
        assert not [line for line in ptx.splitlines() if ".f64" in line], kernel


@pytest.mark.parametrize(
    "options",
    [
        {"loss": "hierarchical"},
        {"combine": "concat"},
        {"hidden": 8},
        {"optimizer": "adam"},
        {"architecture": "skipgram", "loss": "softmax"},
    ],
    ids=str,
)
def test_what_the_engine_lacks_raises_by_name_before_reading(options):
    with pytest.raises(ValueError, match=f"does not support {next(iter(options))}="):
        fastcbow.fit(create_unreadable_source(), device="cuda", **options)
    assert fastcbow.fit(list("abc"), epochs=1, device="auto", **options).config.device == "cpu"


def test_no_gpu_is_said_and_cuda_is_imported_only_when_asked_for(python):
    script = """
import sys, fastcbow
fastcbow.fit(list("abc"), epochs=1)
assert not [name for name in sys.modules if name.startswith(("numba.cuda", "numba_cuda."))]
print(fastcbow.fit(list("abc"), epochs=1, device="auto").config.device)
try:
    fastcbow.fit("no-such-file", device="cuda")
except (RuntimeError, ImportError) as error:
    print(error)
"""
    device, error = python("-c", script, CUDA_VISIBLE_DEVICES="").splitlines()
    assert device == "cpu"
    assert "no usable NVIDIA GPU" in error or "fastcbow[cuda]" in error


@pytest.fixture
def gpu(monkeypatch):
    """A stand-in for a sound GPU, which a test can then spoil. It takes no part in training."""
    pytest.importorskip("numba_cuda")
    from numba import cuda

    gpu = Mock(free=10**10)
    gpu.current_context().get_memory_info.side_effect = lambda: gpu
    for name in "is_available", "current_context", "to_device":
        monkeypatch.setattr(cuda, name, getattr(gpu, name))
    monkeypatch.setattr(cuda.dispatcher.CUDADispatcher, "__getitem__", lambda *_: gpu.launch)
    monkeypatch.setattr("fastcbow.engines.cuda.create_cuda_engine", CpuEngine)
    return gpu


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        ({"current_context.side_effect": Exception("CUDA_ERROR_DEVICE_UNAVAILABLE")}, "DEVICE_UNAVAILABLE"),
        ({"launch.side_effect": RuntimeError("compute capability 7.0 is not supported")}, "capability 7.0"),
        ({"launch.side_effect": Exception("CUDA_ERROR_UNSUPPORTED_PTX_VERSION")}, "PTX_VERSION"),
        ({"to_device.return_value.copy_to_host.side_effect": Exception("LAUNCH_FAILED")}, "LAUNCH_FAILED"),
        ({"is_available.return_value": False}, "NVVM"),
    ],
    ids=["busy", "too old", "old driver", "faulty", "no compiler"],
)
def test_an_unusable_gpu_is_passed_over_or_explained_before_reading(gpu, fault, reason):
    assert fastcbow.fit(list("abc"), epochs=1, device="auto").config.device == "cuda"
    gpu.configure_mock(**fault)
    assert fastcbow.fit(list("abc"), epochs=1, device="auto").config.device == "cpu"
    with pytest.raises(RuntimeError, match=f"no usable NVIDIA GPU.*{reason}"):
        fastcbow.fit(create_unreadable_source(), device="cuda")


@pytest.mark.parametrize("loss", ["negative", "softmax"])
def test_auto_takes_the_gpu_just_where_cuda_is_not_rejected(gpu, loss):
    train = partial(fastcbow.fit, list("abc"), epochs=1, loss=loss)
    gpu.free = 1000
    with pytest.raises(MemoryError, match="only 1,000 bytes"):
        fastcbow.fit(create_unreadable_source(), device="cuda")
    gpu.free = 2**27
    with pytest.raises(MemoryError, match="bytes on the GPU") as refusal:
        train(device="cuda")
    gpu.free = int(re.search(r"need (\S+)", str(refusal.value))[1].replace(",", ""))
    assert train(device="auto").config.device == train(device="cuda").config.device == "cuda"
    gpu.free -= 1
    assert train(device="auto").config.device == "cpu"
