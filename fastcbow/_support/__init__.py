"""Utilities independent of word vectors: JIT compilation, SIMD, system resources and optional imports."""
