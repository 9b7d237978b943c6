"""The n-gram hash that `fastcbow.language.ngrams` describes. Text is UTF-8 in an int8 array."""

import numpy as np

from fastcbow._support.jit import inline_jit, jit_kernel

FNV_OFFSET_BASIS = np.uint32(2166136261)
_FNV_PRIME = np.uint32(16777619)
_OPENING_BRACKET = np.int8(ord("<"))
_CLOSING_BRACKET = np.int8(ord(">"))
_MIN_LEADING_BYTE = -64  # smaller values are UTF-8 continuation bytes
_END_OF_SENTENCE = np.frombuffer(b"</s>", np.int8)


@inline_jit
def update_hash(state: np.uint32, byte: np.int8) -> np.uint32:
    """Return the FNV-1a state after `byte`, which is sign-extended as in fastText."""
    return np.uint32((state ^ np.uint32(byte)) * _FNV_PRIME)


@inline_jit
def starts_with(word: np.ndarray, prefix: np.ndarray) -> bool:
    index = 0
    while index < min(len(word), len(prefix)) and word[index] == prefix[index]:
        index += 1
    return index == len(prefix)


@inline_jit
def is_end_of_sentence(word: np.ndarray) -> bool:
    return len(word) == len(_END_OF_SENTENCE) and starts_with(word, _END_OF_SENTENCE)


@inline_jit
def hash_ngrams_at(word: np.ndarray, start: int, min_n: int, max_n: int, hashes: np.ndarray) -> int:
    """Write the hashes of the n-grams that begin at byte `start`, which is -1 for "<". Return their count."""
    if start >= 0 and word[start] < _MIN_LEADING_BYTE:
        return 0
    state = FNV_OFFSET_BASIS
    length = 0
    count = 0
    for index in range(start, len(word) + 1):
        if index < 0:
            state = update_hash(state, _OPENING_BRACKET)
        else:
            state = update_hash(state, word[index] if index < len(word) else _CLOSING_BRACKET)
        if index + 1 >= len(word) or word[index + 1] >= _MIN_LEADING_BYTE:  # a character ends here
            length += 1
            if length >= min_n and (length > 1 or start >= 0):
                hashes[count] = state
                count += 1
            if length >= max_n:
                break
    return count


@jit_kernel
def hash_words(data: np.ndarray, offsets: np.ndarray, min_n: int, max_n: int, hashes: np.ndarray) -> int:
    """Write the hashes and return their count. `offsets` into `data` become offsets into `hashes`."""
    count = 0
    word_start = 0
    for index in range(1, len(offsets)):
        word = data[word_start : offsets[index]]
        word_start = offsets[index]
        if not is_end_of_sentence(word):
            for start in range(-1, len(word)):
                count += hash_ngrams_at(word, start, min_n, max_n, hashes[count:])
        offsets[index] = count
    return count
