"""The native format: a zip of NumPy arrays, uncompressed and aligned so that they can be memory-mapped.

"vectors" is the matrix. "words" and "fastcbow" (the version and metadata) are UTF-8 JSON in byte arrays,
since NumPy's strings lose trailing NULs and its integers are limited to 64 bits. Matrices may be quantized
in the file; they are float32 when read.
"""

import json
import math
import mmap as memory_map
import os
import re
import struct
import zipfile
from types import SimpleNamespace
from typing import IO, Any

import numpy as np

from fastcbow.formats.quantization import SCALES_SUFFIX, dequantize_matrix, quantize_arrays
from fastcbow.io.files import BLOCK_BYTES, FilePath, open_for_writing, open_seekable
from fastcbow.words import validate_words

VERSION = 3
Arrays = dict[str, np.ndarray]
SavedModel = tuple[list[Any], np.ndarray, Arrays, dict[str, Any]]

_ALIGNMENT = 64
_LOCAL_HEADER_BYTES = 30
_ZIP64_FIELD_BYTES = 20
_MAX_COMPRESSION_RATIO = {zipfile.ZIP_STORED: 1, zipfile.ZIP_DEFLATED: 1032}
# NumPy's reader evaluates this header as Python, and raises arbitrary errors if it is corrupt.
_NPY_HEADER = re.compile(
    rb"\{'descr': '(\|[biu]1|[<>][iuf][248])', 'fortran_order': (True|False), 'shape': \(([\d, ]*)\), \} *\n"
)


def write_npz(
    path: FilePath, words: list[Any], matrix: np.ndarray, arrays: Arrays, meta: dict, dtype: Any = "float32"
) -> None:
    """Write an archive in which `matrix` and the float32 matrices in `arrays` are stored as `dtype`."""
    header = {"version": VERSION, "meta": meta}
    members = {"fastcbow": _to_json(header), "words": _to_json(words), "vectors": matrix}
    if reserved := members.keys() & arrays.keys():
        raise ValueError(f"an extra array cannot be named {reserved.pop()!r}")
    members = quantize_arrays({name: np.asarray(array) for name, array in (members | arrays).items()}, dtype)
    with open_for_writing(path) as file:
        # Without a seek method, zipfile writes sequentially, as pipes and some file systems require.
        stream: Any = SimpleNamespace(write=file.write, flush=file.flush)
        with zipfile.ZipFile(stream, "w") as archive:
            for name, array in members.items():
                info = zipfile.ZipInfo(f"{name}.npy")
                offset = (
                    archive.start_dir
                    + _LOCAL_HEADER_BYTES
                    + len(info.filename.encode())
                    + _ZIP64_FIELD_BYTES
                    + 4
                )
                info.extra = struct.pack("<HH", 0xD935, -offset % _ALIGNMENT) + bytes(
                    -offset % _ALIGNMENT
                )  # padding
                with archive.open(info, "w", force_zip64=True) as member:
                    np.lib.format.write_array(member, array, allow_pickle=False)


def read_npz(
    path: FilePath, *, limit: int | None = None, mmap: bool = False, extras: bool = True
) -> SavedModel:
    """Return the words, matrix, extra arrays and metadata. A model's layers need `extras` and all the words.

    Arrays that are read are writable, finite and checksummed. Memory-mapped ones are not validated.
    """
    with open_seekable(path, mmap) as file:
        try:
            return _Archive(file, mmap).read_model(limit, extras)
        except (zipfile.BadZipFile, RuntimeError, struct.error, UnicodeError, json.JSONDecodeError) as error:
            raise ValueError(f"the file is truncated, corrupt or not an .npz ({error})") from None


def validate_arrays(arrays: Arrays, expected: dict[str, Any]) -> None:
    """Raise `ValueError` unless `arrays` has each name in `expected`, with its (shape, dtype)."""
    for name, (shape, dtype) in expected.items():
        if name not in arrays or (arrays[name].shape, arrays[name].dtype) != (shape, dtype):
            raise ValueError(f"corrupt model file: array {name!r} must be {dtype} with shape {shape}")


class _Archive:
    def __init__(self, file: IO[bytes], mmap: bool) -> None:
        self.size = file.seek(0, os.SEEK_END)
        self.zip = zipfile.ZipFile(file)
        self.members = {info.filename.removesuffix(".npy"): info for info in self.zip.infolist()}
        self.map = memory_map.mmap(file.fileno(), 0, access=memory_map.ACCESS_READ) if mmap else None

    def read_model(self, limit: int | None, extras: bool) -> SavedModel:
        if not {"fastcbow", "words", "vectors"} <= self.members.keys():
            raise ValueError(
                f"fastcbow did not save this archive, which holds {str(list(self.members))[:200]}. Unpack a "
                "zip first; pass arrays of your own to Vectors(words, matrix)"
            )
        self.check_sizes()
        match self.read_json("fastcbow"):
            case {"version": int(version)} if version > VERSION:
                raise ValueError(f"a newer fastcbow saved this (format {version}): upgrade to read it")
            case {"version": int(), "meta": dict(meta)}:
                words = self.read_json("words")
            case _:
                raise ValueError("the file is corrupt: it has no format version")
        if not isinstance(words, list) or set(map(type, words)) not in ({str}, {int}, set()):
            raise ValueError("the file is corrupt: its words are not a list of strings or of integers")
        shape, matrix = self.read_dequantized("vectors", limit)
        if len(shape) != 2 or shape[0] != len(words) or not shape[1] or matrix.dtype.str[1:] != "f4":
            raise ValueError(f"the file is corrupt: {len(words)} words, but {shape} {matrix.dtype} vectors")
        matrix = np.ascontiguousarray(matrix, np.float32)
        excluded = {"fastcbow", "words", "vectors", *(name + SCALES_SUFFIX for name in self.members)}
        names = [name for name in self.members if name not in excluded]
        if len(matrix) < len(words):
            extras = False
            meta = {key: meta[key] for key in meta.keys() & {"rules", "subwords", "classifier"}}
        names = [name for name in names if extras or name.startswith(("counts", "subwords"))]
        arrays = {name: self.read_dequantized(name)[1] for name in names}
        return validate_words(words[:limit]), matrix, arrays, meta

    def check_sizes(self) -> None:
        """Reject, before any allocation, member sizes that a file of this size cannot contain."""
        infos = self.members.values()
        if any(info.compress_type not in _MAX_COMPRESSION_RATIO for info in infos):
            raise ValueError("the file is corrupt, or compressed in a way that NumPy does not use")
        min_size = sum(info.file_size // _MAX_COMPRESSION_RATIO[info.compress_type] for info in infos)
        if min_size > self.size or not all(0 <= info.header_offset < self.size for info in infos):
            raise ValueError("the file is corrupt: it declares more bytes than it has")

    def read_json(self, name: str) -> Any:
        return json.loads(
            self.read_array(name, allow_mmap=False)[1].tobytes().decode("utf-8", "surrogatepass")
        )

    def read_dequantized(self, name: str, limit: int | None = None) -> tuple[tuple[int, ...], Any]:
        """Like `read_array`, but a quantized matrix is converted to float32."""
        shape, array = self.read_array(name, limit)
        has_scales = array.dtype == np.int8 and name + SCALES_SUFFIX in self.members
        if len(shape) < 2 or not (has_scales or array.dtype.name == "float16"):
            return shape, array
        if self.map is not None:
            raise ValueError(
                f"mmap=True needs float32 matrices, but this file stores {array.dtype.name}, which is "
                "converted in memory: load it without mmap, or save it again as float32"
            )
        scales = self.read_array(name + SCALES_SUFFIX, limit)[1] if has_scales else None
        return shape, dequantize_matrix(name, array, scales)

    def read_array(
        self, name: str, limit: int | None = None, allow_mmap: bool = True
    ) -> tuple[tuple[int, ...], Any]:
        """Return a member's full shape and its first `limit` rows."""
        info = self.members[name]
        with self.zip.open(info) as member:
            magic, length = struct.unpack("<8sH", member.read(10))
            header = _NPY_HEADER.fullmatch(member.read(length))
            if magic != b"\x93NUMPY\x01\x00" or not header:
                raise ValueError(f"{name!r} is corrupt or not a numeric array (pickles are never loaded)")
            dtype = np.dtype(header[1].decode())
            order = "F" if header[2] == b"True" else "C"
            shape = tuple(map(int, re.findall(rb"\d+", header[3])))
            if math.prod(shape) * dtype.itemsize != info.file_size - member.tell():
                raise ValueError(f"the file is corrupt: {name!r} has the wrong size for its shape {shape}")
            is_limited = limit is not None and shape and order == "C"
            read_shape = (min(limit or 0, shape[0]), *shape[1:]) if is_limited else shape
            size = math.prod(read_shape) * dtype.itemsize
            if self.map is not None and allow_mmap:
                if info.compress_type != zipfile.ZIP_STORED:
                    raise ValueError("mmap=True needs a file that is not compressed: save it again")
                lengths = struct.unpack_from("<HH", self.map, info.header_offset + _LOCAL_HEADER_BYTES - 4)
                start = info.header_offset + _LOCAL_HEADER_BYTES + sum(lengths) + member.tell()
                data = np.frombuffer(self.map, np.uint8, size, start)
            else:
                data = np.empty(size, np.uint8)
                for start in range(0, size, BLOCK_BYTES):
                    block_size = min(BLOCK_BYTES, size - start)
                    if len(block := member.read(block_size)) < block_size:
                        raise ValueError(f"the file is corrupt: {name!r} is truncated")
                    if not np.isfinite(np.frombuffer(block, dtype)).all():
                        raise ValueError(f"the file is corrupt: {name!r} holds NaN or infinity")
                    data[start : start + block_size] = np.frombuffer(block, np.uint8)
        array = data.view(dtype).reshape(read_shape, order="F" if order == "F" else "C")
        return shape, array[:limit] if shape else array


def _to_json(value: Any) -> np.ndarray:
    text = json.dumps(value, ensure_ascii=False, separators=(",", ":"))
    return np.frombuffer(text.encode("utf-8", "surrogatepass"), np.uint8)
