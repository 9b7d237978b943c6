"""Deferred imports of modules with kernels, since Numba is slow to import and a lookup does not need it."""

from functools import cache
from importlib import import_module

import_lazily = cache(import_module)  # several times faster than an import statement in a function
