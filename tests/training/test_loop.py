"""Callbacks, the progress bar, checkpoints and Ctrl-C."""

import os
import shutil
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import pytest

import fastcbow
from fastcbow import fit
from fastcbow.formats import npz
from tests.samples import PARAGRAPH, create_unreadable_source, generate_clicks


def stop_after(epochs):
    return lambda model: len(model.losses) == epochs


def test_a_callback_receives_independent_snapshots():
    snapshots = []
    model = fit(PARAGRAPH, epochs=3, callback=lambda snapshot: snapshots.append(snapshot) or 1)
    assert [len(snapshot.losses) for snapshot in snapshots] == [1, 2, 3]
    assert snapshots[0] != snapshots[2] == model == fit(PARAGRAPH, epochs=3)
    assert fit(PARAGRAPH, epochs=3, callback=stop_after(2)) == snapshots[1]


def test_the_progress_bar_writes_to_stderr_only_when_enabled(capsys):
    fit(PARAGRAPH, epochs=3)
    assert capsys.readouterr() == ("", "")
    fit(PARAGRAPH, epochs=3, progress=True)
    out, err = capsys.readouterr()
    assert not out and all(text in err for text in ("100%", "words/s", "epoch 3/3", "loss"))


@pytest.mark.parametrize(
    "options", [{}, {"loss": "hierarchical"}, {"hidden": 9, "optimizer": "adam"}], ids=str
)
def test_a_resumed_run_is_bitwise_identical(options, tmp_path):
    options = options | {"dim": 8, "epochs": 6}
    path = tmp_path / "run.npz.gz"
    epochs = []
    stopped = fit(PARAGRAPH, checkpoint=path, callback=stop_after(2), **options)
    assert fastcbow.load(path) == stopped
    resumed = fit(
        PARAGRAPH, checkpoint=path, threads=3, callback=lambda m: epochs.append(len(m.losses)), **options
    )
    uninterrupted = fit(PARAGRAPH, **options)
    assert epochs == [3, 4, 5, 6]
    assert (
        resumed == uninterrupted == fit(PARAGRAPH, checkpoint=path, **options)
        and resumed.losses == uninterrupted.losses
    )


def test_a_checkpoint_of_another_run_is_rejected_and_unmodified(tmp_path):
    path = tmp_path / "run.npz"
    model = tmp_path / "model.npz"
    fit(list("abcab"), epochs=2, checkpoint=path).save(model)
    (notes := tmp_path / "notes.txt").write_text("mine")
    before = [file.read_bytes() for file in (path, model, notes)]
    for tokens, options, message in [
        ("abcba", {}, "another corpus"),
        ("abcab", {"lr": 0.01}, "lr=0.072"),
        ("abcab", {"checkpoint": model}, "not a checkpoint"),
        ("abcab", {"checkpoint": notes}, "notes.txt"),
    ]:
        with pytest.raises(ValueError, match=message):
            fit(list(tokens), **{"epochs": 2, "checkpoint": path} | options)
    assert before == [file.read_bytes() for file in (path, model, notes)]
    with pytest.raises(FileNotFoundError):
        fit(create_unreadable_source(), checkpoint=tmp_path / "no" / "run.npz")


def test_a_run_killed_at_random_times_resumes_bitwise_identically(tmp_path, request):
    """About half of this run's time is spent writing checkpoints."""
    options = {"epochs": 60, "threads": 1, "loss": "negative"}
    path = tmp_path / "run.npz"
    script = f"""
import fastcbow, tests.samples
fastcbow.fit(tests.samples.generate_clicks(8000, 300), checkpoint={str(path)!r}, callback=print, **{options})
"""
    uninterrupted = fit(generate_clicks(8000, 300), **options)
    completed_epochs = []
    for delay in np.random.default_rng(0).uniform(0, 0.06, 5):
        command = [sys.executable, "-uc", script]
        with subprocess.Popen(command, stdout=subprocess.PIPE, cwd=request.config.rootpath) as process:
            process.stdout.readline()
            time.sleep(delay)
            process.kill()
        completed_epochs.append(len(fastcbow.load(path).losses))
    assert completed_epochs[0] < completed_epochs[-1] and completed_epochs[0] < 60
    assert fit(generate_clicks(8000, 300), checkpoint=path, **options) == uninterrupted
    assert os.listdir(tmp_path) == ["run.npz"] or completed_epochs[-1] == 60


@pytest.mark.parametrize("threads", [1, 2])
def test_ctrl_c_stops_within_an_epoch_and_leaves_no_thread(threads, monkeypatch, request):
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits none
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, handler))
    train = fastcbow.engines.cpu.worker.Worker.train_job
    jobs = []

    def train_and_interrupt(worker, job):
        jobs.append(job)
        if job is jobs[0]:
            os.kill(os.getpid(), signal.SIGINT)
        return train(worker, job)

    monkeypatch.setattr(fastcbow.engines.cpu.worker.Worker, "train_job", train_and_interrupt)
    before = threading.enumerate()
    with pytest.raises(KeyboardInterrupt):
        fit(generate_clicks(300_000), threads=threads, progress=True)
    assert sum(job.epoch_fraction for job in jobs) < 0.5
    assert threading.enumerate() == before


def test_a_checkpoint_of_the_first_release_is_rejected_with_a_warm_start_hint(request, tmp_path):
    words, matrix, arrays, metadata = npz.read_npz(
        request.path.parents[1] / "saved" / "format-1-negative.npz"
    )
    npz.write_npz(path := tmp_path / "run.npz", words, matrix, arrays, metadata | {"job": "0" * 64})
    with pytest.raises(ValueError, match=r"release 0\.1.*weight decay.*init=fastcbow\.load"):
        fit(list("abcdef") * 9, checkpoint=path)
    assert fit(list("abcdef"), init=fastcbow.load(path)).words == words


def test_a_failed_checkpoint_write_warns_and_training_continues(tmp_path):
    (directory := tmp_path / "gone").mkdir()

    def remove_directory(model):
        shutil.rmtree(directory, ignore_errors=True)

    with pytest.warns(UserWarning, match="without this epoch's checkpoint"):
        assert fit(PARAGRAPH, epochs=3, checkpoint=directory / "run.npz", callback=remove_directory) == fit(
            PARAGRAPH, epochs=3
        )
