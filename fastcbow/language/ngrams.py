"""Character n-grams (Bojanowski et al., 2017), hashed as in fastText, for its models and ours alike.

A word is enclosed in "<" and ">". Each n-gram is hashed by FNV-1a over its UTF-8 bytes, which fastText treats
as signed. A bracket alone is not an n-gram, and fastText's end-of-sentence token has no n-grams.
"""

from itertools import accumulate

import numpy as np

from fastcbow._support.lazy_import import import_lazily


def encode_words(words: list[str]) -> list[bytes]:
    return [word.encode("utf-8", "surrogatepass") for word in words]


def hash_ngrams(words: list[bytes], min_n: int, max_n: int) -> tuple[np.ndarray, np.ndarray]:
    """Return (hashes, indptr): the n-grams of word i have hashes[indptr[i] : indptr[i + 1]]."""
    data = np.frombuffer(b"".join(words), np.int8)
    indptr = np.array([0, *accumulate(map(len, words))], np.int64)
    hashes = np.empty((len(data) + len(words)) * (max_n - min_n + 1), np.uint32)
    count = import_lazily("fastcbow.language.ngram_kernel").hash_words(data, indptr, min_n, max_n, hashes)
    return hashes[:count], indptr
