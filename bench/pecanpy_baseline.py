"""The PecanPy baseline, run by a Python that has it: it needs an older NumPy than fastcbow.

It compiles anew in every call, so the time of a call with next to no steps is taken off.
Arguments: an edge list with tabs, and the file for the vectors. It prints its seconds as JSON.
"""

import json
import os
import sys
import time

from gensim.models import Word2Vec
from pecanpy.pecanpy import SparseOTF


def time_call(work):
    start = time.perf_counter()
    return work(), time.perf_counter() - start


graph = SparseOTF(p=0.5, q=2, workers=os.cpu_count())
_, reading = time_call(lambda: graph.read_edg(sys.argv[1], weighted=False, directed=False))
graph.simulate_walks(1, 1)
_, compiling = time_call(lambda: graph.simulate_walks(1, 1))
walks, walking = time_call(lambda: graph.simulate_walks(10, 39))  # steps, so 40 nodes
options = {"vector_size": 128, "window": 10, "sg": 1, "min_count": 0, "epochs": 1}  # as its `embed` has them
model, training = time_call(lambda: Word2Vec(walks, workers=os.cpu_count(), **options))
model.wv.save_word2vec_format(sys.argv[2], binary=True)
print(json.dumps({"walks": walking - compiling, "whole": reading + walking - compiling + training}))
