"""The state of a classifier's training run, and the conversion of its weights to a `Classifier`."""

from collections.abc import Callable

import numpy as np

from fastcbow.classifier.base import Classifier
from fastcbow.classifier.linear import LinearWeights
from fastcbow.classifier.plan import ClassifierPlan
from fastcbow.engines.cpu.text_examples import SparseTexts
from fastcbow.vectors.ranking import normalize_matrix

_PRETRAINED_SCALE = 0.5

CreateClassifier = Callable[[LinearWeights, list[float]], Classifier]


class ClassifierRun:
    """The counterpart of `training.run.Run`, for `training.loop.train_model`."""

    def __init__(
        self,
        plan: ClassifierPlan,
        rank: int,
        texts: SparseTexts,
        feature_weights: np.ndarray,
        create_classifier: CreateClassifier,
    ) -> None:
        self.plan = plan
        self.engine = plan.create_engine(texts)
        self.losses: list[float] = []
        self._feature_weights = feature_weights
        self._create_classifier = create_classifier
        parameters = self.engine.weights.get_parameters()
        # The output weights of pretrained columns start at zero, so that those add no noise to the logits.
        parameters["output"][:, 0, :rank] = _create_label_vectors(len(plan.prior), rank, plan.config.seed)
        odds = plan.prior / np.maximum(1 - plan.prior, 1e-3) if plan.labels.is_multilabel else plan.prior
        parameters["output_bias"][:] = np.log(odds) - plan.log_candidate_probabilities

    def load_vectors(self, rows: np.ndarray, vectors: np.ndarray) -> None:
        """Fill the last columns of `rows` with the result of `whiten_vectors`.

        The scale offsets the output layer's lower learning rate, so that a text's logits change through
        these columns at _PRETRAINED_SCALE ** 2 times the rate at which they do through its own rows.
        """
        scale = _PRETRAINED_SCALE / np.sqrt(self.plan.lr_scales["output"].max())
        self.engine.weights.get_parameters()["vectors"][rows, -vectors.shape[1] :] = scale * vectors

    def build_model(self, *, is_final: bool = False) -> Classifier:
        """Return the current weights as a classifier. It copies them, whatever `is_final` is."""
        parameters = self.engine.weights.get_parameters()
        output = parameters["output"][:, 0].T.copy()
        if output.shape[1] <= len(output):  # the product is the smaller matrix, and faster to predict with
            matrix = parameters["vectors"] @ output
            output = output[:0]
        else:
            matrix = parameters["vectors"]
        bias = (parameters["output_bias"] + self.plan.log_candidate_probabilities).astype(np.float32)
        weights = LinearWeights(
            self._feature_weights, matrix, output, bias, self.plan.prior.astype(np.float32)
        )
        return self._create_classifier(weights, list(self.losses))


def _create_label_vectors(label_count: int, dim: int, seed: int) -> np.ndarray:
    """Return random unit vectors that are as nearly orthogonal as `dim` allows."""
    gaussian = np.random.default_rng(seed).normal(size=(max(label_count, dim), min(label_count, dim)))
    basis = np.linalg.qr(gaussian).Q
    return normalize_matrix(basis if label_count > dim else basis.T)
