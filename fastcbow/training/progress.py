"""The progress bar."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from fastcbow.training.run import Run

# Receives the fraction of an epoch completed since the last call, and the epoch's mean loss so far.
ProgressCallback = Callable[[float, float], None]


def ignore_progress(epoch_fraction: float, loss: float) -> None:
    pass


@contextmanager
def open_progress_bar(is_enabled: bool | None, run: Run) -> Iterator[ProgressCallback]:
    """Yield the callback that updates the bar. None enables it on a terminal or in a notebook."""
    if is_enabled is None:
        is_enabled = "ipykernel" in sys.modules or bool(sys.stderr and sys.stderr.isatty())
    if not is_enabled:
        yield ignore_progress
        return
    from tqdm import tqdm

    class ProgressBar(tqdm):
        monitor_interval = 0  # tqdm's monitor thread would outlive the run

    ProgressBar.set_lock(threading.RLock())  # tqdm's default lock would set multiprocessing's start method
    token_count = run.plan.token_count
    epochs = run.plan.config.epochs

    def report_progress(epoch_fraction: float, loss: float) -> None:
        bar.set_postfix_str(f"epoch {len(run.losses) + 1}/{epochs}, loss {loss:.3f}", refresh=False)
        bar.update(min(epoch_fraction * token_count, bar.total - bar.n))

    with ProgressBar(
        total=token_count * epochs, initial=token_count * len(run.losses), unit=" words", unit_scale=True
    ) as bar:
        yield report_progress
