"""The worker side: one shard of the corpus, and the replica of the weights that trains on it."""

import mmap
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial, reduce
from typing import Any, NamedTuple, TypeVar
from weakref import WeakValueDictionary

import numpy as np
from dask.distributed import get_worker

from fastcbow import engines
from fastcbow._support.arrays import split_row_blocks
from fastcbow._support.resources import map_in_threads
from fastcbow.corpus import Corpus, EmptyCorpusError, FileRange
from fastcbow.distributed import merging
from fastcbow.engines.schedule import JobResult
from fastcbow.planning.cooccurrence import SketchPlan, sketch_chunks
from fastcbow.planning.corpus_stats import CorpusStats
from fastcbow.planning.plan import Plan

LayerDeltas = list[merging.QuantizedDelta]  # one for each layer, within one partition of its rows
Step = TypeVar("Step")

_MAX_MAPPED_FRACTION = 0.05  # of a worker's memory limit, for resident pages of memory-mapped token ids
_SAMPLE_SPAN_COUNT = 256
_SAMPLE_SPAN_LENGTH = 1024
_ACTORS: WeakValueDictionary[str, "ReplicaActor"] = WeakValueDictionary()


class StaleReplicaError(Exception):
    """A replica no longer exists, or has missed a round, because a worker was lost."""


class _Overlap(NamedTuple):
    """The first part of a round, trained before the previous round was merged."""

    version: int
    stop: float
    result: JobResult


class ReplicaActor:
    """The Dask actor that keeps a replica alive while the client references it.

    Dask may copy an ordinary task result or spill it to disk, but never an actor.
    """

    def __init__(self, name: str, file_ranges: list[FileRange], read_corpus: Callable[..., Corpus]) -> None:
        self.replica = Replica(partial(read_corpus, file_ranges), partial(_get_replica, name))
        _ACTORS[name] = self


def call_replica_method(name: str, method: Callable[..., Any], *args: Any) -> Any:
    """Run a replica's method as an ordinary task, whose result Dask can transfer between workers."""
    return method(_get_replica(name), *args)


def _get_replica(name: str) -> "Replica":
    try:
        return _ACTORS[name].replica
    except KeyError:
        raise StaleReplicaError from None


class Replica:
    """A lost shard can be read again, but lost weights cannot, so a version counts their merged rounds.

    `check_referenced` raises `StaleReplicaError` once the client has released this replica.
    """

    def __init__(self, read_corpus: Callable[[], Corpus], check_referenced: Callable[[], Any]) -> None:
        self._read_corpus = read_corpus
        self._check_referenced = check_referenced
        self._corpus: Corpus | None = None
        self._overlap: _Overlap | None = None
        self._version = -1
        self._attempt = -1
        self._lock = threading.Lock()

    def get_version(self) -> int:
        return self._version

    def compute_stats(self) -> CorpusStats | None:
        """Return None for an empty shard. Words are in order of first occurrence, which breaks count ties."""
        try:
            corpus = self._get_corpus()
        except EmptyCorpusError:
            return None
        ranks = corpus.encoded.ranks
        words = list(map(corpus.words.__getitem__, ranks.tolist()))
        return CorpusStats.from_corpus(corpus)._replace(
            words=words, counts=corpus.counts[ranks], sketcher=None
        )

    def sketch_shard(self, plan: SketchPlan) -> np.ndarray:
        """`plan.word_table` is indexed by this shard's token ids."""
        ids = self._get_ids(len(plan.word_table))
        return reduce(np.add, self._supervise_steps(sketch_chunks(ids, plan)))

    def sample_ids(self) -> np.ndarray:
        """Return up to about 2**18 token ids, as evenly spaced spans. A small shard is returned whole."""
        ids = self._get_corpus().encoded.ids
        starts = range(0, len(ids), max(len(ids) // _SAMPLE_SPAN_COUNT, _SAMPLE_SPAN_LENGTH))
        spans = [ids[start : start + _SAMPLE_SPAN_LENGTH] for start in starts]
        return np.concatenate([*spans, ids[-1:]])  # the last id ends a sentence

    def hash_shard(self, rows: np.ndarray, offset: int) -> int:
        """Return the sum of a hash of each token's row and global position. The shard starts at `offset`."""
        ids = self._get_ids(len(rows))
        codes = np.append(rows + 2, 0).astype(np.uint64)  # SENTENCE_END indexes the last element
        total = 0
        for block in self._supervise_steps(split_row_blocks(ids)):
            hashes = np.arange(len(ids[block]), dtype=np.uint64) + (offset + block.start)
            for addend in codes[ids[block]], 0, 0:
                hashes = (hashes ^ hashes >> 32) * 0x9E3779B97F4A7C15 + addend
            total += int(hashes.sum())
        return total

    def load_weights(
        self, plan: Plan, shard_index: int, rows: np.ndarray, matrices: list | None, version: int
    ) -> None:
        """Create the engine with `matrices`, or initial weights if None. `rows` maps token ids to rows."""
        local_plan = replace(plan, config=replace(plan.config, seed=plan.config.seed + shard_index))
        ids = self._get_ids(len(rows))
        with self._lock:
            self._engine = engines.create_engine(local_plan, ids, rows)
            self._tolerance = plan.fixed_point_range / 2**16
            self._threads = plan.config.threads
            self._matrices = list(self._engine.weights.matrices.values())
            if matrices is None:
                plan.initialize_weights(self._engine.weights)
            self._bases = [matrix.copy() for matrix in matrices or self._matrices]  # as of the last merge
            self._overlap = None
            self._version = version

    def get_weights(self, version: int) -> list[np.ndarray]:
        self._check_version(version)
        return self._bases

    def train_round(self, version: int, attempt: int, epoch: int, start: float, stop: float) -> JobResult:
        """Train from the last merged weights, so that a retried round is idempotent."""
        with self._lock:
            self._check_version(version)
            self._attempt = attempt
            overlap, self._overlap = self._overlap, None
            if overlap and overlap.version == version:
                with suppress(engines.FixedPointOverflowError):
                    return _sum_results([overlap.result, self._train_range(epoch, overlap.stop, stop)])
            blocks = [
                (matrix[rows], base[rows])
                for matrix, base in zip(self._matrices, self._bases, strict=True)
                for rows in split_row_blocks(base)
            ]
            while True:  # after an int16 overflow, the engine uses float32
                self._starmap_in_threads(np.copyto, blocks)
                with suppress(engines.FixedPointOverflowError):
                    return self._train_range(epoch, start, stop)

    def train_overlap(
        self, version: int, attempt: int, epoch: int, start: float, stop: float, *local_deltas: LayerDeltas
    ) -> None:
        """Start the next round during the merge, and subtract `local_deltas`, which the merge replaces."""
        with self._lock, suppress(engines.FixedPointOverflowError):
            if (version, attempt) == (self._version, self._attempt):
                self._overlap = _Overlap(version + 1, stop, self._train_range(epoch, start, stop))
                negated = [[delta.negate() for delta in deltas] for deltas in local_deltas]
                self._add_deltas(self._matrices, negated)

    def compute_deltas(self, version: int, partition: int, partition_count: int) -> LayerDeltas:
        self._check_version(version)
        return [
            merging.compute_delta(
                matrix, base, np.arange(partition, len(base), partition_count), self._tolerance
            )
            for matrix, base in zip(self._matrices, self._bases, strict=True)
        ]

    def apply_deltas(self, version: int, attempt: int, merged: list[LayerDeltas], *_: Any) -> None:
        """End the round with every partition's merged deltas. Other arguments are only task dependencies."""
        with self._lock:
            self._check_version(version)
            if attempt != self._attempt:
                raise StaleReplicaError
            self._add_deltas(self._bases, merged)
            if self._overlap:
                self._add_deltas(self._matrices, merged)
            self._version = version + 1

    def _train_range(self, epoch: int, start: float, stop: float) -> JobResult:
        try:
            with closing(self._engine.run_epoch(epoch, start, stop)) as results:
                return _sum_results(self._supervise_steps(results))
        finally:
            self._engine.synchronize()

    def _add_deltas(self, matrices: list[np.ndarray], partitions: list[LayerDeltas]) -> None:
        pairs = [pair for deltas in partitions for pair in zip(matrices, deltas, strict=True)]
        self._starmap_in_threads(merging.add_delta, pairs)

    def _starmap_in_threads(self, function: Callable[..., Any], calls: list[tuple[Any, ...]]) -> None:
        list(map_in_threads(lambda arguments: function(*arguments), calls, self._threads))

    def _check_version(self, version: int) -> None:
        if version != self._version:
            raise StaleReplicaError

    def _get_corpus(self) -> Corpus:
        if self._corpus is None:
            with self._lock:
                self._corpus = self._corpus or self._read_corpus()
        return self._corpus

    def _get_ids(self, expected_word_count: int) -> np.ndarray:
        corpus = self._get_corpus()
        if len(corpus.words) != expected_word_count:
            raise RuntimeError("a lost worker's shard was read again, but its files changed during training")
        return corpus.encoded.ids

    def _supervise_steps(self, steps: Iterable[Step]) -> Iterator[Step]:
        """Yield `steps`. Between them, raise if the client has released the replica, and evict mapped pages.

        The kernel can reclaim mapped pages, but Dask counts them as used, and would pause or kill the worker.
        """
        worker = get_worker()
        memory_limit = worker.memory_manager.memory_limit
        get_used_bytes = worker.monitor.get_process_memory
        eviction_threshold = 0.0
        mapping: Any = getattr(self._get_corpus().encoded.ids.base, "obj", None)
        for step in steps:
            self._check_referenced()
            if memory_limit and hasattr(mapping, "madvise") and get_used_bytes() > eviction_threshold:
                mapping.madvise(mmap.MADV_DONTNEED)
                eviction_threshold = get_used_bytes() + _MAX_MAPPED_FRACTION * memory_limit
            yield step


def merge_partition(threads: int, *replica_deltas: LayerDeltas) -> LayerDeltas:
    """Merge every replica's deltas for one partition of the rows."""
    return [merging.merge_deltas(layer, threads) for layer in zip(*replica_deltas, strict=True)]


def _sum_results(results: Iterable[JobResult]) -> JobResult:
    return JobResult(*map(sum, zip(JobResult(0, 0, 0), *results, strict=True)))
