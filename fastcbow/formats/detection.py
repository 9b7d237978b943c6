"""Format detection from a file's first bytes, which outrank its suffix: word2vec.c accepts any name."""

import re
from io import BytesIO
from itertools import islice
from pathlib import Path

from fastcbow.formats import fasttext, parquet, projector, text
from fastcbow.formats.rows import HEAD_BYTES, is_number, parse_header
from fastcbow.io.files import FilePath, get_format_suffix, open_for_reading

_EXTRACT_HINT = "this is {}: unpack it, and load the file of vectors that it holds"
_CONVERT_HINT = "this is {}: read it with its own library, and pass what it holds to Vectors(words, matrix)"
_UNSUPPORTED_SIGNATURES = {
    rb"\x80[\x02-\x05]": "this is a pickle, as gensim's save() writes, and loading one can run any code. "
    "If you trust it, load it in gensim and export it with "
    'model.wv.save_word2vec_format("vectors.bin", binary=True)',
    rb"\x93NUMPY": "this is a NumPy array with no words; use Vectors(words, numpy.load(path))",
    rb"\x1f\x8b|BZh\d1AY|\xfd7zXZ": "this file is compressed, so its name must end in .gz, .bz2 or .xz",
    rb"(?s).{257}ustar(\0|  \0)": _EXTRACT_HINT.format("a tar archive"),
    rb"7z\xbc\xaf": _EXTRACT_HINT.format("a 7z archive"),
    rb"Rar!\x1a\x07": _EXTRACT_HINT.format("a RAR archive"),
    rb"\x28\xb5\x2f\xfd": _EXTRACT_HINT.format("compressed with Zstandard"),
    rb"\x89HDF": _CONVERT_HINT.format("an HDF5 file"),
    rb"SQLite format 3\0": _CONVERT_HINT.format("an SQLite database"),
}
_ENDS_IN_NUMBER = re.compile(r"(^|[ \t])[-+]?\.?\d[-+.\deE]*[ \t]*$")
_CONTROL_CHARACTER = re.compile("[\0-\x08\x0e-\x19\x1c-\x1f]")


def detect_format(path: FilePath, encoding: str, requested: str | None) -> str:
    """Return the file's format, or `requested` if that is set. An unsupported file raises `ValueError`."""
    with open_for_reading(path) as file:
        if not file.seekable():
            raise ValueError("vectors cannot be read from a pipe; save them in a file first")
        head = file.read(HEAD_BYTES)
        if head.startswith((b"PK\x03\x04", b"PK\x05\x06")):
            if requested not in (None, "npz"):
                raise ValueError(f"this is an .npz or another zip archive, not in the format {requested!r}")
            return "npz"
        if head.startswith(parquet.MAGIC):
            if requested not in (None, "parquet"):
                raise ValueError(f"this is a Parquet table, not in the format {requested!r}")
            return "parquet"
        if fasttext.is_model(head) or (head and requested == "fasttext"):
            if requested not in (None, "fasttext"):
                raise ValueError(f"this is a fastText model, not in the format {requested!r}")
            return "fasttext"
        for magic, hint in _UNSUPPORTED_SIGNATURES.items():
            if re.match(magic, head):
                is_tar = Path(path).suffix.lower() in (".tgz", ".tbz2", ".txz")
                raise ValueError(_EXTRACT_HINT.format("a tar archive") if is_tar else hint)
        lines = _decode_first_lines(head, encoding)
        format_name = requested or _detect_row_format(path, lines)
        if (
            format_name not in ("npz", "binary", "parquet")
            and not _are_rows(lines)
            and _CONTROL_CHARACTER.search("".join(lines))
        ):
            raise ValueError(
                f"this is binary data, not text in {encoding}. For text in another encoding, pass encoding=. "
                "The supported binary formats are .npz, Parquet, fastText's and word2vec's"
            )
    return format_name


def _decode_first_lines(head: bytes, encoding: str) -> list[str]:
    lines = list(islice(filter(str.strip, text.iter_lines(BytesIO(head), encoding, "replace")), 10))
    if lines and len(head) == HEAD_BYTES:
        lines[-1] = lines[-1].rstrip("-+.eE") or lines[-1]  # the last number may be truncated
    return lines


def _are_rows(lines: list[str]) -> bool:
    return bool(lines) and all(map(_ENDS_IN_NUMBER.search, lines))


def _detect_row_format(path: FilePath, lines: list[str]) -> str:
    if not lines:
        return "glove"
    if projector.is_tensor_file(path, lines):
        return "projector"
    if not parse_header(lines[0]):
        return "glove"
    rows = lines[1:]
    if _are_rows(rows) and not any(map(is_number, rows)):
        return "text"
    return (
        "binary" if get_format_suffix(path) == ".bin" or _CONTROL_CHARACTER.search("".join(rows)) else "text"
    )
