"""Scalar math of the loss functions, shared by GPU floats and CPU SIMD registers.

`gradient` denotes the descent direction: the negative derivative of the loss with respect to a logit.
"""

import math
from typing import Any

from numpy import float32

from fastcbow._support.jit import inline_jit
from fastcbow.planning.defaults import LOSS_CLIP_NATS, MAX_UNSCALED_CONTEXT_SIZE

# exp(-30) is negligible next to 1; clipping there avoids slow denormals.
_MAX_EXPONENT = float32(30)
_ONE = float32(1)


@inline_jit
def compute_logistic_loss(logit: Any, sign: Any) -> tuple[Any, Any]:
    """Return the binary logistic loss and its gradient. `sign` is +1 (positive), -1 (negative) or 0 (masked).

    loss     = -log sigmoid(sign * logit) = log(1 + odds),  with odds = exp(-sign * logit)
    gradient = -d loss / d logit          = sign * odds / (1 + odds),  divided by the clip divisor
    """
    negative_margin = -(sign * logit)
    clipped = min(negative_margin, _MAX_EXPONENT)
    odds = math.exp(max(clipped, -_MAX_EXPONENT))
    loss = math.log(_ONE + odds) + (negative_margin - clipped)
    return abs(sign) * loss, sign * odds / ((_ONE + odds) * get_gradient_clip_divisor(negative_margin))


@inline_jit
def get_gradient_clip_divisor(loss: Any) -> Any:
    """Return the gradient clipping divisor. It is 1 unless `loss` exceeds LOSS_CLIP_NATS."""
    return max(loss * float32(1 / LOSS_CLIP_NATS), _ONE)


@inline_jit
def get_context_lr_scale(context_size: int) -> Any:
    """Return the learning rate factor for a step that updates `context_size` context words at once."""
    return (
        float32(MAX_UNSCALED_CONTEXT_SIZE) / float32(context_size)
        if context_size > MAX_UNSCALED_CONTEXT_SIZE
        else _ONE
    )


@inline_jit
def compute_softmax_term(logit: Any, max_logit: Any) -> Any:
    """Return a word's unnormalized probability. With total = the sum of all words' terms:

    loss        = log(total) + max_logit - logit[target]
    gradient[w] = (w == target) - term[w] / total
    """
    return math.exp(max(logit - max_logit, -_MAX_EXPONENT))


@inline_jit
def compute_merge_scale(sum_of_squared_norms: float, squared_norm_of_sum: float) -> float:
    """Return the factor for the sum of concurrent updates d_i to a row: min(1, sum(|d_i|^2) / |sum(d_i)|^2).

    n identical updates give 1/n (their mean), since their sum would overshoot for a frequent word. Orthogonal
    updates give 1 (their sum), since their mean would undertrain a rare word.
    """
    return sum_of_squared_norms / squared_norm_of_sum if squared_norm_of_sum > sum_of_squared_norms else 1.0
