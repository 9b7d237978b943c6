"""The client-side `Engine`: an epoch is a sequence of rounds, each of local training and then a merge."""

from collections.abc import Callable, Generator
from functools import partial
from itertools import accumulate, count, pairwise
from typing import Any

import numpy as np

from fastcbow.distributed.pool import ReplicaPool
from fastcbow.distributed.replica import Replica, merge_partition
from fastcbow.engines.schedule import JobResult
from fastcbow.network.weights import Weights
from fastcbow.planning.corpus_stats import CorpusStats
from fastcbow.planning.plan import Plan

_OVERLAP_FRACTION = 1 / 2  # of a round, trained while the previous round's deltas are in transit


class ClusterEngine:
    """`shard_rows` maps each shard's token ids to rows. `merge_every` is in tokens, or 0 for automatic."""

    def __init__(
        self,
        pool: ReplicaPool,
        plan: Plan,
        shard_stats: list[CorpusStats],
        shard_rows: list[np.ndarray],
        merge_every: int,
    ) -> None:
        self.weights = Weights(plan.config, len(plan.counts))
        self.moments: dict[str, np.ndarray] = {}
        self._pool = pool
        self._plan = plan
        self._matrices = list(self.weights.matrices.values())
        self._shard_rows = shard_rows
        self._token_fractions = [stats.token_count / plan.token_count for stats in shard_stats]
        self._id_counts = [stats.token_count + stats.sentence_count for stats in shard_stats]
        self._round_counts = count_rounds_by_epoch(
            plan.token_count, plan.config.epochs, len(shard_stats), merge_every
        )
        self._version = 0  # the number of rounds merged on the workers
        self._client_version = 0  # the version of `weights`
        self._attempts = count()
        self._is_cold_start = not plan.old_vocab_size  # replicas then initialize their own weights

    def hash_corpus(self) -> int:
        """Return a hash of the whole corpus that is independent of the sharding."""
        pool = self._pool
        offsets = accumulate(self._id_counts, initial=0)
        futures = [
            pool.submit_method(shard, Replica.hash_shard, pool.scatter_value(rows), offset)
            for shard, rows, offset in zip(pool.shards, self._shard_rows, offsets, strict=False)
        ]
        return sum(pool.gather_results(futures)) % 2**64

    def run_epoch(self, epoch: int, start: float = 0, stop: float = 1) -> Generator[JobResult, None, None]:
        self._is_cold_start &= epoch == 0 or self._version > 0  # otherwise a checkpoint was restored
        round_count = max(round(self._round_counts[epoch] * (stop - start)), 1)
        for first, last in pairwise(np.linspace(start, stop, round_count + 1).tolist()):
            results: list[JobResult] = []
            has_overlap = last < stop and self._pool.is_multi_host()
            overlap_stop = last + _OVERLAP_FRACTION * (last - first) if has_overlap else None
            self._run_with_retry(
                partial(self._run_round, self._version, epoch, first, last, overlap_stop, results)
            )
            for result, token_fraction in zip(results, self._token_fractions, strict=True):
                yield result._replace(epoch_fraction=result.epoch_fraction * token_fraction)

    def synchronize(self) -> None:
        if self._client_version != self._version:
            self._run_with_retry(self._download_weights)

    def _run_round(
        self,
        version: int,
        epoch: int,
        start: float,
        stop: float,
        overlap_stop: float | None,
        results: list[JobResult],
    ) -> None:
        """Train from `start` to `stop`, fill `results`, and all-reduce the deltas.

        Each worker merges one partition of the rows. Meanwhile the replicas train on to `overlap_stop`.
        """
        if self._version > version:  # an earlier attempt completed the merge
            return
        pool = self._pool
        shards = pool.shards
        attempt = next(self._attempts)
        results[:] = pool.call_all(Replica.train_round, version, attempt, epoch, start, stop)
        deltas = [
            [
                pool.submit_method(shard, Replica.compute_deltas, version, i, len(shards))
                for i in range(len(shards))
            ]
            for shard in shards
        ]
        merged = [
            pool.submit_task(owner, merge_partition, self._plan.config.threads, *partition_deltas)
            for owner, *partition_deltas in zip(shards, *deltas, strict=True)
        ]
        applied = []
        for shard, local_deltas in zip(shards, deltas, strict=True):
            overlap = overlap_stop and pool.submit_method(
                shard, Replica.train_overlap, version, attempt, epoch, stop, overlap_stop, *local_deltas
            )
            applied.append(pool.submit_method(shard, Replica.apply_deltas, version, attempt, merged, overlap))
        del deltas, local_deltas  # so that the workers can free them
        pool.gather_results(applied)
        self._version += 1

    def _download_weights(self) -> None:
        pool = self._pool
        (latest,) = pool.gather_results(
            [pool.submit_method(pool.shards[0], Replica.get_weights, self._version)]
        )
        for matrix, values in zip(self._matrices, latest, strict=True):
            matrix[:] = values
        self._client_version = self._version

    def _run_with_retry(self, step: Callable[[], None]) -> None:
        def run_step() -> None:
            self._load_stale_replicas()
            step()

        self._pool.retry_on_worker_loss(run_step)

    def _load_stale_replicas(self) -> None:
        """Load the latest weights into new or stale replicas, from a current replica or from the client."""
        pool = self._pool
        versions = pool.call_all(Replica.get_version)
        self._version = max(self._version, *versions)
        if min(versions) == self._version:
            return
        weights: Any
        if self._version in versions:
            current_shard = pool.shards[versions.index(self._version)]
            weights = pool.submit_method(current_shard, Replica.get_weights, self._version)
        elif self._client_version == self._version:
            weights = (
                None if self._is_cold_start and not self._version else pool.scatter_value(self._matrices)
            )
        else:
            raise RuntimeError("the cluster lost every replica of the weights: check the workers' memory")
        plan = pool.scatter_value(self._plan)
        futures = [
            pool.submit_method(
                shard, Replica.load_weights, plan, i, self._shard_rows[i], weights, self._version
            )
            for i, shard in enumerate(pool.shards)
            if versions[i] < self._version
        ]
        pool.gather_results(futures)


def count_rounds_by_epoch(
    token_count: int, epoch_count: int, worker_count: int, merge_every: int
) -> list[int]:
    """Return the number of rounds in each epoch.

    Replicas drift apart in proportion to the learning rate, so by default the rounds follow its linear decay.
    More workers need more rounds. So does a smaller corpus, whose rows are further from convergence: on 7
    million tokens, eight workers lose 2 points or more with 36 rounds, and 1 to 2 with 87.
    """
    if merge_every:
        return [max(round(token_count / worker_count / merge_every), 1)] * epoch_count
    total = 4 * max(worker_count - 1, 1) ** 0.8 * np.clip((1.5e8 / token_count) ** 0.75, 1, 10)
    relative_rates = np.arange(epoch_count, 0, -1) - 0.5
    return [max(round(rounds), 1) for rounds in total * relative_rates / relative_rates.sum()]
