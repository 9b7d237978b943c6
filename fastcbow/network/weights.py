"""Layer shapes, and weight matrices in the kernels' memory layout.

Rows are zero-padded to whole cache lines. A bias is an extra column, multiplied by a constant 1 in the
layer's input, so the matrix products need no code for biases.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastcbow._support.arrays import allocate_aligned, round_up, split_row_blocks
from fastcbow._support.resources import map_in_threads
from fastcbow.config import Config
from fastcbow.network.losses import LOSSES

MAX_ABS_WEIGHT = 1e4  # trained weights stay below about 10


class Shape(NamedTuple):
    rows: int
    slots: int  # vectors concatenated in a row
    width: int  # of one slot
    is_dense: bool  # whether every example scores every row; such a layer has biases
    columns: int  # of the padded matrix


def get_layer_shapes(config: Config, vocab_size: int, output_size: int | None = None) -> dict[str, Shape]:
    """Return the layers' shapes from input to output, then that of the gains of `combine="positional"`.

    `vocab_size` counts the inputs, and `output_size` the classes to predict, which by default are the same.
    """
    loss = LOSSES[config.loss]
    output_size = output_size or vocab_size

    def create_shape(rows: int, slots: int, width: int, is_dense: bool) -> Shape:
        return Shape(rows, slots, width, is_dense, slots * round_up(width + is_dense))

    upper_shapes = {}
    features = (config.slots, config.dim)
    if config.hidden:
        upper_shapes["hidden"] = create_shape(config.hidden, *features, True)
        features = (1, config.hidden)
    upper_shapes["output"] = create_shape(output_size - (not loss.has_word_rows), *features, loss.is_dense)
    first_shape = next(iter(upper_shapes.values()))
    input_shape = Shape(vocab_size, 1, config.dim, False, first_shape.columns // first_shape.slots)
    if config.combine == "positional":
        upper_shapes["gains"] = input_shape._replace(rows=sum(config.sides))
    return {"input": input_shape} | upper_shapes


def _allocate_zeros(layer: str, shape: Shape) -> np.ndarray:
    return allocate_aligned(shape.rows, shape.columns)


class Weights:
    """A zero-initialized matrix for each layer. An engine may pass its own `allocate`."""

    def __init__(
        self,
        config: Config,
        vocab_size: int,
        allocate: Callable[[str, Shape], Any] = _allocate_zeros,
        output_size: int | None = None,
    ) -> None:
        self.shapes = get_layer_shapes(config, vocab_size, output_size)
        self.matrices = {name: allocate(name, shape) for name, shape in self.shapes.items()}

    def get_parameters(self) -> dict[str, np.ndarray]:
        """Return unpadded views of the matrices, under the names that `Model` uses."""
        views = {"vectors": self.matrices["input"][:, : self.shapes["input"].width]}
        for name, (rows, slots, width, is_dense, _) in list(self.shapes.items())[1:]:
            views[name] = self.matrices[name].reshape(rows, slots, -1)[:, :, :width]
            if is_dense:
                views[f"{name}_bias"] = self.matrices[name][:, width]
        return views

    def pack_vectors(self) -> np.ndarray:
        """Remove the input matrix's padding in place and return it. Training cannot continue afterwards."""
        source = self.get_parameters()["vectors"]
        packed = self.matrices["input"].reshape(-1)[: source.size].reshape(source.shape)
        for rows in split_row_blocks(source):
            packed[rows] = source[rows]
        return packed


def is_finite_and_bounded(matrix: np.ndarray, thread_count: int = 1) -> bool:
    """Return whether every element of `matrix` is finite and below MAX_ABS_WEIGHT in absolute value."""

    def is_block_bounded(rows: slice) -> bool:
        return -MAX_ABS_WEIGHT < matrix[rows].min() <= matrix[rows].max() < MAX_ABS_WEIGHT

    return all(list(map_in_threads(is_block_bounded, split_row_blocks(matrix), thread_count)))
