import numpy as np
import pytest
from click.testing import CliRunner

import fastcbow
from fastcbow import Vectors, load
from fastcbow.cli.commands import main
from fastcbow.formats.quantization import dequantize_matrix, quantize_arrays

MATRIX = np.random.default_rng(0).normal(size=(300, 1000)).astype(np.float32)
VECTORS = Vectors(range(300), MATRIX)


@pytest.fixture(scope="module")
def model():
    texts = ["The cat sat on the mat.", "The dog sat on the log."] * 5
    corpus = fastcbow.Corpus(texts, tokenizer="words", lowercase=True)
    return fastcbow.fit(corpus, dim=16, epochs=2, subwords=True)


@pytest.mark.parametrize(("dtype", "itemsize", "tolerance"), [("float16", 2, 2**-11), (np.int8, 1, 1 / 253)])
def test_a_smaller_file_loads_as_float32_within_half_a_step(tmp_path, dtype, itemsize, tolerance):
    VECTORS.save(path := tmp_path / "a.npz", dtype=dtype)
    loaded = load(path)
    assert path.stat().st_size < 1.02 * itemsize * MATRIX.size
    assert loaded.vectors.dtype == np.float32
    assert (abs(loaded.vectors - MATRIX).max(1) <= tolerance * abs(MATRIX).max(1)).all()
    assert load(path, limit=7) == loaded.top(7)
    assert len(load(path, limit=0)) == 0
    with pytest.raises(ValueError, match=r"mmap=True needs float32.*without mmap"):
        load(path, mmap=True)


def test_int8_scales_each_row_over_the_whole_range_of_float32():
    magnitudes = np.float32([0, 1e-44, 1e-30, 1, 1e30, np.finfo(np.float32).max])
    matrix = magnitudes[:, None, None] * np.float32([[1, -0.5], [0.25, 0]])
    stored = quantize_arrays({"output": matrix, "bias": magnitudes}, "int8")
    assert stored["bias"] is magnitudes
    restored = dequantize_matrix("output", stored["output"], stored["output_scales"])
    np.testing.assert_allclose(restored, matrix, rtol=0.02, atol=1e-43)


@pytest.mark.parametrize("dtype", ["float16", "int8"])
def test_a_quantized_model_keeps_its_layers_and_subwords(tmp_path, model, dtype):
    model.save(path := tmp_path / "a.npz", dtype=dtype)
    with np.load(path) as archive:
        assert {archive[name].dtype.name for name in ("vectors", "output", "subwords")} == {dtype}
    loaded = load(path)
    assert loaded.config == model.config
    assert loaded.similarity("cats", model["cats"]) > 0.999
    assert dict(loaded.predict(["the", "sat"])) == pytest.approx(
        dict(model.predict(["the", "sat"])), abs=0.01
    )


def test_vectors_only_keeps_the_counts_tokenizer_and_subwords(tmp_path, model):
    model.save(path := tmp_path / "a.npz", vectors_only=True)
    with np.load(path) as archive:
        assert "output" not in archive
    loaded = load(path, mmap=True)
    assert type(loaded) is Vectors
    assert np.array_equal(loaded.embed(["The CATS sat!"], "sif"), model.embed(["The CATS sat!"], "sif"))


def test_convert_takes_dtype_and_vectors_only(tmp_path, model):
    model.save(source := tmp_path / "model.npz")
    model.save(expected := tmp_path / "expected.npz", dtype="int8", vectors_only=True)
    arguments = ["convert", str(source), str(output := tmp_path / "a.npz"), "--dtype=int8", "--vectors-only"]
    assert CliRunner().invoke(main, arguments).exit_code == 0
    assert output.read_bytes() == expected.read_bytes()


@pytest.mark.parametrize(
    ("name", "value", "dtype", "message"),
    [
        ("a.npz", 1, "int4", "dtype must be one of"),
        ("a.npz", 1, None, "dtype must be one of"),
        ("a.bin", 1, "int8", 'dtype="int8" needs an .npz'),
        ("a.npz", 1e5, "float16", "outside the range of float16"),
        ("a.npz", 1e-9, "float16", "outside the range of float16"),
    ],
)
def test_an_unusable_dtype_raises_before_writing(tmp_path, name, value, dtype, message):
    with pytest.raises(ValueError, match=message):
        Vectors(["a"], [[value]]).save(tmp_path / name, dtype=dtype)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    "scales", [None, np.float32([1]), np.float32([1, -1]), np.float32([1, 3e38]), [1, 2]]
)
def test_missing_or_invalid_scales_are_rejected(tmp_path, scales):
    Vectors(["a", "b"], np.eye(2)).save(path := tmp_path / "a.npz", dtype="int8")
    with np.load(path) as archive:
        members = dict(archive) | {"vectors_scales": scales}
    np.savez(path, **{name: array for name, array in members.items() if array is not None})
    with pytest.raises(ValueError, match="corrupt"):
        load(path)
