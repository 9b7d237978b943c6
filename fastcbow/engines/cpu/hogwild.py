"""Hogwild (Niu et al., 2011): threads take jobs from one queue, and update shared weights without locks."""

from collections import deque
from collections.abc import Generator, Iterator
from concurrent.futures import Future
from queue import SimpleQueue

from fastcbow._support.resources import open_thread_pool
from fastcbow.engines.cpu.worker import Worker
from fastcbow.engines.schedule import Job, JobResult


def run_hogwild(workers: list[Worker], jobs: deque[Job]) -> Generator[JobResult, None, None]:
    """Yield the jobs' results as they finish. Closing the generator drops the waiting jobs.

    A worker stays on one thread, so that its buffers and replicas stay in one core's cache.
    """
    if len(workers) == 1:
        yield from _train_jobs(workers[0], jobs)
        return
    results: SimpleQueue[JobResult | Future] = SimpleQueue()

    def report_results(worker: Worker) -> None:
        for result in _train_jobs(worker, jobs):
            results.put(result)

    with open_thread_pool(len(workers)) as pool:
        try:
            for worker in workers:
                pool.submit(report_results, worker).add_done_callback(results.put)
            for _ in workers:
                while isinstance(result := results.get(), JobResult):
                    yield result
                result.result()  # raises the thread's exception, if any
        finally:
            jobs.clear()


def _train_jobs(worker: Worker, jobs: deque[Job]) -> Iterator[JobResult]:
    worker.refresh_replicas()
    while True:
        try:
            job = jobs.popleft()
        except IndexError:
            break
        yield worker.train_job(job)
    worker.merge_replicas()
