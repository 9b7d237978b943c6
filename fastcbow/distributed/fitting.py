"""`distributed.fit`: shards the corpus, merges the shards' statistics, and trains on the cluster."""

from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any, Unpack

import numpy as np
from dask.distributed import Client

from fastcbow.config import validate_integer
from fastcbow.corpus import Corpus, EmptyCorpusError, split_files
from fastcbow.distributed.engine import ClusterEngine
from fastcbow.distributed.pool import ReplicaPool
from fastcbow.distributed.replica import Replica
from fastcbow.language.rules import TokenizerConfig
from fastcbow.model import Model
from fastcbow.planning.cooccurrence import SketchPlan
from fastcbow.planning.corpus_stats import CorpusStats
from fastcbow.planning.initialization import WarmStart
from fastcbow.planning.plan import make_plan
from fastcbow.training.initial_loss import measure_initial_loss
from fastcbow.training.loop import train_model
from fastcbow.training.options import FitOptions, parse_options, suggest_option_names
from fastcbow.training.run import Run


@suggest_option_names
def fit(
    client: Client,
    paths: Any,
    *,
    tokenizer: Any = None,
    lowercase: bool = False,
    encoding: str = "utf-8",
    errors: str = "strict",
    merge_every: int | None = None,
    **options: Unpack[FitOptions],
) -> Model:
    """Run `fastcbow.fit` on a Dask cluster, with data parallelism and periodic merging of the replicas.

    Args:
        client: A `dask.distributed.Client`. Each of its current workers trains on one shard of the corpus.
        paths: Text files or directories, as paths on the workers.
        tokenizer: As for `Corpus`. Default: split at whitespace.
        lowercase: As for `Corpus`. Default: False.
        encoding: As for `Corpus`. Default: "utf-8".
        errors: As for `Corpus`. Default: "strict".
        merge_every: The number of tokens that each worker trains on between merges. A lower value keeps
            the replicas closer and costs more network traffic. Default: automatic.
        **options: The keyword options of `fastcbow.fit`. `threads` is per worker.

    Returns:
        The trained model.

    Raises:
        TypeError: If an option name is unknown.
        ValueError: If an option value is invalid or unsupported (`subwords`, `features`, `device="cuda"`), or
            the corpus is empty.
        RuntimeError: If the cluster has no workers, loses workers repeatedly, or loses every replica.
        MemoryError: If a worker stays paused at its memory limit.
        FloatingPointError: If training diverges.

    Examples:
        >>> from dask.distributed import Client
        >>> with Client(n_workers=2) as client:  # doctest: +SKIP
        ...     model = fastcbow.distributed.fit(client, "corpus/", dim=100)
    """
    config, init, hooks = parse_options(options)
    if config.device == "cuda":
        raise ValueError("a cluster trains on CPUs only: omit device='cuda'")
    if config.subwords:
        raise ValueError("a cluster cannot train subwords: pass subwords=False, or use fastcbow.fit")
    if options.get("features") is not None or getattr(init, "features", None):
        raise ValueError("a cluster cannot train features, or a model that has them: use fastcbow.fit")
    merge_every = validate_integer("merge_every", merge_every, 0, 1)
    if not (threads_by_worker := client.nthreads()):
        raise RuntimeError(
            "the cluster has no workers. Call cluster.scale(n), or on an adaptive cluster "
            "cluster.adapt(minimum=n, maximum=n), and then client.wait_for_workers(n)"
        )
    config = replace(config, threads=config.threads or min(threads_by_worker.values()))

    warm_start = WarmStart(init)
    tokenizer_config = TokenizerConfig(tokenizer, lowercase).merge_with(warm_start.tokenizer_config)
    read_corpus = partial(
        Corpus.read_with_tokenizer_config,
        warm_start.tokenizer_config,
        tokenizer=tokenizer,
        lowercase=lowercase,
        encoding=encoding,
        errors=errors,
        threads=config.threads,
    )
    splits = client.submit(split_files, paths, len(threads_by_worker), encoding=encoding, pure=False).result()
    with closing(ReplicaPool(client, splits, read_corpus)) as pool, client.as_current():
        shard_stats = pool.retry_on_worker_loss(lambda: pool.call_all(Replica.compute_stats))
        if not any(shard_stats):
            raise EmptyCorpusError("the corpus is empty: it has no tokens")
        pool.shards = [shard for shard, stats in zip(pool.shards, shard_stats, strict=True) if stats]
        shard_stats = list(filter(None, shard_stats))
        stats, shard_ranks = _merge_stats(shard_stats)
        stats = stats._replace(sketcher=partial(_sketch_shards, pool, shard_ranks))
        plan, vocabulary = make_plan(config, stats, warm_start, lambda _: "cpu")
        shard_rows = list(map(vocabulary.get_rows_of_ids, shard_ranks))
        engine = ClusterEngine(pool, plan, shard_stats, shard_rows, merge_every)
        digest = 0 if hooks.checkpoint is None else pool.retry_on_worker_loss(engine.hash_corpus)
        run = Run(plan, vocabulary, engine, warm_start, tokenizer_config)

        def measure_on_first_shard() -> float:
            (ids,) = pool.retry_on_worker_loss(
                lambda: pool.gather_results([pool.submit_method(pool.shards[0], Replica.sample_ids)])
            )
            return measure_initial_loss(plan, vocabulary, warm_start, ids, shard_rows[0])

        return train_model(run, hooks, np.array([digest], np.uint64), measure_on_first_shard)


def _sketch_shards(pool: ReplicaPool, shard_ranks: list[np.ndarray], plan: SketchPlan) -> np.ndarray:
    """Sum the shards' sketches. `shard_ranks` maps each shard's token ids to ranks in the whole corpus."""

    def gather_sketches() -> list[np.ndarray]:
        futures = [
            pool.submit_method(shard, Replica.sketch_shard, pool.scatter_value(plan.reindex(ranks)))
            for shard, ranks in zip(pool.shards, shard_ranks, strict=True)
        ]
        return pool.gather_results(futures)

    return np.sum(pool.retry_on_worker_loss(gather_sketches), axis=0)


def _merge_stats(shard_stats: list[CorpusStats]) -> tuple[CorpusStats, list[np.ndarray]]:
    """Return the statistics of the whole corpus and, for each shard, the global rank of each of its words."""
    index: dict[Any, int] = {}
    shard_ids = [
        np.array([index.setdefault(word, len(index)) for word in stats.words]) for stats in shard_stats
    ]
    words = list(index)
    counts = np.zeros(len(words), np.int64)
    for stats, ids in zip(shard_stats, shard_ids, strict=True):
        counts[ids] += stats.counts
    order = np.argsort(-counts, kind="stable")
    merged = CorpusStats(
        words=[words[i] for i in order.tolist()],
        counts=counts[order],
        sentence_count=sum(stats.sentence_count for stats in shard_stats),
        max_sentence_length=max(stats.max_sentence_length for stats in shard_stats),
        repeated_bigram_count=sum(stats.repeated_bigram_count for stats in shard_stats),
        reversed_bigram_count=sum(stats.reversed_bigram_count for stats in shard_stats),
    )
    ranks = np.argsort(order)
    return merged, [ranks[ids] for ids in shard_ids]
