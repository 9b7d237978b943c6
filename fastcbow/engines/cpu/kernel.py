"""The CPU engine's training loop: CBOW and skip-gram (Mikolov et al., 2013), one minibatch at a time.

`gradient` denotes the descent direction. A row's `lr` is the learning rate times that row's `lr_scale`.

    context  = sum of weight[j] * input[word j]      (or the rows concatenated)
    features = context, or relu(hidden @ context)
    logits   = output rows . features                -> the loss, and gradient[j] = -d loss / d logit j

    features' gradient = sum of gradient[j] * output row j
    output row j      += lr * (gradient[j] * features - weight_decay * output row j)
    hidden row j      += lr * (unit j is active) * features' gradient[j] * context,  and so on down
    input[word j]     += lr * (context's gradient - weight_decay * input[word j])

The last line is the exact gradient for a sum or a concatenation. For a mean it is the exact gradient times
the context size, as in word2vec. Each layer is read before it is written, so a minibatch is one exact
gradient step. Only the hierarchical softmax splits it into microbatches, and updates its nodes after each.

Weight decay is accumulated: one minibatch in each period applies the decay of the whole period. This saves
arithmetic, and makes the decay large enough to survive rounding to 16 bits.

The layers are in `input_layer` and `dense_layers`; the output layers in `negative_sampling`,
`hierarchical_softmax` and `softmax`. Numba compiles the loop for each combination of their types, so a model
runs only its own code.
"""

from typing import Any

import numpy as np

from fastcbow._support import simd
from fastcbow._support.jit import jit_kernel
from fastcbow.engines.cpu.input_layer import InputLayer
from fastcbow.engines.cpu.sgd import JobStepParams
from fastcbow.engines.gradients import get_context_lr_scale


@jit_kernel
def train_batches(
    batch_count: int,
    job_params: JobStepParams,
    inputs: InputLayer,
    hidden: Any,
    output: Any,
    total_loss: np.ndarray,
) -> None:
    """Train on `batch_count` minibatches, and write the summed loss to `total_loss[0, 0]`."""
    simd.disable_loop_unrolling()
    loss = simd.zero_block(0, 0, total_loss)
    for batch in range(batch_count):
        step = job_params.get_batch_params(batch, get_context_lr_scale(inputs.get_context_size(batch)))
        inputs.forward(batch)
        hidden.forward(batch)
        microbatch_count = output.get_microbatch_count()
        for microbatch in range(batch * microbatch_count, (batch + 1) * microbatch_count):
            output.queue_prefetches(microbatch, inputs, min(batch + 1, batch_count - 1))
            output.forward(microbatch)
            loss = loss + output.compute_loss(microbatch, step)
            output.backward(microbatch, step)
        hidden.backward(batch, step)
        inputs.backward(batch, step)
    simd.store_horizontal_sums(total_loss, 0, 0, loss)
