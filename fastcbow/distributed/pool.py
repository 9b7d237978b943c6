"""Client-side management of the replicas: placement, task submission, and recovery from worker loss."""

from collections import Counter
from collections.abc import Callable
from concurrent.futures import CancelledError
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeVar
from uuid import uuid4
from weakref import WeakSet

from dask.distributed import Client, Future, wait
from distributed.comm import get_address_host

from fastcbow.corpus import Corpus, FileRange
from fastcbow.distributed.replica import ReplicaActor, StaleReplicaError, call_replica_method

Result = TypeVar("Result")

_MAX_ATTEMPTS = 10  # of one step that fails because a worker is lost
_PAUSED_WORKER_TIMEOUT_SECONDS = 60  # for a paused, idle worker to free memory


@dataclass
class Shard:
    """One shard of the corpus, and the replica that currently holds it."""

    file_ranges: list[FileRange]
    actor_name: str = ""
    actor: Any = None  # the future of its `ReplicaActor`
    worker_address: str | None = None


class ReplicaPool:
    def __init__(
        self, client: Client, splits: list[list[FileRange]], read_corpus: Callable[..., Corpus]
    ) -> None:
        self.shards = [Shard(file_ranges) for file_ranges in splits]
        self._client = client
        self._read_corpus = read_corpus
        self._futures: WeakSet[Future] = WeakSet()

    def close(self) -> None:
        """Release every future, even those that a traceback still references.

        Futures are never cancelled: the scheduler can fail while it cancels interdependent tasks, and it then
        disconnects the client, with all of its other work.
        """
        for future in list(self._futures):
            future.release()

    def retry_on_worker_loss(self, step: Callable[[], Result]) -> Result:
        """Repeat `step` until no worker is lost during it. Lost replicas are recreated without weights."""
        for _ in range(_MAX_ATTEMPTS):
            with suppress(StaleReplicaError, CancelledError):
                self._create_missing_replicas()
                return step()
        raise RuntimeError(f"the cluster lost a worker {_MAX_ATTEMPTS} times in one round: check its memory")

    def is_multi_host(self) -> bool:
        """Whether the replicas are on several hosts. On one, transfers use the CPU and cannot overlap."""
        return (
            len({get_address_host(shard.worker_address) for shard in self.shards if shard.worker_address}) > 1
        )

    def call_all(self, method: Callable[..., Any], *args: Any) -> list[Any]:
        return self.gather_results([self.submit_method(shard, method, *args) for shard in self.shards])

    def submit_method(self, shard: Shard, method: Callable[..., Any], *args: Any) -> Future:
        """Submit a call of a method of the shard's replica."""
        return self.submit_task(
            shard, call_replica_method, shard.actor_name, method, *args, key=f"{method.__name__}-{uuid4()}"
        )

    def submit_task(
        self, shard: Shard, function: Callable[..., Any], *args: Any, key: str | None = None
    ) -> Future:
        """Submit a task that is pinned to the shard's worker."""
        return self._track_future(
            self._client.submit(function, *args, key=key, workers=shard.worker_address, pure=False)
        )

    def scatter_value(self, value: Any) -> Future:
        return self._track_future(*self._client.scatter([value], hash=False))

    def gather_results(self, futures: list[Future]) -> list[Any]:
        """Wait for the results. Raise if a worker is lost or stays paused, as its tasks would never run."""
        addresses = [shard.worker_address for shard in self.shards]
        paused_seconds = 0
        while True:
            with suppress(TimeoutError):
                wait(futures, timeout=1)
                return self._client.gather(futures)
            stalled = self._client.run_on_scheduler(_get_stalled_workers)
            if not all(address in stalled for address in addresses):
                raise StaleReplicaError
            address = next(filter(stalled.get, addresses), None)
            paused_seconds = paused_seconds + 1 if address else 0
            if paused_seconds >= _PAUSED_WORKER_TIMEOUT_SECONDS:
                raise MemoryError(
                    f"Dask has paused the worker {address} at its memory limit. It needs about four "
                    "copies of the weights: raise its memory limit or min_count, set max_vocab or lower dim"
                )

    def _create_missing_replicas(self) -> None:
        if not (unassigned := self._locate_replicas()):
            return
        replica_counts = Counter(shard.worker_address for shard in self.shards)
        workers = self._client.nthreads()
        for shard in unassigned:
            least_loaded = min(workers, key=replica_counts.__getitem__, default=None)
            replica_counts[least_loaded] += 1
            shard.actor_name = uuid4().hex
            placement = {"workers": least_loaded, "allow_other_workers": bool(least_loaded)}
            shard.actor = self._track_future(
                self._client.submit(
                    ReplicaActor,
                    shard.actor_name,
                    shard.file_ranges,
                    self._read_corpus,
                    actor=True,
                    **placement,
                )
            )
        for shard in unassigned:
            if error := shard.actor.exception():
                raise error
        if self._locate_replicas():
            raise StaleReplicaError

    def _locate_replicas(self) -> list[Shard]:
        """Refresh each shard's `worker_address`, and return the shards that have no replica."""
        actors = [shard.actor for shard in self.shards if shard.actor]
        addresses_by_key = self._client.who_has(actors) if actors else {}
        for shard in self.shards:
            shard.worker_address = shard.actor and min(addresses_by_key[shard.actor.key], default=None)
        return [shard for shard in self.shards if not shard.worker_address]

    def _track_future(self, future: Future) -> Future:
        self._futures.add(future)
        return future


def _get_stalled_workers(dask_scheduler: Any) -> dict[str, bool]:
    """Return, for each worker, whether it is paused with no running task that could free memory."""
    workers = dask_scheduler.workers.items()
    return {address: state.status.name == "paused" and not state.executing for address, state in workers}
