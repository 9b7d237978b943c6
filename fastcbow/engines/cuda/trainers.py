"""For each loss on the GPU: its buffers, and the launches that train a job."""

from typing import Any

import numpy as np
from numba import cuda

from fastcbow.engines import sampling
from fastcbow.engines.cuda import negative_sampling, softmax
from fastcbow.engines.schedule import Job
from fastcbow.planning.plan import Plan

_SHARED_FLOATS = 11_000  # with the kernel's own arrays, the 48 KB that every GPU gives a block
_MAX_CONCURRENT_UPDATES = 16  # updates to one row that may be in flight together at their full size


class _Trainer:
    def __init__(self, plan: Plan, concurrency: int, inputs: Any, output: Any) -> None:
        config = plan.config
        self.concurrency = concurrency
        self.output = output
        self.lr_caps = cuda.to_device(compute_lr_caps(plan, concurrency))
        skipgram = config.architecture == "skipgram"
        self.window_options = (
            plan.sides,
            plan.max_shrunk_window,
            config.combine == "mean",
            skipgram,
            1 + config.negative,
        )
        self.arrays = (inputs, output, cuda.to_device(plan.lr_scales["input"]), self.lr_caps)
        self.dim = config.dim

    def get_model_arguments(self, job: Job) -> Any:
        return *self.arrays, np.float32(job.weight_decay), self.dim


class NegativeSamplingTrainer(_Trainer):
    spans_per_block = 4  # spans for each thread block in a job

    @staticmethod
    def count_buffer_floats(plan: Plan, concurrency: int, width: int) -> int:
        """Global memory for rings that do not fit in shared memory."""
        size = negative_sampling.count_workspace_floats(plan.sides, width)
        return concurrency * size if size > _SHARED_FLOATS else 0

    def __init__(self, plan: Any, concurrency: int, inputs: Any, output: Any) -> None:
        super().__init__(plan, concurrency, inputs, output)
        self.alias_table = cuda.to_device(sampling.build_alias_table(plan.loss.noise_distribution))
        size = self.size = negative_sampling.count_workspace_floats(plan.sides, inputs.shape[1])
        self.overflow = cuda.device_array((concurrency, size), np.float32) if size > _SHARED_FLOATS else None

    def launch_job(self, slot: Any, job: Job, stream: Any) -> None:
        count = len(job.starts)
        work = (
            slot.words,
            slot.ends,
            count,
            job.sampling_key,
            np.float32(job.learning_rate),
            slot.statistics.device,
        )
        model = self.window_options, self.get_model_arguments(job), self.alias_table
        grid = min(self.concurrency, count), negative_sampling.THREADS, stream
        if self.overflow is None:
            negative_sampling.train[*grid, 4 * self.size](work, model)
        else:
            negative_sampling.train_in_global_memory[grid](work, model, self.overflow)


class SoftmaxTrainer(_Trainer):
    spans_per_block = 1

    @staticmethod
    def count_buffer_floats(plan: Plan, concurrency: int, width: int) -> int:
        return concurrency * (2 * width + len(plan.counts))

    def __init__(self, plan: Plan, concurrency: int, inputs: Any, output: Any) -> None:
        super().__init__(plan, concurrency, inputs, output)
        self.windows = cuda.device_array((concurrency, 2), np.int32)
        sizes = inputs.shape[1], inputs.shape[1], len(output)
        self.batch = tuple(cuda.device_array((concurrency, size), np.float32) for size in sizes)

    def launch_job(self, slot: Any, job: Job, stream: Any) -> None:
        count = len(job.starts)
        words = len(self.output)
        width = self.dim + 1
        learning_rate = np.float32(job.learning_rate)
        (context, gradient, scores) = self.batch
        per_example = (count, softmax.THREADS, stream)
        model = self.get_model_arguments(job)
        plain = (np.float32(1), self.lr_caps[1][:0])
        capped = (learning_rate, self.lr_caps[1])

        def multiply_matrices(
            a: Any, flip_a: bool, b: Any, flip_b: bool, shape: Any, factors: Any, c: Any
        ) -> None:
            grid = (
                -(-shape[0] // softmax.TILE_SIZE),
                -(-shape[1] // softmax.TILE_SIZE),
                -(-shape[2] // softmax.DEPTH),
            )
            softmax.multiply_matrices[grid, softmax.THREADS, stream](a, flip_a, b, flip_b, shape, *factors, c)

        slot.selected.synchronize()
        for center in range(self.window_options[0][0] + 1, int(slot.ends.copy_to_host()[:count].max())):
            offset = slot.words, center, self.windows
            softmax.gather_contexts[per_example](
                *offset, slot.ends, job.sampling_key, self.window_options, model, self.batch
            )
            multiply_matrices(context, False, self.output, False, (count, words, width), plain, scores)
            softmax.compute_loss_and_gradient[per_example](*offset, scores, slot.statistics.device)
            multiply_matrices(scores, False, self.output, True, (count, width, words), plain, gradient)
            softmax.decay_targets[per_example](*offset, learning_rate, model)
            multiply_matrices(scores, True, context, True, (words, width, count), capped, self.output)
            softmax.update_inputs[per_example](*offset, learning_rate, model, gradient)


def compute_lr_caps(plan: Plan, concurrency: int) -> np.ndarray:
    """Return each input row's and output row's factor on the learning rate.

    Many positions in flight all push a frequent row in the same direction, and their sum would overshoot.
    """
    positions = np.average(plan.keep_probabilities, weights=plan.counts) * plan.token_count
    uses = np.stack([plan.update_counts["input"], plan.update_counts["output"]]) / positions
    planned_scales = np.stack([np.ones(len(plan.counts)), plan.lr_scales["output"]])
    return np.minimum(_MAX_CONCURRENT_UPDATES / np.maximum(concurrency * uses, 1), planned_scales).astype(
        np.float32
    )
