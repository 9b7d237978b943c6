"""One thread's processing of a job: build the minibatches, and train on them."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np

from fastcbow._support.arrays import allocate_aligned
from fastcbow.engines.cpu import kernel, prefetch
from fastcbow.engines.cpu.activations import Activations
from fastcbow.engines.cpu.dense_layers import DenseLayer, HiddenLayer, IdentityLayer
from fastcbow.engines.cpu.hot_row_replicas import HotRowReplica
from fastcbow.engines.cpu.minibatches import Targets
from fastcbow.engines.cpu.sgd import JobStepParams
from fastcbow.engines.network_plan import NetworkPlan
from fastcbow.engines.schedule import Job, JobResult, Schedule


class ExampleBuilder(Protocol):
    """Turns one thread's jobs into minibatches: from windows of words, or from labeled texts."""

    inputs: Any  # the input layer, which reads the builder's buffers
    features: Activations  # that layer's outputs
    targets: Targets

    def build_batches(self, job: Job) -> tuple[int, list[np.ndarray]]:
        """Fill the buffers. Return the minibatch count, and the arrays of input row indices in use."""

    def finish_job(self, job: Job) -> None:
        """Apply any update that was accumulated over the job's minibatches."""


class WorkerSetup(NamedTuple):
    """Read-only state shared by all threads."""

    plan: NetworkPlan
    schedule: Schedule
    create_builder: Callable[[dict[str, Any]], ExampleBuilder]  # takes a thread's layers
    output_class: Any
    tables: Any  # the output layer's read-only data
    jobs_per_merge: int  # of a thread's hot-row replicas


class Worker:
    """One thread's layers and buffers. `layers` are its views of the weight matrices."""

    def __init__(
        self, setup: WorkerSetup, layers: dict[str, Any], replicas: dict[str, HotRowReplica]
    ) -> None:
        self._setup = setup
        self._replicas = replicas
        self._unmerged_job_count = 0
        self._builder = builder = setup.create_builder(layers)
        config = setup.plan.config
        features = builder.features
        self._hidden: HiddenLayer | IdentityLayer = IdentityLayer(features)
        if config.hidden:
            hidden_outputs = Activations.allocate(
                builder.targets.rows.shape[1], layers["output"].matrix.shape[1], features.values.dtype
            )
            self._hidden = HiddenLayer(
                DenseLayer.allocate(layers["hidden"], features, config.dim), hidden_outputs
            )
        queue = prefetch.create_queue(features.values)
        self._output = setup.output_class.allocate(
            setup.plan, setup.tables, layers["output"], self._hidden.outputs, builder.targets, queue
        )

    def train_job(self, job: Job) -> JobResult:
        builder = self._builder
        batch_count, input_rows = builder.build_batches(job)
        output_rows = self._output.prepare_job(self._setup.tables, batch_count, job.sampling_key)
        row_indices = {"input": input_rows, "output": output_rows}
        for name, replica in self._replicas.items():
            for rows in row_indices.get(name, []):
                replica.remap_rows(rows)

        job_params = JobStepParams.from_job(job.learning_rate, job.weight_decay, job.sampling_key)
        loss = allocate_aligned(1, 1)
        kernel.train_batches(batch_count, job_params, builder.inputs, self._hidden, self._output, loss)
        builder.finish_job(job)
        self._unmerged_job_count += 1
        if self._unmerged_job_count >= self._setup.jobs_per_merge:
            self.merge_replicas()
        return JobResult(loss.item(), int(builder.targets.mask[:batch_count].sum()), job.epoch_fraction)

    def refresh_replicas(self) -> None:
        for replica in self._replicas.values():
            replica.copy_from_shared()

    def merge_replicas(self) -> None:
        for replica in self._replicas.values() if self._unmerged_job_count else ():
            replica.merge_into_shared()
        self._unmerged_job_count = 0
