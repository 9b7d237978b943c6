import pickle

import numpy as np
import pytest

import fastcbow
from tests.samples import build_ordered_sentences, measure_order_accuracy

OPTIONS = {"window": 1, "dim": 32, "loss": "negative", "sample": 0, "epochs": 8, "threads": 1}


@pytest.fixture(scope="module")
def model():
    return fastcbow.fit(build_ordered_sentences(), combine="positional", **OPTIONS)


def test_gains_learn_what_only_the_order_of_the_context_shows(model):
    assert measure_order_accuracy(model) == 1
    assert measure_order_accuracy(fastcbow.fit(build_ordered_sentences(), **OPTIONS)) <= 0.5


@pytest.mark.parametrize("options", [{"subwords": True}, {"threads": 2}, {"is_fixed_point": True}], ids=str)
def test_gains_learn_with_subwords_threads_and_16_bit_weights(options, monkeypatch):
    options = OPTIONS | options
    monkeypatch.setattr("fastcbow.planning.plan._THREAD_WORK", 1)
    if options.pop("is_fixed_point", False):
        monkeypatch.setattr("fastcbow.planning.defaults.get_fixed_point_range", lambda *_: 32)
    trained = fastcbow.fit(build_ordered_sentences(), combine="positional", **options)
    assert trained.config.threads == options["threads"]
    assert measure_order_accuracy(trained) == 1


def test_gains_survive_save_pickle_top_and_a_warm_start(model, tmp_path):
    model.save(tmp_path / "model.npz")
    loaded = fastcbow.load(tmp_path / "model.npz")
    assert loaded.predict(["w0", "w1"]) == model.predict(["w0", "w1"])
    warm_started = fastcbow.fit(build_ordered_sentences()[:20], init=loaded, epochs=1)
    for copy in pickle.loads(pickle.dumps(model)), model.top(len(model)), warm_started:
        assert copy.config.combine == "positional"
        assert measure_order_accuracy(copy) == 1


def test_a_resumed_checkpoint_is_bitwise_identical(model, tmp_path):
    options = OPTIONS | {"combine": "positional", "checkpoint": tmp_path / "checkpoint.npz"}
    fastcbow.fit(build_ordered_sentences(), callback=lambda partial: len(partial.losses) == 3, **options)
    np.testing.assert_array_equal(fastcbow.fit(build_ordered_sentences(), **options).vectors, model.vectors)


def test_predict_needs_every_position(model):
    assert len(model.predict(["w0", None], topn=3)) == 3
    with pytest.raises(ValueError, match="combine='positional' needs 1 words before"):
        model.predict(["w0"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"architecture": "skipgram"}, "skipgram"),
        ({"window": 1000}, "lower window"),
        ({"device": "cuda"}, "cuda"),
    ],
)
def test_unsupported_options_raise(options, message):
    with pytest.raises(ValueError, match=f"{message}.*positional|positional.*{message}"):
        fastcbow.fit(["a", "b"], combine="positional", **options)
