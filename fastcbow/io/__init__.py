"""Input files: `paths` lists and shards them, and `lines` decodes them for corpora and tables."""

from typing import Any, NamedTuple

from fastcbow.io.files import validate_decoding


class ReadOptions(NamedTuple):
    encoding: str = "utf-8"
    errors: str = "strict"
    header: bool | None = None
    delimiter: str | None = None


def parse_read_options(encoding: Any, errors: Any, header: Any = None, delimiter: Any = None) -> ReadOptions:
    if header is not None and not isinstance(header, bool):
        raise ValueError(f"header takes True or False, not {header!r}")
    if delimiter is not None and (not isinstance(delimiter, str) or not delimiter.strip('"\r\n')):
        raise ValueError(f'delimiter takes a string such as ";" or "::", not {delimiter!r}')
    return ReadOptions(*validate_decoding(encoding, errors), header, delimiter)
