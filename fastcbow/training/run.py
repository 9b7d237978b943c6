"""The state of a training run, and the conversion between an engine's weights and a `Model`."""

import numpy as np

from fastcbow.engines import Engine
from fastcbow.language.rules import TokenizerConfig
from fastcbow.model import Model
from fastcbow.network.weights import is_finite_and_bounded
from fastcbow.planning.initialization import WarmStart
from fastcbow.planning.plan import Plan
from fastcbow.planning.vocabulary import Vocabulary
from fastcbow.recommend.features import Features
from fastcbow.recommend.popularity import Recency


class Run:
    """A plan, its engine and the losses of the completed epochs. The constructor initializes the weights."""

    def __init__(
        self,
        plan: Plan,
        vocabulary: Vocabulary,
        engine: Engine,
        warm_start: WarmStart,
        tokenizer_config: TokenizerConfig,
        features: Features | None = None,
        recency: Recency | None = None,
    ) -> None:
        self.plan = plan
        self.words = vocabulary.words
        self.engine = engine
        self.features = features
        self._recency = recency
        self.losses: list[float] = []
        self._tokenizer_config = tokenizer_config
        self._norm_scale = warm_start.compute_norm_scale(vocabulary.rows)
        plan.initialize_weights(engine.weights)
        self.load_arrays(warm_start.get_arrays(plan.config))
        self._subwords = None
        if plan.config.subwords:
            from fastcbow.training.subwords import create_subword_engine

            self.engine, self._subwords = create_subword_engine(
                engine, plan, self.words, warm_start.subwords, self._norm_scale
            )
        if features:
            from fastcbow.training.features import create_feature_engine

            self.engine = create_feature_engine(self.engine, plan, features, self._norm_scale)

    def reset_weights(self) -> None:
        """Return to epoch 0. Only valid for a run without `init`."""
        self.losses.clear()
        self.engine.synchronize()
        self.engine.weights.matrices["input"][:] = 0
        for parts in filter(None, [self._subwords, self.features]):
            parts.matrix[:] = 0
        self.plan.initialize_weights(self.engine.weights)

    def build_model(self, *, is_final: bool = False, copy: bool = True) -> Model:
        """Return the current weights as a `Model`.

        Args:
            is_final: Move the weights into the model. Training cannot continue afterwards.
            copy: If False, the model may alias the weights, and is valid only until training continues.
        """
        arrays = self.engine.weights.get_parameters()
        if is_final:
            arrays["vectors"] = self.engine.weights.pack_vectors()
        elif copy or self._norm_scale != 1:
            arrays = {name: array.copy() for name, array in arrays.items()}
        _rescale_vectors(arrays, 1 / self._norm_scale)
        arrays |= {"counts": self.plan.counts} | self.plan.loss.arrays
        model = Model.from_arrays(self.words, arrays, self.plan.config, self.losses, self._norm_scale)
        model.tokenizer_config = self._tokenizer_config
        model.subwords = self._subwords
        if self._subwords and copy and not is_final:
            model.subwords = self._subwords._replace(matrix=self._subwords.matrix.copy())
        model.features = self.features
        if self.features and copy and not is_final:
            model.features = self.features._replace(matrix=self.features.matrix.copy())
        model.recency = self._recency
        return model

    def load_arrays(self, arrays: dict[str, np.ndarray]) -> None:
        """Copy a model's arrays into the leading rows of the weights."""
        views = self.engine.weights.get_parameters()
        views = {name: views[name][: len(arrays[name])] for name in views if name in arrays}
        for name, view in views.items():
            view[:] = arrays[name]
        with np.errstate(over="ignore"):
            _rescale_vectors(views, self._norm_scale)
        for name, view in views.items():
            if not is_finite_and_bounded(view):
                index = np.unravel_index(np.abs(view).argmax(), view.shape)
                raise ValueError(
                    f"init= needs finite vectors of comparable norms, but array {name!r} has "
                    f"{view[index]:.2g} in row {index[0]} after rescaling"
                )


def _rescale_vectors(arrays: dict[str, np.ndarray], factor: float) -> None:
    """Multiply the input vectors by `factor` in place, and divide the next layer, so no logit changes."""
    if factor != 1:
        arrays["vectors"] *= factor
        if next_layer := next((name for name in ("hidden", "output") if name in arrays), None):
            arrays[next_layer] /= factor
