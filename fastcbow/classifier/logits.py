"""From logits to probabilities, within a kernel. The logits are row 0, which is padded to whole registers."""

import math

import numpy as np

from fastcbow._support import simd
from fastcbow._support.jit import inline_jit

_MAX_EXPONENT = 79  # the range of the SIMD exponential


@inline_jit
def exponentiate_logits(logits: np.ndarray, count: int, shift: float) -> None:
    for first in range(0, count, simd.LANES):
        exponents = min(max(simd.load_block(logits, 0, first) - shift, -_MAX_EXPONENT), _MAX_EXPONENT)
        simd.store_block(logits, 0, first, math.exp(exponents))


@inline_jit
def apply_softmax(logits: np.ndarray, probabilities: np.ndarray) -> None:
    maximum = logits[0, 0]
    for label in range(len(probabilities)):
        maximum = logits[0, label] if logits[0, label] > maximum else maximum
    exponentiate_logits(logits, len(probabilities), maximum)
    total = 0.0
    for label in range(len(probabilities)):
        total += logits[0, label]
    for label in range(len(probabilities)):
        probabilities[label] = logits[0, label] * np.float32(1 / total)


@inline_jit
def apply_sigmoid(logits: np.ndarray, probabilities: np.ndarray) -> None:
    exponentiate_logits(logits, len(probabilities), 0)
    for label in range(len(probabilities)):
        probabilities[label] = logits[0, label] / (np.float32(1) + logits[0, label])
