"""What `fit` learns with its defaults, and what it rejects."""

import inspect
from dataclasses import fields

import numpy as np
import pytest

import fastcbow
from fastcbow import Corpus, fit
from fastcbow.config import Config
from fastcbow.training.options import FitOptions
from tests.samples import (
    PARAGRAPH,
    convert_to_words,
    create_unreadable_source,
    generate_clicks,
    generate_language,
    measure_neighbor_accuracy,
)

TUTORIAL_OPTIONS = {"window": 2, "dim": 10, "hidden": 128, "optimizer": "adam", "lr": 0.001, "epochs": 200}


def test_a_paragraph_keeps_every_word_and_is_memorized():
    model = fit(PARAGRAPH, window=2, dim=300)
    assert set(model) == set(PARAGRAPH)
    assert model.vectors.shape == (len(model), 300) and model.vectors.dtype == np.float32
    assert model.vectors.flags.c_contiguous and not model.vectors.flags.writeable
    assert (model.config.loss, model.config.threads, model.config.sample) == ("softmax", 1, 0)
    assert model.losses[-1] < 0.1 * model.losses[0]
    assert model.predict(["birds", "steal", "fruit", "they"])[0][0] == "whatever"


@pytest.mark.parametrize(
    "options", [{}, TUTORIAL_OPTIONS | {"combine": "sum"}, TUTORIAL_OPTIONS | {"combine": "concat"}], ids=str
)
def test_the_pytorch_tutorial_corpus_is_memorized(data, options):
    model = fit((data / "processes.txt").read_text().split(), **options)
    assert model.vectors.shape == (49, options.get("dim", 300))
    assert len(model.losses) == 200 and model.losses[-1] < 0.05
    assert model.predict(["People", "create", "to", "direct"])[0][0] == "programs"


def test_the_numpy_tutorial_corpus_is_memorized(data):
    corpus = Corpus(data / "luxun.txt", tokenizer="jieba")
    model = fit(corpus, window=2, dim=20, combine="concat", lr=0.01, epochs=1001)
    lines = [[None, None, *corpus.tokenize(line), None, None] for line in (data / "luxun.txt").open()]
    windows = [line[i : i + 5] for line in lines for i in range(len(line) - 4)]
    assert np.mean([model.predict(w[:2] + w[3:])[0][0] == w[2] for w in windows]) >= 0.9
    assert dict(model)[corpus.words[0]].shape == (20,)


@pytest.mark.parametrize("seed", range(5))
def test_words_with_the_same_contexts_are_nearest_neighbors(seed):
    sentences = [line.split() for line in ["我 爱 吃 苹果", "我 爱 吃 香蕉", "苹果 很 甜", "香蕉 很 甜"]]
    assert fit(sentences, seed=seed).most_similar("苹果")[0][0] == "香蕉"


@pytest.mark.parametrize(("count", "groups"), [(330, 3), (3000, 20), (10_000, 100), (333_333, 20)])
def test_planted_groups_are_found_at_every_size(count, groups):
    assert measure_neighbor_accuracy(fit(generate_clicks(count, groups))) >= (1 if count > 10_000 else 0.95)


@pytest.mark.parametrize("threads", [2, 5, 16])
@pytest.mark.parametrize("loss", ["negative", "hierarchical"])
def test_hogwild_matches_the_single_threaded_loss(threads, loss):
    sessions = generate_clicks(60_000, 50, length=10)
    single_threaded, multithreaded = (fit(sessions, threads=n, loss=loss, epochs=3) for n in (1, threads))
    assert multithreaded.config.threads > 1
    assert multithreaded.losses[-1] < 1.05 * single_threaded.losses[-1]
    assert measure_neighbor_accuracy(multithreaded) == 1


def test_one_long_sentence_is_split_across_threads():
    model = fit(generate_clicks(4000, length=100).ravel(), threads=2, epochs=1)
    assert model.config.threads == 2 and measure_neighbor_accuracy(model) == 1


def test_min_count_and_max_vocab_prune_the_vocabulary():
    tokens = list("aaaabbbccd") * 2
    assert fit(tokens, min_count=4, epochs=1).words == ["a", "b", "c"]
    model = fit(tokens, max_vocab=2, epochs=1)
    assert (model.words, model.counts.tolist()) == (["a", "b"], [8, 6])


def test_negative_or_noise_exponent_selects_negative_sampling():
    for options in {"negative": 2}, {"noise_exponent": -1}:
        assert fit(PARAGRAPH, epochs=1, **options).config.loss == "negative"


def test_an_epoch_that_subsampling_leaves_empty_is_no_error():
    losses = fit(PARAGRAPH, sample=2e-5).losses
    assert 0 in losses and max(losses) > 0


def test_a_left_only_window_excludes_right_context():
    sentences = [["a", "b", "end"], ["c", "d", "end"]]
    before, after = (fit(sentences, window=(3, 0), epochs=n) for n in (1, 50))
    assert (before["end"] == after["end"]).all() and (before["a"] != after["a"]).all()


def test_a_huge_window_is_clipped_to_the_session():
    options = {"shrink_window": False, "epochs": 2, "loss": "negative"}
    assert fit(generate_clicks(500), window=10_000, **options) == fit(
        generate_clicks(500), window=2, **options
    )


def test_one_thread_is_deterministic_across_sources_and_processes(python, tmp_path):
    sentences = convert_to_words(generate_clicks(2000, length=6))
    path = tmp_path / "text.txt"
    path.write_text("\n".join(map(" ".join, sentences)))
    options = {"threads": 1, "dim": 20, "loss": "negative", "epochs": 2}
    model = fit(sentences, **options)
    assert model == fit((iter(sentence) for sentence in sentences), **options) != fit(path, seed=1, **options)
    for seed in "1", "2":
        script = f"import fastcbow; fastcbow.fit({str(path)!r}, **{options}).save({str(path)!r} + '.npz')"
        python("-c", script, PYTHONHASHSEED=seed)
        assert fastcbow.load(f"{path}.npz") == model


def test_the_signature_and_the_docstring_show_every_option():
    parameters = inspect.signature(fit).parameters
    assert all(field.name in parameters for field in fields(Config))
    assert all(f"\n{name}: " in inspect.getdoc(fit).replace("\n    ", "\n") for name in parameters)


def test_the_signature_has_exactly_the_typed_options_and_no_catch_all():
    _, *options = inspect.signature(fit).parameters.values()
    assert {option.name: option.annotation for option in options} == FitOptions.__annotations__


@pytest.mark.parametrize(
    "options",
    [
        *({name: 0} for name in ("dim", "window", "epochs", "hidden", "lr", "threads", "max_vocab")),
        *({"window": window} for window in [(0, 0), (1, 2, 3), (-1, 2), 2.0, 10**7]),
        *({"dim": dim} for dim in [True, "300", 10**6]),
        {"negative": 0, "loss": "negative"},
        {"lr": float("nan")},
        {"loss": "sofmax"},
        {"sample": 1},
        {"seed": -1},
        {"shrink_window": "no"},
        {"noise_exponent": float("inf")},
        {"device": "gpu"},
        {"progress": "yes"},
        {"callback": 3},
        {"checkpoint": 3},
        {"combine": "concat", "architecture": "skipgram"},
        {"combine": "sum", "architecture": "skipgram"},
        {"combine": "concat", "window": 10_000},
    ],
    ids=str,
)
def test_a_bad_option_is_named_before_the_corpus_is_read(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        fit(create_unreadable_source(), **options)


@pytest.mark.parametrize(
    ("name", "expected_hint"),
    [("vector_size", "dim"), ("workers", "threads"), ("sg", "skipgram"), ("epohcs", "epochs")],
)
def test_an_unknown_option_name_raises_with_the_equivalent(name, expected_hint):
    with pytest.raises(TypeError, match=f"{name}.*{expected_hint}"):
        fit(create_unreadable_source(), **{name: 1})


@pytest.mark.parametrize(
    ("tokens", "options", "message"),
    [
        ([], {}, "empty"),
        (["a"], {}, "only one token"),
        (["a", "a", "a"], {}, "one word"),
        ([["a"], ["b"]], {}, "no sentence with two tokens"),
        (["a", "b", "c"], {"min_count": 2}, "min_count=2"),
        ([["a", "x"], ["a", "y"], ["b"], ["b"]], {"min_count": 2}, "no sentence has two words left"),
    ],
)
def test_a_corpus_without_training_examples_raises(tokens, options, message):
    with pytest.raises(ValueError, match=message):
        fit(tokens, **options)


@pytest.mark.parametrize("lr", [1e6, 1e29])
@pytest.mark.parametrize(
    "options", [{}, {"loss": "negative"}, {"loss": "hierarchical"}, TUTORIAL_OPTIONS], ids=str
)
def test_divergence_raises_and_names_lr(lr, options):
    with pytest.raises(FloatingPointError, match="lr"):
        fit(PARAGRAPH, **options | {"lr": lr})


@pytest.mark.parametrize(("lr", "has_init"), [(0.3, False), (0.58, True)])
def test_a_finite_loss_above_the_untrained_loss_is_divergence(lr, has_init, tmp_path):
    text = generate_language(200_000)
    options = {"window": 5, "dim": 100, "threads": 1, "sample": 0}
    init = fit(text[:200], epochs=1, **options) if has_init else None
    with pytest.raises(FloatingPointError, match=f"lr={lr}"):
        fit(text, lr=lr, weight_decay=0, epochs=2, init=init, checkpoint=tmp_path / "run.npz", **options)
    assert not (tmp_path / "run.npz").exists()


def test_a_vocabulary_too_large_for_memory_raises(monkeypatch):
    monkeypatch.setattr("fastcbow._support.resources.get_memory_limit", lambda: 50_000)
    with pytest.raises(MemoryError, match=r"need [\d,]+ bytes.*min_count.*max_vocab.*dim"):
        fit(PARAGRAPH)
