"""A trained model: predictions, blending, and its file."""

import pickle

import joblib
import numpy as np
import pytest

import fastcbow
from fastcbow import fit
from fastcbow.formats import npz
from tests import reference
from tests.samples import PARAGRAPH

MODELS = [
    {},
    {"loss": "negative", "noise_exponent": -1},
    {"loss": "hierarchical", "combine": "sum"},
    {"loss": "softmax", "combine": "concat", "hidden": 9, "optimizer": "adam", "window": (2, 1)},
    {"loss": "negative", "architecture": "skipgram"},
]


@pytest.mark.parametrize("options", MODELS, ids=str)
def test_a_model_round_trips_through_saving_and_pickling(options, tmp_path):
    model = fit(PARAGRAPH, dim=12, epochs=20, **options)
    model.save(tmp_path / "m.npz")
    joblib.dump(model, tmp_path / "m.joblib")
    context = ["birds", "steal", "fruit"]
    assert sum(probability for _, probability in model.predict(context, 999)) == pytest.approx(1)
    for restored in [
        *(fastcbow.load(tmp_path / "m.npz", mmap=mmap) for mmap in (False, True)),
        pickle.loads(pickle.dumps(model)),
        joblib.load(tmp_path / "m.joblib"),
    ]:
        assert (restored, restored.config, restored.losses) == (model, model.config, model.losses)
        assert (restored.counts == model.counts).all()
        assert dict(restored.predict(context)) == pytest.approx(dict(model.predict(context)))


@pytest.mark.parametrize("loss", ["softmax", "hierarchical"])
@pytest.mark.parametrize("options", [{}, {"combine": "concat"}, {"combine": "sum", "hidden": 5}], ids=str)
def test_predict_gives_the_probability_that_training_scores(loss, options):
    engine, oracle = reference.create_engine_and_oracle([range(9)], dim=6, loss=loss, **options)
    arrays = engine.weights.get_parameters() | {"counts": oracle.plan.counts} | oracle.plan.loss.arrays
    probabilities = dict(
        fastcbow.Model.from_arrays(list(range(9)), arrays, oracle.config, [], 1).predict([3, None, 5, 3])
    )
    losses = [oracle.compute_gradients([([(0, 3), (2, 5), (3, 3)], word)], [])[0] for word in range(9)]
    assert [probabilities[word] for word in range(9)] == pytest.approx(np.exp(np.negative(losses)), rel=1e-4)


@pytest.mark.parametrize("loss", ["negative", "hierarchical", "softmax"])
def test_predict_corrects_for_negative_sampling_and_subsampling(loss):
    """Where the context says nothing, the best prediction is the word counts."""
    tokens = np.random.default_rng(0).choice(6, 100_000, p=[0.6, 0.2, 0.1, 0.05, 0.03, 0.02])
    model = fit(tokens, dim=8, loss=loss, sample=0.01, weight_decay=0)  # decay flattens predictions
    assert [dict(model.predict([1, 2, 3, 4]))[word] for word in model] == pytest.approx(
        model.counts / 1e5, rel=0.2
    )


def test_predict_beats_word_counts_on_held_out_text():
    rng = np.random.default_rng(0)
    sentences = rng.zipf(1.5, (8200, 1)) % 30 * 20 + rng.zipf(1.5, (8200, 5)) % 20
    model = fit(sentences[200:], dim=50, loss="negative")
    held_out = [s for s in sentences[:200].tolist() if all(word in model for word in s)]
    model_score = np.mean([np.log(dict(model.predict(s[:2] + s[3:], 999))[s[2]]) for s in held_out])
    counts = np.mean([np.log(model.counts[model.index[s[2]]] / model.counts.sum()) for s in held_out])
    assert model_score > counts + 1


def test_predict_rejects_an_invalid_context():
    model = fit(PARAGRAPH, dim=4, combine="concat", epochs=1)
    with pytest.raises(ValueError, match="2 words before"):
        model.predict(["birds"])
    with pytest.raises(ValueError, match="at least one"):
        model.predict([None] * 4)
    with pytest.raises(KeyError, match="bird"):
        model.predict(["bird", None, None, None])


def test_blend_adds_the_centered_output_rows(tmp_path):
    model = fit(PARAGRAPH, dim=5, epochs=5)
    model.save(tmp_path / "m.npz")
    output = np.load(tmp_path / "m.npz")["output"][:, 0]
    inner, outer = (
        m / np.linalg.norm(m, axis=1, keepdims=True) for m in (model.vectors, output - output.mean(0))
    )
    assert model.blend().vectors == pytest.approx(inner + 0.3 * outer, abs=1e-5)
    with pytest.raises(ValueError, match="hierarchical"):
        fit(PARAGRAPH, dim=5, epochs=1, loss="hierarchical").blend()


@pytest.mark.parametrize(
    ("name", "corrupt_array"),
    [
        ("output", lambda array: array[:-1]),
        ("counts", np.negative),
        ("tree_words", lambda array: array + 1000),
        ("tree_nodes", np.zeros_like),
    ],
)
def test_inconsistent_arrays_are_rejected(name, corrupt_array, tmp_path):
    fit(PARAGRAPH, dim=4, epochs=1, loss="hierarchical").save(path := tmp_path / "m.npz")
    arrays = dict(np.load(path))
    np.savez(path, **arrays | {name: corrupt_array(arrays[name])})
    with pytest.raises(ValueError, match=r"corrupt|Huffman tree"):
        fastcbow.load(path)


@pytest.mark.parametrize(
    ("name", "probability"), [("softmax", 0.99906), ("negative", 0.50175), ("hierarchical", 0.52582)]
)
def test_a_format_1_file_loads_completely(name, probability, request):
    """The files hold fit("a b c d e f".split() * 9, dim=4, loss=name, ...), and must never be regenerated."""
    model = fastcbow.load(request.path.parent / "saved" / f"format-1-{name}.npz")
    assert (model.words, model.counts.tolist(), model.config.loss) == (list("abcdef"), [9] * 6, name)
    assert len(model.losses) == model.config.epochs
    assert model.predict(list("abde"))[0][1] == pytest.approx(probability, abs=1e-4)
    assert fit(list("abcdefg"), init=model, epochs=1).words == list("abcdefg")


def test_a_format_2_file_loads_completely(request):
    """The file has a tokenizer, lower-casing, a phrase and subwords, and must never be regenerated."""
    model = fastcbow.load(request.path.parent / "saved" / "format-2-subwords.npz")
    assert model.tokenize("New York, NY") == ["new_york", "ny"] and model.config.subwords == (3, 6)
    assert model["yorker"].tolist() == pytest.approx([-0.01949, 0.196984, -0.226373, 0.18663], abs=1e-6)
    assert fit(["In New York", "In Rome"], init=model, epochs=1).words == [*model.words, "in", "rome"]


def test_a_model_from_before_weight_decay_has_none(request):
    model = fastcbow.load(request.path.parent / "saved" / "format-1-negative.npz")
    assert (model.config.weight_decay, model.config.freeze) == (0, False)


def test_an_option_from_a_later_version_is_not_reported_as_corruption(tmp_path):
    fit(PARAGRAPH, dim=4, epochs=1).save(path := tmp_path / "m.npz")
    words, matrix, arrays, meta = npz.read_npz(path)
    for change in {"sparkle": 1}, {"loss": "contrastive"}:
        npz.write_npz(path, words, matrix, arrays, meta | {"config": meta["config"] | change})
        with pytest.raises(ValueError, match="saved by a newer version"):
            fastcbow.load(path)


def test_an_excluded_word_names_min_count_in_its_error():
    with pytest.raises(KeyError, match=r"min_count=2[^?]*$"):
        fit([["p10", "p11"], ["p10", "p11", "p12"]], min_count=2)["p12"]


def test_a_pickle_of_the_first_release_opens(request):
    """The file holds the model of format-1-hierarchical.npz, as release 0.1 pickled it after a query."""
    saved = request.path.parent / "saved"
    model = pickle.loads((saved / "release-0.1-model.pickle").read_bytes())
    loaded = fastcbow.load(saved / "format-1-hierarchical.npz")
    assert model == loaded and model.config == loaded.config
    assert model.predict(list("abde")) == loaded.predict(list("abde"))
    assert fit(list("abcdefg"), init=model, epochs=1).most_similar("a")
