"""The output layer for the hierarchical softmax (Morin and Bengio, 2005), in microbatches of two examples.

With one example the CPU would stall on the sigmoid's latency, and four paths do not fit in the L1 cache.
"""

from typing import Any, NamedTuple, Self

import numpy as np
from numpy import uint64

from fastcbow._support import simd
from fastcbow._support.arrays import FLOATS_PER_CACHE_LINE, allocate_aligned, round_up
from fastcbow._support.jit import jit_kernel, jit_method
from fastcbow._support.lanes import LANES
from fastcbow.engines import sampling
from fastcbow.engines.cpu import prefetch
from fastcbow.engines.cpu.activations import Activations
from fastcbow.engines.cpu.binary_logistic import BinaryLogisticBuffers
from fastcbow.engines.cpu.input_layer import InputLayer
from fastcbow.engines.cpu.matmul import BLOCK_ROWS, compute_logits, get_activation_index, sum_weighted_rows
from fastcbow.engines.cpu.minibatches import Targets
from fastcbow.engines.cpu.sgd import StepParams
from fastcbow.network import huffman
from fastcbow.planning import defaults

MICROBATCH_SIZE = 2  # examples
_PREFETCHED_NODE_COUNT = 6  # at the leaf end of a path, where nodes are seldom cached


class PathRows(NamedTuple):
    """Example i has the rows nodes[starts[i] : starts[i] + sizes[i]], leaf first, in whole blocks."""

    nodes: np.ndarray
    starts: np.ndarray
    sizes: np.ndarray
    batch_size: int
    queue: np.ndarray

    @jit_method
    def for_each_block(self, microbatch: int, product: Any, operands: Any) -> None:
        simd.disable_loop_unrolling()
        for i in range(microbatch * MICROBATCH_SIZE, (microbatch + 1) * MICROBATCH_SIZE):
            g, column = get_activation_index(i & (self.batch_size - 1), 0)
            first = self.starts[i] - self.starts[microbatch * MICROBATCH_SIZE]
            for j in range(0, self.sizes[i], BLOCK_ROWS):
                block = simd.load_scalars(self.nodes, self.starts[i] + j, 0, BLOCK_ROWS, 1)
                prefetch_addresses = (prefetch.pop_address(self.queue),)
                product(block, first + j, 0, (g, ((column,),)), j == 0, prefetch_addresses, operands)

    @jit_method
    def get_extent(self, microbatch: int) -> tuple[int, int]:
        return self.starts[microbatch * MICROBATCH_SIZE], self.starts[(microbatch + 1) * MICROBATCH_SIZE]

    @jit_method
    def get_row_indices(self, microbatch: int) -> Any:
        start, stop = self.get_extent(microbatch)
        return (self.nodes[start:stop],)


class HierarchicalSoftmaxOutput(NamedTuple):
    layer: Any
    scored_paths: PathRows
    updated_paths: PathRows  # the same, without the hot nodes that this example does not update
    inputs: Activations
    targets: Targets
    signs: np.ndarray  # per path node, the branch label: +1, -1, or 0 for padding
    node_lr_scales: np.ndarray  # per path node
    logistic: BinaryLogisticBuffers  # for the nodes of one microbatch

    @staticmethod
    def build_tables(plan: Any) -> tuple[Any, int]:
        links, extents = huffman.flatten_paths(
            plan.loss.tree, plan.update_counts["output"] < defaults.HOT_NODE_VISITS
        )
        tables = (
            np.pad(links, (0, FLOATS_PER_CACHE_LINE)),
            extents,
            sampling.trim_constant_tail(plan.lr_scales["output"]),
        )
        return tables, int(extents[:, 1].max()) // 2

    @classmethod
    def allocate(
        cls, plan: Any, tables: Any, layer: Any, inputs: Activations, targets: Targets, queue: Any
    ) -> Self:
        example_count = targets.rows.size
        max_path_length = round_up(int(tables[1][:, 1].max()), BLOCK_ROWS)
        capacity = example_count * max_path_length + 3 * FLOATS_PER_CACHE_LINE
        starts, sizes, updated_sizes = np.zeros((3, example_count + MICROBATCH_SIZE), np.int64)
        scored_paths = PathRows(
            np.zeros((capacity, 1), np.int32), starts, sizes, targets.rows.shape[1], queue
        )
        buffers = (
            allocate_aligned(capacity, 1),
            allocate_aligned(capacity, 1),
            BinaryLogisticBuffers.allocate(MICROBATCH_SIZE * max_path_length, 1, layer.matrix.dtype),
        )
        return cls(layer, scored_paths, scored_paths._replace(sizes=updated_sizes), inputs, targets, *buffers)

    def prepare_job(self, tables: Any, batch_count: int, key: int) -> list[np.ndarray]:
        node_count = _copy_paths(tables[0], tables[1], self, batch_count * self.scored_paths.batch_size)
        nodes = self.scored_paths.nodes[:node_count, 0]
        _decode_links(nodes, tables[2], self.signs[:, 0], self.node_lr_scales[:, 0])
        return [nodes]

    @jit_method
    def get_microbatch_count(self) -> int:
        return self.scored_paths.batch_size // MICROBATCH_SIZE

    @jit_method
    def queue_prefetches(self, microbatch: int, inputs: InputLayer, next_batch: int) -> None:
        simd.disable_loop_unrolling()
        scored_paths = self.scored_paths
        simd.prefetch_read(scored_paths.starts, microbatch * MICROBATCH_SIZE + FLOATS_PER_CACHE_LINE)
        simd.prefetch_read(scored_paths.sizes, microbatch * MICROBATCH_SIZE + FLOATS_PER_CACHE_LINE)
        simd.prefetch_read(self.updated_paths.sizes, microbatch * MICROBATCH_SIZE + FLOATS_PER_CACHE_LINE)
        prefetch.rewind_queue(scored_paths.queue)
        for b in range(MICROBATCH_SIZE):
            i = microbatch * MICROBATCH_SIZE + b
            prefetch_offset = scored_paths.starts[i] + prefetch.LIST_DISTANCE
            next_path = scored_paths.starts[i + MICROBATCH_SIZE]
            simd.prefetch_read(scored_paths.nodes, prefetch_offset)
            simd.prefetch_read(self.signs, prefetch_offset)
            simd.prefetch_read(self.node_lr_scales, prefetch_offset)
            inputs.enqueue_newest_row(scored_paths.queue, b, next_batch, i & (scored_paths.batch_size - 1))
            for j in range(_PREFETCHED_NODE_COUNT):
                node = scored_paths.nodes[next_path + j, 0]
                prefetch.enqueue_row(
                    scored_paths.queue, (j + 1) * MICROBATCH_SIZE + b, self.layer.matrix, node
                )

    @jit_method
    def forward(self, microbatch: int) -> None:
        self.scored_paths.for_each_block(
            microbatch, compute_logits, (self.layer.matrix, self.inputs.values, self.logistic.logits)
        )

    @jit_method
    def compute_loss(self, microbatch: int, step: StepParams) -> Any:
        start, stop = self.scored_paths.get_extent(microbatch)
        return self.logistic.compute_loss_and_gradient(
            self.layer, self.signs, self.node_lr_scales, start, stop - start, step
        )

    @jit_method
    def backward(self, microbatch: int, step: StepParams) -> None:
        self.scored_paths.for_each_block(
            microbatch, sum_weighted_rows, (self.layer.matrix, self.inputs.gradient, self.logistic.gradient)
        )
        self.logistic.apply_gradient(self.layer, self.updated_paths, microbatch, self.inputs, step)


@jit_kernel
def _copy_paths(
    links: np.ndarray, extents: np.ndarray, output: HierarchicalSoftmaxOutput, example_count: int
) -> int:
    """Copy each target's leaf-to-root links into `output`, and return their total count.

    Hot nodes have excess examples, and writes cost more than reads, so only one example in four updates them.
    """
    simd.disable_loop_unrolling()
    nodes = simd.view_bits(output.scored_paths.nodes)
    root = np.uint32(2 * (len(extents) - 2))
    words = simd.view_flat(output.targets.rows)[0]
    mask = simd.view_flat(output.targets.mask)[0]
    start = 0
    for i in range(example_count):
        simd.prefetch_read(extents, 3 * words[uint64(min(i + 48, example_count - 1))])
        prefetch_offset = extents[uint64(words[uint64(min(i + 24, example_count - 1))]), 0]
        for j in 0, FLOATS_PER_CACHE_LINE, 2 * FLOATS_PER_CACHE_LINE:
            simd.prefetch_read(links, prefetch_offset + j)
        word = uint64(words[i])
        first = extents[word, 0]
        length = extents[word, 1]
        updated_count = extents[word, 2 if i % 4 else 1]
        size = (length + BLOCK_ROWS - 1) // BLOCK_ROWS * BLOCK_ROWS
        # Nearly every path takes the same iteration count, which avoids branch mispredictions. Accesses
        # overrun into the next path, or into the padding after the lists and the links.
        for j in range(0, max(size, 2 * FLOATS_PER_CACHE_LINE), LANES):
            path = simd.load_block(simd.view_bits(links), 0, first + min(j, length))
            simd.store_block(nodes, 0, start + j, simd.blend_lanes(length - j, path, root))
            simd.store_block(
                simd.view_flat(output.signs), 0, start + j, simd.blend_lanes(length - j, mask[i], 0)
            )
            simd.store_block(
                simd.view_flat(output.node_lr_scales),
                0,
                start + j,
                simd.blend_lanes(updated_count - j, mask[i], 0),
            )
        start = output.scored_paths.starts[i + 1] = start + size
        output.scored_paths.sizes[i] = size
        output.updated_paths.sizes[i] = updated_count
    return start


@jit_kernel
def _decode_links(
    links: np.ndarray, row_lr_scales: np.ndarray, signs: np.ndarray, lr_scales: np.ndarray
) -> None:
    """Convert `links` to nodes in place. Multiply `signs` and `lr_scales` by each node's own values."""
    simd.assume_noalias()
    for i in range(len(links)):
        node = links[i] >> 1
        signs[i] = signs[i] if links[i] & 1 else -signs[i]
        links[i] = node
        lr_scales[i] *= sampling.look_up_clamped(row_lr_scales, node)
