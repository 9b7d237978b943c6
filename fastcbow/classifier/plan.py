"""The automatic options of a classifier, and its engine. docs/classifier.md gives the reasons."""

import math
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from fastcbow._support import resources
from fastcbow._support.arrays import round_up
from fastcbow.classifier.datasets import EncodedLabels
from fastcbow.config import Config
from fastcbow.engines.cpu.engine import MinibatchEngine
from fastcbow.engines.cpu.label_output import LabelOutput, LabelTable
from fastcbow.engines.cpu.matmul import BLOCK_ROWS
from fastcbow.engines.cpu.text_examples import SparseTexts, TextExampleBuilder
from fastcbow.engines.cpu.worker import WorkerSetup
from fastcbow.engines.schedule import Schedule
from fastcbow.network.losses import Loss, OneVsRest, Softmax

MAX_FULL_LOSS_LABELS = 1000  # with more, loss="auto" samples them
_SAMPLED_LABEL_COUNT = 250
_MAX_DIM = 255
_MAX_ELEMENTS = 2**26  # of the input matrix, for each kind of feature
_BASE_LR = 0.4  # times sqrt(log(effective label count))
_OUTPUT_LR = 4e-4  # over the label's frequency
_MAX_OUTPUT_LR = 0.1
_OUTPUT_LR_TEXT_COUNT = 10_000  # with more texts, the output rate falls with their square root
_EPOCH_FACTOR = 70  # over the cube root of the texts per label
_EPOCH_RANGE = 2, 30
_SIMILARITY_SAMPLE_SIZE = 1024  # texts
_BATCH_SIZE = 16
_THREAD_WORK = 2**24  # the minimum multiply-adds per epoch for each thread
_MAX_JOB_MULTIPLY_ADDS = 2**30  # bounds the latency of Ctrl-C
_MAX_JOB_ROWS = 2**17  # keeps a job's lists near the L2 cache size
_MIN_JOBS_PER_THREAD = 8  # in an epoch; the learning rate is constant within a job


@dataclass(frozen=True)
class ClassifierPlan:
    """A `NetworkPlan`. Its `config` describes the network, whose output layer is always dense."""

    config: Config
    loss: Loss
    lr_scales: dict[str, np.ndarray]
    update_counts: dict[str, np.ndarray]
    token_count: int
    texts_per_job: int
    labels: LabelTable
    prior: np.ndarray  # the fraction of the texts that have each label
    fixed_point_range = 0
    old_vocab_size = 0

    @property
    def log_candidate_probabilities(self) -> np.ndarray:
        """For each label, the log probability that a minibatch scores it. See `label_output`."""
        absent_probabilities = (1 - self.prior) ** _BATCH_SIZE  # that no text of the minibatch has it
        unscored_count = len(self.prior) - self.labels.candidate_count
        return np.log1p(-absent_probabilities * unscored_count / max(absent_probabilities.sum(), 1))

    def create_engine(self, texts: SparseTexts) -> MinibatchEngine:
        schedule = Schedule(self.config, len(texts.extents), 1, self.texts_per_job)
        create_builder = partial(TextExampleBuilder, texts, schedule, _BATCH_SIZE)
        setup = WorkerSetup(self, schedule, create_builder, LabelOutput, self.labels, 1)
        return MinibatchEngine(setup, len(self.lr_scales["input"]), len(self.prior))


def choose_dim(label_count: int) -> int:
    """Return the rank of the model: full up to 63 labels. With the bias, it fills whole cache lines."""
    return min(round_up(int(min(label_count, 7 * math.sqrt(label_count))) + 1) - 1, _MAX_DIM)


def choose_max_vocab(dim: int) -> int:
    return _MAX_ELEMENTS // round_up(dim + 1)


def make_plan(
    config: Config,
    texts: SparseTexts,
    labels: EncodedLabels,
    text_counts: np.ndarray,
    token_count: int,
    pretrained_rows: np.ndarray,
) -> ClassifierPlan:
    """Resolve the remaining options. `text_counts` has each feature's document frequency."""
    text_count = len(labels.indptr) - 1
    label_count = len(labels.names)
    label_counts = np.bincount(labels.indices)
    row_count = len(text_counts) + label_count
    subject = f"{row_count:,} features and labels at dim={config.dim}"
    resources.check_memory(4 * row_count * round_up(config.dim + 1), subject, "lower max_vocab or dim")
    candidate_count = _choose_candidate_count(config, labels)
    rows_per_text = 1 + text_counts.sum() / text_count
    multiply_adds = config.dim * (2 * rows_per_text + 3 * candidate_count)
    threads = int(np.clip(multiply_adds * text_count / _THREAD_WORK, 1, config.threads))
    texts_per_job = min(
        _MAX_JOB_MULTIPLY_ADDS / multiply_adds,
        _MAX_JOB_ROWS / rows_per_text,
        text_count / (_MIN_JOBS_PER_THREAD * threads),
    )
    prior = label_counts / text_count
    multilabel_factor = 2 if labels.is_multilabel else 1  # its logits must go further, to cross 0
    # Equal to `label_count` if the labels are balanced. Rare ones, whose logits must go further, raise it.
    effective_label_count = math.exp(-np.log(label_counts / label_counts.sum()).mean())
    base_lr = _BASE_LR * math.sqrt(math.log(effective_label_count))
    # A label's vector is updated by its own texts, so its rate falls as they grow in share and in number.
    output_lrs = np.minimum(
        _OUTPUT_LR / np.maximum(prior / multilabel_factor, 1 / label_count), _MAX_OUTPUT_LR
    )
    output_lrs *= math.sqrt(min(_OUTPUT_LR_TEXT_COUNT / text_count, 1))
    config = replace(
        config,
        loss="softmax",
        negative=0,
        threads=threads,
        lr=config.lr or base_lr * multilabel_factor,
        epochs=config.epochs
        or int(np.clip(_EPOCH_FACTOR * (effective_label_count / text_count) ** (1 / 3) + 0.5, *_EPOCH_RANGE)),
        weight_decay=config.weight_decay or 0,
    )
    input_lr_scales = _compute_input_lr_scales(texts, len(text_counts))
    if config.freeze:
        input_lr_scales[pretrained_rows] = 0
    return ClassifierPlan(
        config=config,
        loss=(OneVsRest if labels.is_multilabel else Softmax)(config, label_counts, {}),
        lr_scales={"input": input_lr_scales, "output": (output_lrs / base_lr).astype(np.float32)},
        # The engine compares these with `token_count`, where this schedule counts texts.
        update_counts={"input": text_counts * (token_count / text_count)},
        token_count=token_count,
        texts_per_job=round_up(math.ceil(texts_per_job), _BATCH_SIZE),
        labels=LabelTable(labels.indptr, labels.indices, labels.is_multilabel, candidate_count),
        prior=prior,
    )


def _compute_input_lr_scales(texts: SparseTexts, feature_count: int) -> np.ndarray:
    """Slow the features of near-duplicate texts, whose updates add up within a minibatch and overshoot.

    A text's similarity is its mean dot product with the others. A feature's is the mean over its texts.
    """
    rows, weights, offsets = texts.sample_texts(_SIMILARITY_SAMPLE_SIZE)
    text_indices = np.repeat(np.arange(len(offsets) - 1), np.diff(offsets))
    totals = np.bincount(rows, weights, feature_count)
    similarities = np.bincount(text_indices, weights * (totals[rows] - weights)) / (len(offsets) - 1)
    overlaps = _BATCH_SIZE * np.bincount(rows, weights * similarities[text_indices], feature_count)
    return np.divide(totals, overlaps, out=np.ones(feature_count, np.float32), where=overlaps > totals)


def _choose_candidate_count(config: Config, labels: EncodedLabels) -> int:
    """Return the number of labels that a minibatch scores."""
    label_count = len(labels.names)
    is_automatic_full = config.loss == "auto" and not config.negative and label_count <= MAX_FULL_LOSS_LABELS
    if config.loss == "softmax" or is_automatic_full:
        return label_count
    max_own_count = int(np.diff(labels.indptr).max()) * _BATCH_SIZE
    return min(round_up(max_own_count + (config.negative or _SAMPLED_LABEL_COUNT), BLOCK_ROWS), label_count)
