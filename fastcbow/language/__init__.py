"""Tokenization and character n-grams. Queries use them as well as corpora, so this imports no Numba."""
