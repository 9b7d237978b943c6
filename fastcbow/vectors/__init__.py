"""Word vectors and queries on them. Importing this package does not import Numba.

`vectors` is the public class, on top of `lookup`. `terms` parses a query, and `ranking` answers it with the
help of `int8_prefilter`. `embedding` averages texts, `subwords` and `composed` build vectors from character
n-grams, and `evaluation` scores test sets.
"""

from fastcbow.vectors.vectors import Neighbors, Vectors

__all__ = ["Neighbors", "Vectors"]
