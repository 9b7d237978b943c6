"""The oracle: a slow, direct float64 NumPy implementation of every model. Both engines must match it."""

import numpy as np

from fastcbow import Corpus, engines
from fastcbow.config import Config
from fastcbow.engines import sampling
from fastcbow.engines.cpu.positional import SAMPLING_PERIOD
from fastcbow.planning import defaults
from fastcbow.planning.corpus_stats import CorpusStats
from fastcbow.planning.initialization import WarmStart
from fastcbow.planning.plan import make_plan

# The engines decay a repeated row sequentially, the oracle at once. They agree at a low learning rate.
HIGH_DECAY_OPTIONS = {"weight_decay": 0.5, "lr": 5e-4}


def create_engine_and_oracle(sentences, weight_scale=1, **options):
    """Return an engine with random weights and learning rate scales, and an oracle in the same state."""
    corpus = Corpus(sentences)
    ids, ranks, _, _ = corpus.encoded
    options = {"epochs": 1, "weight_decay": 0, "threads": 1, "sample": 0, "min_count": 1} | options
    options = {"precision": "float32"} | options
    plan, vocabulary = make_plan(
        Config(**options), CorpusStats.from_corpus(corpus), WarmStart(None), engines.select_device
    )
    rng = np.random.default_rng(1)
    rows = vocabulary.get_rows_of_ids(ranks)
    for scales in plan.lr_scales.values():
        scales[:] = rng.uniform(0.2, 1, len(scales))
    engine = engines.create_engine(plan, ids, rows)
    for view in engine.weights.get_parameters().values():
        view[:] = weight_scale * rng.normal(size=view.shape) / np.sqrt(2 * view[0].size)
    if "gains" in engine.weights.matrices:  # normalized already, so that only their gradient moves them
        gains = engine.weights.get_parameters()["gains"]
        gains /= np.sqrt(np.square(gains).mean(axis=0))
    return engine, Oracle(plan, engine.weights, ids, rows)


def assert_weights_match(engine, oracle, tolerance=2e-4):
    """Assert that the weights differ by at most `tolerance` times the norm of the oracle's update."""
    engine.synchronize()
    for name, view in engine.weights.get_parameters().items():
        distance = np.linalg.norm(oracle.weights[name] - oracle.initial[name])
        assert np.linalg.norm(view - oracle.weights[name]) <= tolerance * distance + 1e-6, name


def get_layer_name(name):
    return "input" if name == "vectors" else name.removesuffix("_bias")


class Oracle:
    def __init__(self, plan, weights, ids, rows):
        self.plan = plan
        self.config = plan.config
        self.ids = ids.tolist()
        self.rows = rows.tolist()
        self.initial = {name: view.astype(float) for name, view in weights.get_parameters().items()}
        self.weights = {name: array.copy() for name, array in self.initial.items()}
        self.alias_table = (
            sampling.build_alias_table(plan.loss.noise_distribution) if self.config.negative else None
        )
        self.tree = getattr(plan.loss, "tree", None)
        self.moments = {}
        self.gain_gradients = []  # of each step since `update_gains`

    def subsample_corpus(self, key):
        """Return {position: row} for the tokens that subsampling keeps."""
        probabilities = self.plan.keep_probabilities
        words = {
            position: self.rows[id] for position, id in enumerate(self.ids) if id >= 0 and self.rows[id] >= 0
        }
        return {
            position: word
            for position, word in words.items()
            if sampling.hash_counter(key, position) < probabilities[word] * 2**31
        }

    def get_context(self, kept_rows, center, radius):
        """Return (slot, word) pairs: the left side, then the right, each from the center outward."""
        left, right = self.config.sides
        pairs = []
        for step, size, first_slot in (-1, left, left - 1), (1, right, left):
            side = []
            position = center + step
            while position >= 0 and self.ids[position] >= 0:
                side += [kept_rows[position]] if position in kept_rows else []
                position += step
            pairs += [(first_slot + step * i, word) for i, word in enumerate(side[: min(size, radius)])]
        return pairs

    def sample_radius(self, key, counter):
        window = max(self.config.sides)
        return sampling.sample_window((window, window), window * self.config.shrink_window, key, counter)[0]

    def sample_negative(self, key, counter):
        return int(sampling.sample_negative(self.alias_table, key, counter))

    def compute_gradients(self, examples, negatives, unscaled_input_gradient=False):
        """Return the summed loss of (context, target) `examples`, and its gradient."""
        config = self.config
        weights = self.weights
        loss = 0.0
        grad = {name: np.zeros_like(array) for name, array in weights.items()}
        for context, target in examples:
            pooling_weight = 1 / len(context) if config.combine in ("mean", "positional") else 1
            gains = weights["gains"][:, 0] if "gains" in weights else np.ones(sum(config.sides))
            combined = np.zeros((config.slots, config.dim))
            for slot, word in context:
                combined[slot % config.slots] += pooling_weight * gains[slot] * weights["vectors"][word]
            features = combined
            if config.hidden:
                preactivations = (weights["hidden"] * combined).sum((1, 2)) + weights["hidden_bias"]
                features = np.maximum(preactivations, 0)[None]
            logits = (weights["output"] * features).sum((1, 2)) + weights.get("output_bias", 0)

            derivative = np.zeros_like(logits)
            if config.loss == "softmax":
                log_probabilities = logits - np.logaddexp.reduce(logits)
                loss -= log_probabilities[target]
                derivative = np.exp(log_probabilities) - (np.arange(len(logits)) == target)
                derivative /= max((logits.max() - logits[target]) / defaults.LOSS_CLIP_NATS, 1)
                grad["output_bias"] += derivative
            for row, label in self.iter_labeled_rows(target, negatives):
                loss += np.logaddexp(0, -logits[row] if label else logits[row])
                clip_divisor = max((-logits[row] if label else logits[row]) / defaults.LOSS_CLIP_NATS, 1)
                derivative[row] += (1 / (1 + np.exp(-logits[row])) - label) / clip_divisor

            grad["output"] += derivative[:, None, None] * features
            input_gradient = np.tensordot(derivative, weights["output"], 1)
            if config.hidden:
                derivative = input_gradient[0] * (features[0] > 0)
                grad["hidden"] += derivative[:, None, None] * combined
                grad["hidden_bias"] += derivative
                input_gradient = np.tensordot(derivative, weights["hidden"], 1)
            for slot, word in context:
                grad["vectors"][word] += (
                    (1 if unscaled_input_gradient else pooling_weight)
                    * gains[slot]
                    * input_gradient[slot % config.slots]
                )
                if "gains" in weights:
                    grad["gains"][slot] += pooling_weight * weights["vectors"][word] * input_gradient[0]
        return loss, grad

    def iter_labeled_rows(self, target, negatives):
        if self.config.loss == "negative":
            yield from [(target, 1), *((word, 0) for word in negatives)]
        link = self.tree.words[target] if self.tree else -1
        while link >= 0:
            yield link // 2, link % 2
            link = self.tree.nodes[link // 2]

    def train_batch(self, examples, negatives, job, lr_scales, context_size=None, decay_step_count=1):
        """Train one minibatch and return its loss. Tree nodes are updated after every two examples.

        `lr_scales` are per-row learning rate factors, `context_size` is the count of context words that the
        engine updates at once, and `decay_step_count` is the number of steps whose weight decay is applied.
        """
        context_size = context_size or max(len(context) for context, _ in examples)
        lr_scale = min(defaults.MAX_UNSCALED_CONTEXT_SIZE / context_size, 1)
        learning_rate = job.learning_rate * lr_scale
        loss = 0
        lower_gradients = {}
        for batch in [examples[i : i + 2] for i in range(0, len(examples), 2)] if self.tree else [examples]:
            batch_loss, grad = self.compute_gradients(batch, negatives, unscaled_input_gradient=True)
            if self.config.optimizer == "sgd":
                self.add_decay(grad, batch, negatives, decay_step_count * job.weight_decay)
            self.apply_gradients(
                {name: grad.pop(name) for name in list(grad) if "output" in name}, learning_rate, lr_scales
            )
            loss = loss + batch_loss
            lower_gradients = {
                name: derivative + lower_gradients.get(name, 0) for name, derivative in grad.items()
            }
        if "gains" in lower_gradients:
            self.gain_gradients.append(lr_scale * lower_gradients.pop("gains"))
        self.apply_gradients(lower_gradients, learning_rate, lr_scales)
        return loss

    def update_gains(self, job):
        """Apply the gains' gradient at the end of a job, from a sample of its steps."""
        gradient = SAMPLING_PERIOD * sum(self.gain_gradients[::SAMPLING_PERIOD])
        step = defaults.GAIN_LEARNING_RATE * job.learning_rate / self.config.lr * gradient
        gains = self.weights["gains"] - np.clip(step, -defaults.MAX_GAIN_STEP, defaults.MAX_GAIN_STEP)
        gains /= np.sqrt(np.square(gains).mean(axis=0))
        self.weights["gains"] = gains.clip(-defaults.MAX_GAIN, defaults.MAX_GAIN)
        self.gain_gradients = []

    def add_decay(self, grad, examples, negatives, decay):
        for context, target in examples:
            outputs = [row for row, _ in self.iter_labeled_rows(target, negatives)] or [target]
            for name, rows in ("vectors", [word for _, word in context]), ("output", outputs):
                for row in rows:
                    grad[name][row] += decay * self.weights[name][row]

    def apply_gradients(self, grad, learning_rate, lr_scales):
        for name, derivative in grad.items():
            if self.config.optimizer == "adam":
                derivative = self.compute_adam_step(name, grad)
            self.weights[name] -= learning_rate * (derivative.T * lr_scales[get_layer_name(name)]).T

    def compute_adam_step(self, name, grad):
        layer = [grad[n].reshape(len(grad[n]), -1) for n in grad if n.split("_")[0] == name.split("_")[0]]
        derivative = grad[name]
        step = np.zeros_like(grad[name])
        mean, square, update_counts = self.moments.setdefault(
            name, (step.copy(), step.copy(), np.zeros(len(step)))
        )
        for row in np.flatnonzero(np.hstack(layer).any(axis=1)):
            update_counts[row] += 1
            mean[row] = 0.9 * mean[row] + 0.1 * derivative[row]
            square[row] = 0.999 * square[row] + 0.001 * derivative[row] ** 2
            root_mean_square = np.sqrt(square[row] / (1 - 0.999 ** update_counts[row]))
            step[row] = mean[row] / (1 - 0.9 ** update_counts[row]) / (root_mean_square + 1e-8)
            step[row] += self.config.weight_decay * self.weights[name][row]
        return step
