"""A real scheduler and worker processes, on loopback."""

import gc
import os
import signal
import sys
import time
from contextlib import contextmanager
from itertools import count
from unittest import mock

import dask
import numpy as np
import psutil
import pytest
from click.testing import CliRunner
from dask.distributed import Client

import fastcbow
from fastcbow import cli
from fastcbow.distributed import fit, merging, replica
from fastcbow.distributed.engine import ClusterEngine, count_rounds_by_epoch
from tests.samples import (
    PARAGRAPH,
    build_ordered_sentences,
    compute_mean_cosine,
    convert_to_words,
    generate_clicks,
    generate_topic_sessions,
    measure_neighbor_accuracy,
    measure_order_accuracy,
)

OPTIONS = {"dim": 16, "loss": "negative", "epochs": 3, "merge_every": 20_000, "sample": 0}


LOOPBACK = {
    "host": "127.0.0.1",
    "protocol": "tcp://",
    "scheduler_kwargs": {"dashboard": False, "dashboard_address": "127.0.0.1:0"},
    "set_as_default": False,
}


@pytest.fixture(scope="module")
def client():
    with Client(n_workers=2, threads_per_worker=1, **LOOPBACK) as client:
        yield client


@contextmanager
def start_in_process_cluster(workers, memory_limit=0, **thresholds):
    """Yield the client of an in-process cluster, which starts quickly and sees monkeypatches."""
    thresholds = {"spill": False, "pause": False} | thresholds
    with (
        dask.config.set(
            {f"distributed.worker.memory.{name}": fraction for name, fraction in thresholds.items()}
        ),
        Client(
            n_workers=workers, threads_per_worker=1, processes=False, memory_limit=memory_limit, **LOOPBACK
        ) as client,
    ):
        yield client


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.02)
    return condition()


def get_task_keys(client):
    return client.run_on_scheduler(lambda dask_scheduler: set(dask_scheduler.tasks))


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    path = tmp_path_factory.mktemp("text") / "text.txt"
    path.write_text("\n".join(map(" ".join, convert_to_words(generate_clicks(20_000, length=4)))))
    return path


def create_delta(rows, values):
    matrix = np.zeros((6, 2), np.float32)
    matrix[rows] = values
    return merging.compute_delta(matrix, np.zeros_like(matrix), np.arange(6), 0.01)


@pytest.mark.parametrize("threads", [1, 2, 5])
def test_equal_deltas_are_averaged_and_orthogonal_deltas_summed(monkeypatch, threads):
    monkeypatch.setattr("fastcbow._support.arrays._BLOCK", 6)
    first = create_delta([0, 1, 2], [[1, 1], [2, 0], [3, 4]])
    second = create_delta([0, 1, 5], [[1, 1], [0, 3], [5e3, -6e3]])
    merging.add_delta(total := np.zeros((6, 2), np.float32), merging.merge_deltas((first, second), threads))
    assert total == pytest.approx(np.array([[1, 1], [2, 3], [3, 4], [0, 0], [0, 0], [5e3, -6e3]]), rel=1e-4)


def test_a_delta_has_only_changed_rows_as_int16():
    rows, _, values = create_delta([1, 2, 4], [[0.01, -0.01], [0, -1], [np.nan, 0]])
    assert (rows.tolist(), values.dtype) == ([2, 4], np.int16)


def test_a_replica_falls_back_to_float32_on_int16_overflow(path, monkeypatch):
    with start_in_process_cluster(2) as client:
        expected = fit(client, path, precision="float32", **OPTIONS)
        monkeypatch.setattr("fastcbow.planning.defaults.get_fixed_point_range", lambda *_: 1)
        monkeypatch.setattr("fastcbow.planning.defaults.FIXED_POINT_FINAL_LR", 0)
        model = fit(client, path, **OPTIONS)
    assert abs(model.vectors).max() > 1 and np.allclose(model.vectors, expected.vectors, atol=0.01)


@pytest.mark.parametrize("loss", ["negative", "hierarchical", "softmax"])
def test_a_cluster_learns_what_one_machine_does(client, path, loss):
    model = fit(client, path, **OPTIONS | {"loss": loss})
    local_model = fastcbow.fit(path, dim=16, loss=loss, epochs=3, sample=0, threads=1)
    assert (model.words, model.counts.tolist(), model.config) == (
        local_model.words,
        local_model.counts.tolist(),
        local_model.config,
    )
    assert model.losses[-1] < 1.1 * local_model.losses[-1] and measure_neighbor_accuracy(model) == 1


def test_default_rounds_follow_the_learning_rate_and_merge_every_is_uniform():
    assert count_rounds_by_epoch(10**10, 5, 2, merge_every=0) == [1] * 5
    assert count_rounds_by_epoch(7 * 10**6, 6, 8, merge_every=0) == [58, 47, 37, 26, 16, 5]
    assert count_rounds_by_epoch(8000, 3, 2, merge_every=1000) == [4] * 3


def test_a_cluster_learns_positional_gains(client, tmp_path):
    (path := tmp_path / "text.txt").write_text("\n".join(map(" ".join, build_ordered_sentences())))
    model = fastcbow.distributed.fit(client, path, combine="positional", window=1, dim=32, sample=0)
    assert measure_order_accuracy(model) == 1


def test_a_cluster_measures_the_same_decay_on_a_noisy_log(client, tmp_path):
    path = tmp_path / "log.txt"
    path.write_text(
        "\n".join(map(" ".join, convert_to_words(generate_topic_sessions(150_000, 200, 10, on_topic=0.2))))
    )
    model = fit(client, path, dim=16, threads=1)
    assert model.config == fastcbow.fit(path, dim=16, threads=1).config
    assert compute_mean_cosine(model) < 0.85


def test_read_options_apply_to_files_of_any_size(client, tmp_path):
    for name, text in {"a.txt": "B, a! C b.\n", "empty.txt": "", "z.txt": "c É\n"}.items():
        (tmp_path / name).write_text(text, "latin-1")
    read_options = {"tokenizer": "words", "lowercase": True, "encoding": "latin-1"}
    assert fit(client, tmp_path, epochs=1, merge_every=99, **read_options).words == ["b", "c", "a", "é"]


def test_the_tokenizer_of_init_is_inherited_and_subwords_raise(client, tmp_path):
    (tmp_path / "a.txt").write_text("New York, Rome\n" * 5)
    corpus = fastcbow.Corpus(["New York!"] * 5 + ["a b"], tokenizer="words", lowercase=True).with_phrases()
    model = fit(client, tmp_path, epochs=1, merge_every=99, init=fastcbow.fit(corpus, epochs=1))
    assert model.words == ["new_york", "a", "b", "rome"] and model.tokenize("NEW York") == ["new_york"]
    with pytest.raises(ValueError, match="cluster cannot train subwords"):
        fit(client, tmp_path, subwords=True)
    with pytest.raises(ValueError, match="cluster cannot train features"):
        fit(client, tmp_path, features={"rome": ["city"]})


def test_a_warm_start_is_checked_against_its_initial_loss(client, tmp_path):
    old = fastcbow.fit(PARAGRAPH)
    (path := tmp_path / "text.txt").write_text((" ".join(sorted(PARAGRAPH)) + "\n") * 2)
    options = {"init": old, "epochs": 1, "merge_every": 999}
    assert fit(client, path, freeze=True, **options).losses[0] > 1.5 * np.log(2 * len(old)) + 1
    sessions = convert_to_words(generate_clicks(600))
    options["init"] = fastcbow.fit(sessions[:100], dim=16, loss="negative", epochs=1)
    path.write_text("\n".join(map(" ".join, sessions)))
    with pytest.raises(FloatingPointError, match="lr=3"):
        fit(client, path, lr=3, weight_decay=0, sample=0, **options)


def test_the_errors_option_reaches_the_workers(client, tmp_path):
    (tmp_path / "truncated.txt").write_bytes(b"a caf\xc3 a\n")
    assert fit(client, tmp_path, epochs=1, merge_every=99, errors="replace").words == ["a", "caf\ufffd"]


@pytest.mark.parametrize(("method_name", "call_number"), [("compute_stats", 1), ("compute_deltas", 13)])
def test_a_killed_worker_changes_nothing(client, path, monkeypatch, method_name, call_number):
    """One-thread workers are deterministic, so a skipped or repeated shard changes the result."""
    expected = fit(client, path, **OPTIONS)
    submit = client.submit
    call_numbers = count(1)
    pids = client.run(os.getpid)

    def kill_worker_and_submit(*args, **options):
        if (
            method_name in [getattr(arg, "__name__", "") for arg in args]
            and next(call_numbers) == call_number
        ):
            os.kill(pids.pop(options["workers"]), signal.SIGKILL)
        return submit(*args, **options)

    monkeypatch.setattr(client, "submit", kill_worker_and_submit)
    model = fit(client, path, **OPTIONS)
    assert len(pids) == 1 and model == expected and model.losses == expected.losses
    client.wait_for_workers(2)


@pytest.mark.parametrize("is_lost", [False, True])
def test_overlapped_rounds_train_each_example_once(path, monkeypatch, is_lost):
    def run_and_count_examples(self, *args):
        for result in run(self, *args):
            example_counts.append(result.example_count)
            yield result

    def merge_or_fail(*args):
        if is_lost and next(merges) == 3:
            raise replica.StaleReplicaError
        return merge(*args)

    run = ClusterEngine.run_epoch
    merge = merging.merge_deltas
    example_counts = []
    merges = count()
    options = OPTIONS | {"merge_every": 10_000}
    monkeypatch.setattr(ClusterEngine, "run_epoch", run_and_count_examples)
    with start_in_process_cluster(2) as client:
        without_overlap = fit(client, path, **options)
        expected = example_counts[:]
        monkeypatch.setattr("fastcbow.distributed.pool.get_address_host", str)
        monkeypatch.setattr(merging, "merge_deltas", merge_or_fail)
        model = fit(client, path, **options)
    assert example_counts == 2 * expected and model != without_overlap
    assert (
        model.losses == pytest.approx(without_overlap.losses, rel=0.05)
        and measure_neighbor_accuracy(model) == 1
    )


def test_ctrl_c_at_any_step_releases_only_the_tasks_of_the_run(path, monkeypatch):
    with start_in_process_cluster(2) as client:
        submit = client.submit
        other = client.submit(abs, -7)

        def submit_and_interrupt(*args, **options):
            future = submit(*args, **options)
            if next(remaining_submits) == 0:
                del future
                raise KeyboardInterrupt
            return future

        monkeypatch.setattr(client, "submit", submit_and_interrupt)
        for submits in range(2, 21):  # up to the end of the first round
            remaining_submits = count(submits, -1)
            with pytest.raises(KeyboardInterrupt) as traceback:  # noqa: F841  (kept, as a notebook keeps it)
                fit(client, path, **OPTIONS)
            assert submit(abs, other, pure=False).result(timeout=30) == 7
            assert wait_until(lambda: get_task_keys(client) == {other.key})


def test_a_worker_stops_training_when_the_client_releases_it(path, monkeypatch):
    def run_forever(*_):
        running.append(True)
        try:
            while not should_stop:
                time.sleep(0.01)
                yield 0, 0, 0
        finally:
            running.clear()

    def wait_until_interrupted(*args, **options):
        if running:
            raise KeyboardInterrupt
        return sync(*args, **options)

    running = []
    should_stop = False
    monkeypatch.setattr("fastcbow.engines.cpu.engine.CpuEngine.run_epoch", run_forever)
    with start_in_process_cluster(1) as client:
        sync = client.sync
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(client, "sync", wait_until_interrupted)
            fit(client, path, **OPTIONS)
        has_stopped = wait_until(lambda: not running)
        should_stop = True
    assert has_stopped


@pytest.mark.skipif(sys.platform != "linux", reason="reads Linux's memory maps")
def test_a_shard_above_the_memory_limit_is_not_kept_resident(tmp_path, monkeypatch):
    def record_mapping_size(_):
        maps = psutil.Process().memory_maps(grouped=False)
        (ids,) = [mapping for mapping in maps if mapping.path.startswith(str(tmp_path))]
        sizes.append((ids.rss, ids.size))

    (tmp_path / "text.txt").write_text("a b c d e f g h i\n" * 600_000)
    monkeypatch.setattr("fastcbow.corpus.encoding.SPILL_BYTES", 4096)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    options = OPTIONS | {"epochs": 1, "sample": 1e-6, "merge_every": 10**7}
    sizes = []
    with start_in_process_cluster(1, memory_limit=20_000_000) as client:
        fit(
            client,
            tmp_path / "text.txt",
            callback=record_mapping_size,
            checkpoint=tmp_path / "run.npz",
            **options,
        )
    ((resident, size),) = sizes
    assert resident < size / 3 and size > 20_000_000


def test_workers_that_spill_all_they_can_keep_their_weights(client, path):
    def spill_to_disk(dask_worker):
        while dask_worker.data.fast:
            dask_worker.data.evict()
        gc.collect()

    def spill_and_submit(*args, **options):
        if any(arg is replica.Replica.apply_deltas for arg in args):
            spills.append(client.run(spill_to_disk))
        return submit(*args, **options)

    options = OPTIONS | {"epochs": 1}
    submit = client.submit
    spills = []
    with mock.patch.object(client, "submit", spill_and_submit):
        model = fit(client, path, **options)
    assert spills and model == fit(client, path, **options)


def test_a_worker_that_stays_paused_is_an_error(path, monkeypatch):
    def exhaust_memory(_):
        (worker,) = client.cluster.workers.values()
        worker.memory_manager.memory_limit = 1
        assert wait_until(lambda: not client.cluster.scheduler.running)

    monkeypatch.setattr("fastcbow.distributed.pool._PAUSED_WORKER_TIMEOUT_SECONDS", 1)
    with (
        start_in_process_cluster(1, memory_limit="100TB", pause=0.99) as client,
        pytest.raises(MemoryError, match=r"paused the worker tcp.*memory limit"),
    ):
        fit(client, path, callback=exhaust_memory, **OPTIONS)


def test_the_hint_for_no_workers_works_on_an_adaptive_cluster(path):
    with start_in_process_cluster(0) as client:
        client.cluster.adapt(minimum=0, maximum=1, interval="20ms")
        with pytest.raises(RuntimeError, match=r"cluster\.adapt\(minimum=n, maximum=n\)"):
            fit(client, path, **OPTIONS)
        client.cluster.adapt(minimum=1, maximum=1)
        client.wait_for_workers(1, timeout=60)
        assert measure_neighbor_accuracy(fit(client, path, **OPTIONS)) == 1


def test_a_callback_stops_a_run_and_its_checkpoint_resumes_it(client, path, tmp_path):
    options = OPTIONS | {"checkpoint": tmp_path / "run.npz"}
    assert len(fit(client, path, callback=lambda model: True, **options).losses) == 1
    assert fit(client, path, **options) == fit(client, path, **OPTIONS)


@pytest.mark.parametrize(
    "other",
    ["a d\nc b\n" * 50, "a b\nc d\n" * 49 + "c d\na b\n", "a b\nc d\n" * 49 + "a b\nd c\n"],
    ids="123",
)
def test_a_checkpoint_of_another_corpus_with_the_same_counts_is_rejected(client, tmp_path, other):
    """Words of equal counts take their rows in order of appearance, so `a b c d` opens both corpora."""
    options = {"dim": 16, "epochs": 1, "merge_every": 999, "checkpoint": tmp_path / "run.npz"}
    (tmp_path / "first.txt").write_text("a b\nc d\n" * 51)
    (tmp_path / "second.txt").write_text("a b\nc d\n" + other)
    fit(client, tmp_path / "first.txt", **options)
    with pytest.raises(ValueError, match="another corpus"):
        fit(client, tmp_path / "second.txt", **options)


def test_a_checkpoint_resumes_on_another_number_of_workers(client, path, tmp_path):
    (tmp_path / "gaps.txt").write_text(path.read_text().replace("0\n", "0\n\n \n"))
    options = OPTIONS | {"checkpoint": tmp_path / "run.npz"}
    epochs = []
    first_epoch = fit(client, tmp_path / "gaps.txt", callback=lambda model: True, **options)
    with start_in_process_cluster(3) as larger_client:
        model = fit(larger_client, tmp_path / "gaps.txt", callback=epochs.append, **options)
    assert len(epochs) == 2 and model.losses[:1] == first_epoch.losses


def test_an_unreadable_file_is_named_in_the_error(client, path, tmp_path):
    with pytest.raises(FileNotFoundError, match=r"missing\.txt"):
        fit(client, [path, tmp_path / "missing.txt"])
    (tmp_path / "truncated.txt.gz").write_bytes(b"\x1f\x8b\x08")
    with pytest.raises(ValueError, match=r"truncated\.txt\.gz"):
        fit(client, [path, tmp_path / "truncated.txt.gz"])


def test_the_cli_trains_on_a_scheduler(client, path, tmp_path):
    flags = ["--scheduler", client.scheduler.address, "--dim", "16", "--epochs", "2"]
    result = CliRunner().invoke(cli.main, ["train", str(path), "-o", str(tmp_path / "m.npz"), *flags])
    assert result.exit_code == 0, result.output
    assert measure_neighbor_accuracy(fastcbow.load(tmp_path / "m.npz")) == 1
