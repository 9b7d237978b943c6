"""One-thread Dask workers on this machine, beside one thread alone."""

import pytest
from dask.distributed import Client

import fastcbow
from bench import report

CASES = [("english", 2, None), ("half", 8, None), ("tenfold", 2, 1.6)]


def get_bytes_sent(dask_worker):
    return dask_worker.transfer_outgoing_bytes_total


@pytest.mark.slow
@pytest.mark.parametrize(("corpus", "workers", "target"), CASES)
def test_cluster(corpus, workers, target, corpora, time_alternately, record_row, request):
    path = corpora.get_path(corpus)
    models = {}
    options = {"threads": 1, "min_count": 50 if corpus == "tenfold" else 5}
    fastcbow.fit(small := corpora.get_path("chinese"), epochs=1)  # loads the kernels, as the workers do next
    with Client(
        n_workers=workers, threads_per_worker=1, memory_limit=0, dashboard_address="localhost:0"
    ) as client:
        fastcbow.distributed.fit(client, small, epochs=1, merge_every=10**6)
        before = sum(client.run(get_bytes_sent).values())
        seconds = time_alternately(
            lambda: models.update(cluster=fastcbow.distributed.fit(client, path, **options)),
            lambda: models.update(alone=fastcbow.fit(path, **options)),
        )
        sent = sum(client.run(get_bytes_sent).values()) - before
        sent /= request.config.option.rounds
    assert models["cluster"].words == models["alone"].words
    scores = [
        report.format_scores(corpora.score_quality(corpus, models[trainer]))
        for trainer in ("cluster", "alone")
    ]
    columns = {"Quality": scores[0], "Baseline's": scores[1], "GB moved": f"{sent / 1e9:.1f}"}
    record_row(
        "cluster", report.format_comparison(f"{corpus}, {workers} workers", *seconds, target) | columns
    )
