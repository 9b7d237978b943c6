"""Vector file formats, one module each. Readers and writers handle words and arrays, not models."""

import os
from contextlib import suppress
from typing import Any

from fastcbow.formats import binary, fasttext, npz, parquet, projector, text
from fastcbow.formats.detection import detect_format
from fastcbow.formats.quantization import validate_dtype
from fastcbow.formats.rows import drop_duplicate_words
from fastcbow.io.atomic_write import is_stream
from fastcbow.io.files import FilePath, check_writable, get_format_suffix, validate_decoding

__all__ = [
    "FORMAT_NAMES",
    "check_keeps_subwords",
    "check_writable",
    "get_save_format",
    "list_input_files",
    "list_output_files",
    "npz",
    "read_vectors",
    "write_vectors",
]

FORMAT_NAMES = ("npz", "binary", "text", "glove", "projector", "parquet")
_SUFFIXES = {
    ".npz": "npz",
    ".bin": "binary",
    ".txt": "text",
    ".vec": "text",
    ".tsv": "projector",
    ".parquet": "parquet",
}


def write_vectors(path: FilePath, format: str | None, saved: npz.SavedModel, dtype: Any = "float32") -> None:
    words, matrix, arrays, meta = saved
    match get_save_format(path, format, dtype):
        case "npz":
            npz.write_npz(path, words, matrix, arrays, meta, dtype)
        case "parquet":
            parquet.write_parquet(path, words, matrix)
        case "binary":
            binary.write_binary(path, words, matrix)
        case "projector":
            projector.write_projector(path, words, matrix)
        case format_name:
            text.write_text(path, words, matrix, has_header=format_name == "text")


def read_vectors(
    path: FilePath, format: str | None, limit: int | None, encoding: str, errors: str, **npz_options: bool
) -> npz.SavedModel:
    encoding, errors = validate_decoding(encoding, errors)
    format_name = detect_format(
        path, encoding, format if format in (None, "fasttext") else _resolve_format_name(format)
    )
    if format_name == "npz":
        return npz.read_npz(path, limit=limit, **npz_options)
    if format_name == "fasttext":
        return fasttext.read_fasttext(path, limit, encoding, errors, npz_options.get("mmap", False))
    if npz_options.get("mmap"):
        raise ValueError(
            f"{path}: mmap=True needs an .npz or a fastText model; load this file and save it as one"
        )
    if format_name == "binary":
        table = binary.read_binary(path, limit, encoding, errors)
    elif format_name == "parquet":
        table = parquet.read_parquet(path, limit)
    elif format_name == "projector":
        table = projector.read_projector(path, limit, encoding, errors)
    else:
        table = text.read_text(path, limit, encoding, errors, has_header=format_name == "text")
    return *drop_duplicate_words(path, *table), {}, {}


def check_keeps_subwords(path: FilePath, format: str | None) -> None:
    """Raise `ValueError` if saving would overwrite a fastText model with its word vectors alone."""
    if get_save_format(path, format) != "npz" and os.path.isfile(path) and not is_stream(os.fspath(path)):
        with suppress(OSError, ValueError):
            format = detect_format(path, "utf-8", None)
        if format == "fasttext":
            raise ValueError(
                f"{path} is a fastText model, which fastcbow cannot write, so it would lose its subwords: "
                "save under another name, ending in .npz"
            )


def get_save_format(path: FilePath, format: str | None = None, dtype: Any = "float32") -> str:
    """Return the format in which `path` would be saved, if it can store `dtype` and is installed."""
    if format is None and get_format_suffix(path) not in _SUFFIXES:
        raise ValueError(
            f"{path}: the file name must end in {', '.join(_SUFFIXES)}, or the format must be "
            f"one of {', '.join(FORMAT_NAMES)}"
        )
    format_name = _SUFFIXES[get_format_suffix(path)] if format is None else _resolve_format_name(format)
    if (dtype := validate_dtype(dtype)) != "float32" and format_name != "npz":
        raise ValueError(f'{path}: dtype="{dtype}" needs an .npz; the format {format_name} stores float32')
    if format_name == "parquet":
        parquet.import_pyarrow()
    return format_name


def list_input_files(path: FilePath) -> list[FilePath]:
    """Return the files that loading `path` may read."""
    metadata_path = projector.find_metadata_file(path)
    return [path, metadata_path] if metadata_path else [path]


def list_output_files(path: FilePath, format: str | None = None) -> list[FilePath]:
    """Return the files that saving to `path` would write."""
    return (
        [path, projector.get_metadata_path(path)] if get_save_format(path, format) == "projector" else [path]
    )


def _resolve_format_name(format: str) -> str:
    format_name = _SUFFIXES.get(f".{format}", format)
    if format_name not in FORMAT_NAMES:
        raise ValueError(
            f"the format must be one of {', '.join(FORMAT_NAMES)}, or for loading fasttext; not {format!r}"
        )
    return format_name
