"""The CPU kernel against the oracle and against finite differences."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fastcbow
from fastcbow._support.lanes import HAS_FIXED_POINT, LANES
from fastcbow.engines.cpu.negative_sampling import NEGATIVE_LIST_COUNT, get_new_negative_count
from fastcbow.engines.cpu.sgd import JobStepParams
from fastcbow.network import huffman
from tests import reference

LOSSES = ["softmax", "negative", "hierarchical"]
# The two inputs of a pair share a compiled kernel.
INPUTS = {
    "pooled": [{"combine": "mean"}, {"combine": "sum"}],
    "concatenated": [{"combine": "concat"}, {"architecture": "skipgram"}],
}
# (inputs, loss, hidden, optimizer). Each entry takes seconds to compile, so these cover every pair of values
# rather than the full product, and reuse the kernels of other tests where they can.
KERNELS = [
    ("pooled", "softmax", None, "sgd"),
    ("pooled", "negative", None, "sgd"),
    ("pooled", "hierarchical", None, "sgd"),
    ("pooled", "negative", 11, "sgd"),
    ("pooled", "hierarchical", None, "adam"),
    ("concatenated", "negative", None, "sgd"),
    ("concatenated", "negative", None, "adam"),
    ("concatenated", "hierarchical", 11, "sgd"),
    ("concatenated", "softmax", 11, "adam"),
]


def format_test_id(options):
    return "-".join(map(str, options.values() if isinstance(options, dict) else options))


def generate_sentences(vocab_size=12, lengths=(1, 2, 9, 3, 40, 1, 1, 17, 5)):
    """Return sentences whose words repeat within a window and within a minibatch."""
    rng = np.random.default_rng(0)
    return [(rng.zipf(1.3, length) % vocab_size).tolist() for length in lengths]


def replay_job(oracle, engine, job):
    """Train the oracle on `job`'s examples in the engine's order. Return the loss and the example count."""
    config = oracle.config
    batch_size = engine.batch_size
    key = job.sampling_key
    kept_rows = oracle.subsample_corpus(job.subsampling_key)
    centers = [
        position
        for start in job.starts
        for position in range(start, start + engine.schedule.span_length)
        if position in kept_rows
    ]
    centers = [position for position in centers if oracle.get_context(kept_rows, position, 1)]
    if config.architecture == "skipgram":
        windows = [
            sorted(oracle.get_context(kept_rows, position, oracle.sample_radius(key, i)))
            for i, position in enumerate(centers)
        ]
        pairs = [
            ([pair], kept_rows[position])
            for position, window in zip(centers, windows, strict=True)
            for pair in window
        ]
        batch_count = -(-len(pairs) // batch_size)
        batches = [pairs[batch_index::batch_count] for batch_index in range(batch_count)]
    else:
        batch_count = -(-len(centers) // batch_size)
        batches = [
            [
                (
                    oracle.get_context(kept_rows, position, oracle.sample_radius(key, batch_index)),
                    kept_rows[position],
                )
                for position in centers[batch_index::batch_count]
            ]
            for batch_index in range(batch_count)
        ]
    new_negative_count = get_new_negative_count(config.negative, batch_size)
    period = JobStepParams.from_job(job.learning_rate, job.weight_decay, key).period
    length = len(batches) // NEGATIVE_LIST_COUNT * new_negative_count + -(-config.negative // 5) * 5
    loss = 0
    for batch_index, batch in enumerate(batches):
        offset = (
            batch_index % NEGATIVE_LIST_COUNT * length
            + batch_index // NEGATIVE_LIST_COUNT * new_negative_count
        )
        negatives = [oracle.sample_negative(key, offset + j) for j in range(config.negative)]
        # The kernel updates pooled context words in pairs, and all slots of a concatenation.
        context_size = max(len(context) for context, _ in batch)
        if config.is_ordered:
            context_size = sum(
                min(side, oracle.sample_radius(key, batch_index)) for side in oracle.plan.sides
            )
        context_size += context_size % 2 * (config.combine != "concat")
        decay_step_count = period * (batch_index % period == key % period)
        loss += oracle.train_batch(
            batch, negatives, job, oracle.plan.lr_scales, context_size, decay_step_count
        )
    if config.combine == "positional":
        oracle.update_gains(job)
    return loss, sum(map(len, batches))


def assert_matches_oracle(sentences, tolerance=2e-4, **options):
    engine, oracle = reference.create_engine_and_oracle(sentences, **options)
    for job in engine.schedule.iter_jobs(0):
        result = engine.train_job(job)
        loss, example_count = replay_job(oracle, engine, job)
        assert result.example_count == example_count
        assert result.loss == pytest.approx(loss, rel=1e-4)
    # Adam divides by a gradient's size, which magnifies the rounding of the smallest.
    reference.assert_weights_match(engine, oracle, 1e-2 if options.get("optimizer") == "adam" else tolerance)
    return engine


def test_kernels_cover_every_pair_of_option_values():
    for first, second in itertools.combinations(zip(*KERNELS, strict=True), 2):
        assert set(zip(first, second, strict=True)) == set(itertools.product(first, second))


@pytest.mark.parametrize("kernel", KERNELS, ids=format_test_id)
def test_kernel_matches_the_oracle_and_finite_differences_and_learns(kernel):
    """The checks share one test, so that only one xdist worker compiles the kernel."""
    inputs, loss, hidden, optimizer = kernel
    for input_options in INPUTS[inputs]:
        model = input_options | {"loss": loss, "hidden": hidden, "optimizer": optimizer}
        assert_matches_oracle(generate_sentences(), dim=7, window=(2, 1), **model)
        assert_matches_oracle(
            generate_sentences(), 2e-3, dim=7, window=(2, 1), **reference.HIGH_DECAY_OPTIONS, **model
        )
        assert_learns_at_default_learning_rate(model)
        if optimizer == "sgd":
            assert_step_matches_finite_differences(model)


@pytest.mark.parametrize(
    "options",
    [
        {"negative": 5, "window": (2, 1)},
        {"negative": 5, "window": (0, 3)},
        {"negative": 5, "window": 15, "shrink_window": True},
        {"negative": 5, "window": 50},
        {"negative": 5, "window": 3, **reference.HIGH_DECAY_OPTIONS},
        {"loss": "hierarchical", "window": 3, "shrink_window": True},
        {"loss": "softmax", "window": 2, "hidden": 11, "optimizer": "adam"},
    ],
    ids=format_test_id,
)
def test_positional_gains_match_the_oracle(options, monkeypatch):
    monkeypatch.setattr("fastcbow.planning.defaults.GAIN_LEARNING_RATE", 0.05)
    assert_matches_oracle(generate_sentences(), 2e-3, dim=20, combine="positional", **{"lr": 0.01} | options)


@pytest.mark.parametrize("negative", [3, 15])
def test_a_negative_sample_decays_once_for_each_example(negative):
    assert_matches_oracle(
        generate_sentences(), 2e-3, dim=20, negative=negative, **reference.HIGH_DECAY_OPTIONS
    )


@pytest.mark.parametrize("combine", ["mean", "sum", "concat"])
def test_a_wide_context_scales_the_learning_rate_down(combine):
    assert_matches_oracle(generate_sentences(), dim=7, window=15, loss="negative", combine=combine, lr=0.01)


def test_paths_longer_than_two_registers_match_the_oracle(monkeypatch):
    build_tree = huffman.build_tree
    monkeypatch.setattr(
        huffman, "build_tree", lambda counts, old=None: build_tree(2.0 ** np.arange(len(counts)))
    )
    assert_matches_oracle([list(range(40))] * 2, dim=7, loss="hierarchical", lr=0.01)


@pytest.mark.parametrize("window", [(0, 3), (3, 0)])
@pytest.mark.parametrize("combine", ["mean", "concat"])
def test_a_one_sided_window_matches_the_oracle(window, combine):
    assert_matches_oracle(generate_sentences(), dim=7, window=window, loss="negative", combine=combine)


@pytest.mark.parametrize("loss", LOSSES)
def test_a_large_loss_clips_the_gradient(loss):
    assert_matches_oracle(generate_sentences(), 1e-3, dim=7, loss=loss, weight_scale=30, lr=0.01)


def assert_learns_at_default_learning_rate(model):
    tokens = "we read the old books and the new books but we write the new songs by hand".split() * 3
    losses = fastcbow.fit(tokens, dim=50, **model).losses
    assert np.mean(losses[-10:]) < 0.85 * losses[0]


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("dim", [1, 7, 15, 16, 300])
def test_any_dim_matches_the_oracle(loss, dim):
    assert_matches_oracle(generate_sentences(), dim=dim, loss=loss)


@pytest.mark.parametrize(
    ("architecture", "negative"),
    [("cbow", 1), ("cbow", 5), ("cbow", 6), ("cbow", 15), ("skipgram", 1), ("skipgram", 5)],
)
def test_subsampling_and_dynamic_windows_match_the_oracle_across_jobs(negative, architecture):
    options = {"sample": 0.003, "min_count": 4, "shrink_window": True, "window": 3, "dim": 20, "lr": 0.01}
    engine = assert_matches_oracle(
        generate_sentences(150, [1200, 1, 3, 30] + [4] * 30),
        negative=negative,
        architecture=architecture,
        **options,
    )
    assert len(list(engine.schedule.iter_jobs(0))) > 1


@pytest.mark.parametrize(
    ("batch_size", "options"),
    [(32, {"loss": "softmax"}), (32, {"loss": "negative", "hidden": 6}), (8, {"negative": 5})],
)
def test_large_minibatches_match_the_oracle(batch_size, options, monkeypatch):
    monkeypatch.setattr("fastcbow.engines.cpu.engine._choose_batch_size", lambda plan: batch_size)
    assert (
        assert_matches_oracle(generate_sentences(41, [150, 2, 33]), dim=20, lr=0.01, **options).batch_size
        == batch_size
    )


@pytest.mark.skipif(not HAS_FIXED_POINT, reason="this processor trains in float32")
@pytest.mark.parametrize("dim", [1, 33, 300])
@pytest.mark.parametrize(
    "model",
    [
        {"negative": 5},
        {"negative": 12},
        {"negative": 5, "combine": "positional"},
        {"loss": "hierarchical"},
        {"negative": 5, "architecture": "skipgram"},
    ],
    ids=format_test_id,
)
def test_int16_matches_the_oracle_up_to_rounding(model, dim, monkeypatch):
    # A positional context's gradient is multiplied by MAX_GAIN, so it needs more range.
    fixed_range = {1: 16, 33: 2, 300: 1}[dim] * (2 if "combine" in model else 1)
    monkeypatch.setattr("fastcbow.planning.defaults.get_fixed_point_range", lambda *_: fixed_range)
    engine, oracle = reference.create_engine_and_oracle(
        generate_sentences(), dim=dim, precision="auto", lr=0.1, weight_decay=0.02, **model
    )
    for result, job in zip(list(engine.run_epoch(0)), engine.schedule.iter_jobs(0), strict=True):
        assert result.loss == pytest.approx(replay_job(oracle, engine, job)[0], rel=2e-3)
    assert engine.precision.is_quantized
    reference.assert_weights_match(engine, oracle, 0.03)


def assert_step_matches_finite_differences(model):
    """The corpus is one minibatch of four examples, with one context word each and a repeated word."""
    engine, oracle = reference.create_engine_and_oracle([[0, 1], [2, 0]], dim=7, window=1, **model)
    (job,) = engine.schedule.iter_jobs(0)
    views = engine.weights.get_parameters()
    before = {name: view.copy() for name, view in views.items()}

    def compute_perturbed_loss(deltas, learning_rate=0.0):
        for name, view in views.items():
            view[:] = before[name] + deltas.get(name, 0)
        return engine.train_job(job._replace(learning_rate=learning_rate)).loss

    compute_perturbed_loss({}, learning_rate=1e-3)
    steps = {name: (view - before[name]) / 1e-3 for name, view in views.items()}
    rng = np.random.default_rng(0)
    for name, step in steps.items():
        perturbation = 2e-3 * rng.normal(size=step.shape)
        loss_decrease = (
            compute_perturbed_loss({name: -perturbation}) - compute_perturbed_loss({name: perturbation})
        ) / 2
        assert np.sum(
            (step * perturbation).T / oracle.plan.lr_scales[reference.get_layer_name(name)]
        ) == pytest.approx(loss_decrease, rel=2e-2, abs=1e-5), name


@given(st.lists(st.integers(1, 700), min_size=1, max_size=9), st.integers(1, 6), st.integers(1, 3))
def test_every_position_is_trained_once_an_epoch(lengths, window, part_count):
    lengths = [*lengths, 2]
    sentences = [range(length) for length in lengths]
    engine, _ = reference.create_engine_and_oracle(
        sentences, dim=2, window=window, loss="negative", shrink_window=True
    )
    results = [
        result
        for part in range(part_count)
        for result in engine.run_epoch(0, part / part_count, (part + 1) / part_count)
    ]
    assert sum(result.example_count for result in results) == sum(length for length in lengths if length > 1)
    assert sum(result.epoch_fraction for result in results) == pytest.approx(1)


def has_avx2():
    from llvmlite import binding

    return binding.get_host_cpu_features().get("avx2")


@pytest.mark.parametrize(
    ("lane_count", "environment", "selection", "test_count"),
    [
        pytest.param(
            4,
            {"NUMBA_CPU_NAME": "generic"},
            "any_dim and hierarchical or once_for_each and 15 or concatenated-softmax",
            7,
            id="generic",
        ),
        pytest.param(
            8,
            {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma"},
            "int16 and (12 or positional or hierarchical or skipgram) or concatenated-softmax",
            13,
            marks=pytest.mark.skipif(not has_avx2(), reason="no AVX2"),
            id="avx2",
        ),
    ],
)
def test_other_register_widths_match_the_oracle(lane_count, environment, selection, test_count, python):
    if lane_count == LANES:
        pytest.skip(f"the other tests already run with {LANES} lanes")
    assert f"\n{test_count} passed" in python("-m", "pytest", "-q", __file__, "-k", selection, **environment)
