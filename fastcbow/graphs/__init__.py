"""Edges (`edge_lists` for tables) become a CSR graph (`adjacency`), on which `walks` generates sentences."""
