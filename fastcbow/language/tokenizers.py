"""The built-in tokenizers. Each only inserts spaces between words, where `str.split` then splits."""

import codecs
import re
import unicodedata
from collections.abc import Callable

import numpy as np

from fastcbow._support.extras import require_extra
from fastcbow._support.lazy_import import import_lazily

UNKNOWN, OTHER, JOINER, LETTER, LINE_END = range(5)
_CHARACTER_CLASSES = np.zeros(0x110000, np.uint8)  # by code point, filled lazily


def _classify_character(character: str) -> int:
    if character in "\r\n":
        return LINE_END
    if character in "'_\u200c\u200d":
        return JOINER
    category = unicodedata.category(character)
    # Indic vowels are combining marks. So are variation selectors, but those belong to emoji.
    is_combining = category in ("Mn", "Mc") and not "\ufe00" <= character <= "\ufe0f"
    return LETTER if is_combining or category[0] in "LN" else OTHER


_ASCII_TABLE = bytes(ord(" ") if _classify_character(chr(code)) == OTHER else code for code in range(256))
# Each pattern starts with its literal, so that `re` can search for the literal alone.
_LONE_JOINERS = [(joiner, re.compile(rf"{joiner}(?:(?<![^\W_].)|(?![^\W_]))")) for joiner in "'_"]


def _segment_words(text: str) -> str:
    """Keep letters, marks and digits, and an apostrophe, underscore or joiner between two of them."""
    if text.isascii():  # the same rule, several times as fast
        text = text.encode().translate(_ASCII_TABLE).decode()
        for joiner, pattern in _LONE_JOINERS:
            text = pattern.sub(" ", text) if joiner in text else text
        return text
    text = unicodedata.normalize("NFC", text.replace("\N{SOFT HYPHEN}", "").replace("’", "'"))
    data = bytearray(codecs.utf_32_le_encode(f" {text} ", "surrogatepass")[0])
    codes = np.frombuffer(data, np.uint32)
    kernel = import_lazily("fastcbow.language.segmentation_kernel")
    while not kernel.replace_separators(codes, _CHARACTER_CLASSES):
        for code in np.unique(codes[_CHARACTER_CLASSES.take(codes) == UNKNOWN]).tolist():
            _CHARACTER_CLASSES[code] = _classify_character(chr(code))
    return codecs.utf_32_le_decode(data)[0][1:-1]


def _segment_chinese(text: str) -> str:
    with require_extra("jieba"):
        import rjieba
    return " ".join(rjieba.cut(text.encode(errors="replace").decode()))  # Rust rejects lone surrogates


SEGMENTERS: dict[object, Callable[[str], str]] = {
    None: str,
    "whitespace": str,
    "words": _segment_words,
    "jieba": _segment_chinese,
}
