"""A model's features: the vector and the measured weight of each, and the features of each word.

    word vector = (own row + sum(weight[f] * row[f])) / (1 + sum(weight[f])), over the word's features f

A word that no corpus had is *composed*: its own row is zero. A feature's weight follows from Cohen's kappa
(1960), the agreement above chance, for the event that a neighbor of a word with the feature has it too.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from fastcbow.recommend.catalog import Catalog
from fastcbow.vectors.subwords import WORDS_PER_BATCH, check_finite, get_part_weights

if TYPE_CHECKING:
    from scipy.sparse import csr_array

NEIGHBOR_DISTANCES = (1, 2)  # in a walk on a bipartite graph, similar nodes are two steps apart

# From this kappa up, a feature weighs as much as an n-gram does; below, the weight falls with its cube.
# A shop's brands and categories have about 0.5, and a film's genres 0.15.
_FULL_WEIGHT_KAPPA = 0.3
_MIN_KAPPA = 0.03  # so that a composed vector always has a direction
_PRIOR_PAIR_COUNT = 20  # a feature with fewer pairs of neighbors gets mostly the mean kappa
_ARRAY_DTYPES = {"matrix": "f4", "agreements": "f8", "indptr": "i8", "indices": "i4", "is_composed": "?"}


class Features(NamedTuple):
    names: list[str]
    matrix: np.ndarray
    agreements: np.ndarray  # [feature, distance]: the numerator and the denominator of kappa, in pairs
    indptr: np.ndarray  # word i has the features indices[indptr[i] : indptr[i + 1]]
    indices: np.ndarray
    is_composed: np.ndarray  # for each word

    @classmethod
    def create_empty(cls, dim: int) -> "Features":
        shapes: Any = (0, dim), (0, len(NEIGHBOR_DISTANCES), 2), 1, 0, 0
        return cls([], *map(np.zeros, shapes, _ARRAY_DTYPES.values()))

    @property
    def incidence(self) -> "csr_array":
        from scipy.sparse import csr_array

        shape = len(self.indptr) - 1, len(self.names)
        return csr_array((np.ones(len(self.indices), np.float32), self.indices, self.indptr), shape)

    @property
    def weights(self) -> np.ndarray:
        """Each feature's weight, relative to a word's own row. It is 1 until there is evidence."""
        excess, possible = self.agreements.T
        mean_kappas = (excess.sum(axis=1, keepdims=True) + _PRIOR_PAIR_COUNT) / (
            possible.sum(axis=1, keepdims=True) + _PRIOR_PAIR_COUNT
        )
        kappas = (excess + _PRIOR_PAIR_COUNT * mean_kappas) / (possible + _PRIOR_PAIR_COUNT)
        return (kappas.max(axis=0).clip(_MIN_KAPPA, _FULL_WEIGHT_KAPPA) / _FULL_WEIGHT_KAPPA) ** 3

    def get_catalog(self, words: Sequence[Any]) -> Catalog:
        return Catalog(list(words), self.names, self.incidence)

    def replace_words(self, names: list[str], incidence: "csr_array", is_composed: np.ndarray) -> "Features":
        """Return these features for other words. `names` extends `self.names`; new rows are zero."""
        matrix = self.matrix
        agreements = self.agreements
        if new_count := len(names) - len(self.names):
            matrix = np.pad(matrix, [(0, new_count), (0, 0)])
            agreements = np.pad(agreements, [(0, new_count), (0, 0), (0, 0)])
        indptr = incidence.indptr.astype(np.int64)
        return Features(names, matrix, agreements, indptr, incidence.indices.astype(np.int32), is_composed)

    def select_words(self, rows: np.ndarray) -> "Features":
        return self.replace_words(self.names, self.incidence[rows], self.is_composed[rows])

    def compose_vectors(self, rows: np.ndarray, out: np.ndarray, scale: float = 1) -> None:
        """Set `out[rows]` to `scale` times the vectors that those words have if their own rows are zero."""
        coefficients = (get_part_weights(self.incidence[rows], self.weights) * scale).astype(np.float32)
        for start in range(0, len(rows), WORDS_PER_BATCH):
            batch = slice(start, start + WORDS_PER_BATCH)
            out[rows[batch]] = check_finite(coefficients[batch] @ self.matrix)

    def get_saved_state(self) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
        return {f"features_{name}": getattr(self, name) for name in _ARRAY_DTYPES}, {"features": self.names}

    @classmethod
    def from_saved(cls, arrays: dict[str, np.ndarray], names: Any, shape: tuple[int, ...]) -> "Features":
        """Validate and return the features of a saved model whose vectors have `shape`."""
        saved = cls(names, *(arrays.get(f"features_{name}", np.zeros((), "i1")) for name in _ARRAY_DTYPES))
        is_valid = (
            isinstance(names, list)
            and set(map(type, names)) <= {str}
            and len(set(names)) == len(names)
            and [array.dtype for array in saved[1:]] == list(_ARRAY_DTYPES.values())
            and saved.matrix.shape == (len(names), shape[1])
            and saved.agreements.shape == (len(names), len(NEIGHBOR_DISTANCES), 2)
            and saved.indptr.shape == (shape[0] + 1,)
            and saved.indices.shape == (saved.indptr[-1],)
            and saved.is_composed.shape == shape[:1]
            and saved.indptr[0] == 0
            and (saved.indptr[1:] >= saved.indptr[:-1]).all()
            and ((saved.indices >= 0) & (saved.indices < len(names))).all()
            and (saved.agreements[..., 1] >= 0).all()
        )
        if not is_valid:
            raise ValueError("corrupt model file: the feature arrays do not match the metadata")
        return saved
