"""fastText's supervised models give what `fasttext predict-prob` printed."""

import gzip
import pickle
import struct
import tracemalloc

import numpy as np
import pytest

import fastcbow
from fastcbow.classifier.loading import load_classifier
from tests.fasttext_samples import MODELS, TEXTS, TOPICS, read_predictions, read_sample
from tests.formats.test_fasttext import build_model_bytes

QUANTIZER = struct.pack("<4i", 5, 3, 2, 1)  # dim, nsubq, dsub and lastdsub in plain.ftz
HEADER_OFFSETS = {
    "dim": 8,
    "word_ngrams": 28,
    "loss": 32,
    "buckets": 40,
    "max_n": 48,
    "entries": 64,
    "pruned": 84,
}


@pytest.fixture
def load_bytes(tmp_path):
    def write_and_load(data, name="model.bin"):
        (tmp_path / name).write_bytes(data)
        return load_classifier(tmp_path / name)

    return write_and_load


@pytest.mark.parametrize("name", MODELS)
def test_labels_and_probabilities_match_fasttext(load_bytes, name):
    classifier = load_bytes(read_sample(name))
    predictions = read_predictions(name)
    probabilities = classifier.predict_proba(TEXTS)
    expected = [[row.get(label, 0) for label in classifier.labels] for row in predictions]
    assert probabilities.dtype == np.float32
    np.testing.assert_allclose(probabilities, expected, atol=4e-5)  # fastText adds 1e-5 at each level
    assert classifier.is_multilabel == ("ova" in MODELS[name][1])
    for actual, row in zip(classifier.predict(TEXTS), predictions, strict=True):
        if classifier.is_multilabel:
            assert set(actual) == {label for label in row if row[label] >= 0.5}
        else:
            assert row[actual] == max(row.values())


def test_a_text_has_the_same_result_in_any_form_and_batch(load_bytes, monkeypatch):
    classifier = load_bytes(gzip.compress(read_sample("hs.bin")), "model.bin.gz")
    assert classifier.labels[:3] == list(TOPICS)[:3]
    expected = np.concatenate([classifier.predict_proba([text]) for text in TEXTS])
    monkeypatch.setattr("fastcbow.classifier.base._CHARACTERS_PER_JOB", 50)
    assert np.array_equal(classifier.predict_proba(TEXTS), expected)
    forms = ["boil\nthe rice\n", ["boil", "the", "rice"], "boil the rice </s> cat dog", None, [], "\n"]
    assert np.array_equal(classifier.predict_proba(forms), expected[[0, 0, 0, 3, 3, 3]])
    assert classifier.predict_proba(["\ud800", "x" * 100_000]).sum(axis=1) == pytest.approx(1)


def test_a_tie_in_the_sigmoid_table_goes_to_the_last_label(load_bytes):
    classifier = load_bytes(read_sample("ns.bin"))
    assert classifier.select_labels(np.float32([[1, 0, 1, 0, 0]])) == [classifier.labels[2]]


@pytest.mark.parametrize("name", ["softmax.bin", "cutoff.ftz", "wide.ftz"])
def test_saving_and_pickling_keep_the_probabilities(load_bytes, tmp_path, name):
    classifier = load_bytes(read_sample(name))
    expected = classifier.predict_proba(TEXTS)
    classifier.save(exact := tmp_path / "exact.npz")
    classifier.save(small := tmp_path / "small.npz", dtype="int8")
    for restored in load_classifier(exact), pickle.loads(pickle.dumps(classifier)):
        assert restored.labels == classifier.labels
        assert np.array_equal(restored.predict_proba(TEXTS), expected)
    np.testing.assert_allclose(load_classifier(small).predict_proba(TEXTS), expected, atol=0.03)


@pytest.mark.parametrize("name", ["hs.bin", "cutoff.ftz", "qout.ftz"])
def test_a_truncated_file_is_rejected(load_bytes, name):
    data = read_sample(name)
    for size in [*range(4, len(data), 211), len(data) - 1]:
        with pytest.raises(ValueError, match=r"model\.bin: .*truncated"):
            load_bytes(data[:size])


@pytest.mark.parametrize("name", ["hs.bin", "cutoff.ftz"])
@pytest.mark.parametrize("field", HEADER_OFFSETS)
def test_a_huge_header_field_is_rejected_without_allocating(load_bytes, name, field):
    data = bytearray(read_sample(name))
    struct.pack_into("<q" if field == "pruned" else "<i", data, HEADER_OFFSETS[field], 2**23)
    tracemalloc.start()
    try:
        if (name, field) == ("cutoff.ftz", "buckets"):  # valid, since the file stores only the kept buckets
            assert len(load_bytes(data).predict(TEXTS)) == len(TEXTS)
        else:
            with pytest.raises(ValueError, match=r"model\.bin: "):
                load_bytes(data)
        assert tracemalloc.get_traced_memory()[1] < 2e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("name", "corrupt", "message"),
    [
        ("hs.bin", lambda data: data[:-4] + struct.pack("<f", np.nan), "NaN"),
        ("hs.bin", lambda data: data.replace(b"\0dog\0", b"\0cat\0"), "more than once"),
        ("softmax.bin", lambda data: data[:28] + b"\2" + data[29:], "bucket=0"),
        ("cutoff.ftz", lambda data: data[:40] + struct.pack("<i", 9) + data[44:], "out of range"),
        ("plain.ftz", lambda data: data.replace(QUANTIZER, struct.pack("<4i", 5, 3, 9, 1)), "dsub=9"),
        ("plain.ftz", lambda data: data.replace(QUANTIZER, struct.pack("<4i", 5, 5, 1, 1)), "codes for"),
        ("hs.bin", lambda data: data[8:], "before May 2017"),
        ("hs.bin", lambda _: build_model_bytes(), "no labels: open it with fastcbow.load"),
    ],
)
def test_an_inconsistent_file_is_rejected_with_its_cause(load_bytes, name, corrupt, message):
    with pytest.raises(ValueError, match=message):
        load_bytes(corrupt(read_sample(name)))


def test_load_names_load_classifier_for_a_quantized_file(tmp_path):
    (path := tmp_path / "model.ftz").write_bytes(read_sample("cutoff.ftz"))
    with pytest.raises(ValueError, match="load_classifier"):
        fastcbow.load(path)
