"""Compilation and disk caching of Numba kernels.

A `jit_kernel` is called from Python. An `inline_jit` function is called from CPU or GPU kernels, and
remains a plain function in Python. Neither holds the GIL, allocates, or counts references: callers pass
the buffers in. `fastmath` is off, because it would let LLVM assume that NaN never occurs.

Only this module imports Numba's private API. pyproject.toml declares the tested range of versions.
"""

import pickle
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache, wraps
from hashlib import sha256
from pathlib import Path
from typing import Any, TypeVar

import numba
from numba.core import cgutils as cgutils
from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.core.registry import cpu_target
from numba.core.typing.templates import infer_getattr, make_overload_method_template
from numba.cpython.unsafe.numbers import trailing_zeros as trailing_zeros
from numba.extending import overload, register_jitable

from fastcbow._support import source_digest

Function = TypeVar("Function", bound=Callable[..., Any])

_OPTIONS: dict[str, Any] = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
INLINE_OPTIONS = {**_OPTIONS, "forceinline": True}
_METHODS: list[Any] = []

# Numba's target rather than the host, so that NUMBA_CPU_NAME and NUMBA_CPU_FEATURES count.
TARGET_TRIPLE, _, TARGET_FEATURES = cpu_target.target_context.codegen().magic_tuple()


def jit_kernel(function: Function) -> Function:
    return enable_disk_cache(numba.njit(nogil=True, **_OPTIONS)(function))


def enable_disk_cache(compiled: Any) -> Any:
    """Cache a CPU or CUDA kernel on disk, unless it is simulated or no cache directory is writable."""
    with suppress(AttributeError, RuntimeError):
        compiled.enable_caching()
        compiled._cache.__class__ = _create_cache_class(compiled._cache.__class__)
    return compiled


def inline_jit(function: Function) -> Function:
    return register_jitable(**INLINE_OPTIONS)(function)


def jit_method(function: Function) -> Function:
    """Like `inline_jit`, for a method of a `NamedTuple`. Calls are dispatched by class at compile time.

    All methods of one name must take the same number of arguments.
    """
    if (name := function.__name__) not in {other.__name__ for other in _METHODS}:
        select_implementation = wraps(function)(lambda self, *args: getattr(self.instance_class, name))
        overload(select_implementation, jit_options=INLINE_OPTIONS, strict=False)(select_implementation)

        base_template = make_overload_method_template(
            numba.types.BaseNamedTuple, name, select_implementation, "never"
        )

        @infer_getattr
        class Template(base_template):  # type: ignore[misc, valid-type]
            def resolve(self, tuple_type: Any, attribute: str) -> Any:  # other tuples may have such a field
                is_method = getattr(tuple_type.instance_class, attribute, None) in _METHODS
                return super().resolve(tuple_type, attribute) if is_method else None

    _METHODS.append(function)
    return function


@cache
def _create_cache_class(base_class: Any) -> type:
    """Subclass a Numba cache so that its file names cover every input of the compilation.

    `base_class` ignores edits to a callee in another file, and NUMBA_BOUNDSCHECK. It also numbers
    a function's overloads in one index, so two processes that compile concurrently can swap them.
    """

    class SourceKeyedCache(base_class):
        def _index_key(self, sig: Any, codegen: Any) -> Any:
            variant = repr((str(sig), codegen.magic_tuple(), numba.config.BOUNDSCHECK, numba.__version__))
            variant_digest = sha256(variant.encode()).hexdigest()[:8]
            name = f"{self._impl.filename_base}-{self._source_digest}-{variant_digest}"
            self._cache_file = _ChecksummedCacheFile(self._cache_path, name, source_stamp=None)
            return super()._index_key(sig, codegen)

        def load_overload(self, sig: Any, target_context: Any) -> Any:
            self._source_digest = source_digest.get_source_digest()
            if not self._source_digest:  # the loaded modules may match neither version of the sources
                self.disable()
            # The base method first imports all of Numba's implementations, which takes 0.25 s.
            # Loading a CPU kernel, which never allocates, needs none of them.
            load = self._load_overload if base_class is FunctionCache else super().load_overload
            loaded = load(sig, target_context)
            if loaded is None:
                _print_compile_notice()
            return loaded

        def save_overload(self, sig: Any, data: Any) -> None:
            if not (digest := source_digest.get_source_digest()):
                return
            with suppress(OSError):  # on a full disk, the next process recompiles
                super().save_overload(sig, data)
                for file in Path(self._cache_path).glob("*.nb[ic]*"):  # only this package writes here
                    if digest not in file.name:
                        file.unlink(missing_ok=True)

    return SourceKeyedCache


class _ChecksummedCacheFile(IndexDataCacheFile):
    """A cache index and its data file. A corrupt one is a cache miss, and is rewritten.

    A power failure can leave a file empty, truncated, or with a zeroed range that still unpickles.
    """

    def _load_index(self) -> dict[Any, str]:
        with suppress(Exception):  # a corrupt pickle can raise any exception
            return super()._load_index()
        return {}

    def _load_data(self, name: str) -> Any:
        with suppress(Exception):
            checksum, code = super()._load_data(name)
            if checksum == sha256(code).digest():
                return pickle.loads(code)
        return None

    def _save_data(self, name: str, data: Any) -> None:
        code = self._dump(data)
        super()._save_data(name, (sha256(code).digest(), code))


@cache
def _print_compile_notice() -> None:
    if sys.stderr and sys.stderr.isatty():
        print("fastcbow: compiling for this processor (a few seconds, first use only)", file=sys.stderr)
