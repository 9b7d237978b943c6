"""The kernel of the "words" tokenizer."""

import numpy as np

from fastcbow._support.jit import jit_kernel
from fastcbow.language.tokenizers import JOINER, LETTER, UNKNOWN

_SPACE = ord(" ")


@jit_kernel
def replace_separators(codes: np.ndarray, classes: np.ndarray) -> bool:
    """Replace the code points between words with spaces. The first and last must be spaces already.

    If `classes` lacks a code point, change nothing and return False.
    """
    for code in codes:
        if classes[code] == UNKNOWN:
            return False
    for index in range(1, len(codes) - 1):
        character_class = classes[codes[index]]
        is_kept = character_class >= LETTER
        if character_class == JOINER:
            is_kept = classes[codes[index - 1]] == LETTER and classes[codes[index + 1]] == LETTER
        codes[index] = codes[index] if is_kept else _SPACE
    return True
