"""fastText's models, from the program itself and from a writer that follows its source."""

import gzip
import pickle
import shutil
import struct
import subprocess
import tracemalloc
from itertools import pairwise

import numpy as np
import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

from fastcbow import cli, fit, load
from fastcbow.language import ngrams

VOCABULARY = ["</s>", "the", "cats", "naïve", "图书馆", "кошка", "😀x", "a"]
OOV_WORDS = ["cat", "图书", "é", "кошки", "zzzzzzzzzzzz"]
BUCKETS, DIM = 97, 5
MATRIX = np.random.default_rng(0).normal(size=(len(VOCABULARY) + BUCKETS, DIM)).astype("<f4")


def compute_reference_hashes(word, min_n, max_n):
    padded_word, hashes = f"<{word}>", []
    for start in range(len(padded_word) * (word != "</s>")):
        for stop in range(start + min_n, min(start + max_n, len(padded_word)) + 1):
            if stop - start > 1 or 0 < start < len(padded_word) - 1:
                hash_value = 2166136261
                for byte in padded_word[start:stop].encode():
                    hash_value = (hash_value ^ (byte - 256 * (byte > 127)) % 2**32) * 16777619 % 2**32
                hashes.append(hash_value)
    return hashes


def compute_expected_vector(word):
    rows = [VOCABULARY.index(word)] if word in VOCABULARY else []
    return MATRIX[
        rows + [len(VOCABULARY) + hash_value % BUCKETS for hash_value in compute_reference_hashes(word, 2, 4)]
    ].mean(axis=0)


def build_model_bytes(has_magic=True, words=VOCABULARY, buckets=BUCKETS, is_quantized=False, max_n=4):
    head = struct.pack("<12id3iq", DIM, 5, 5, 1, 5, 1, 2, 1, buckets, 2, max_n, 100, 1e-4, 8, 8, 0, 99)
    entries = (
        word.encode("utf-8", "surrogateescape") + struct.pack("<xqb", 9 - index, 0)
        for index, word in enumerate(words)
    )
    start = struct.pack("<2i", 793712314, 12) + head + struct.pack("<q", -1) if has_magic else head
    flag = bytes([is_quantized]) * has_magic
    input_ = flag + struct.pack("<2q", len(words) + buckets, DIM) + MATRIX.tobytes()
    return start + b"".join(entries) + input_ + flag + struct.pack("<2q", 8, DIM) + bytes(4 * 8 * DIM)


@pytest.fixture
def path(tmp_path):
    (tmp_path / "model.bin").write_bytes(build_model_bytes())
    return tmp_path / "model.bin"


@given(st.lists(st.text(st.characters(codec="utf-8"), max_size=9)), st.integers(1, 4), st.integers(0, 4))
def test_ngram_hashes_match_the_reference(words, min_n, extra_length):
    hashes, offsets = ngrams.hash_ngrams(ngrams.encode_words(words), min_n, min_n + extra_length)
    actual = [hashes[start:stop].tolist() for start, stop in pairwise(offsets)]
    assert actual == [compute_reference_hashes(word, min_n, min_n + extra_length) for word in words]


@pytest.mark.parametrize("has_magic", [True, False])
@pytest.mark.parametrize("mmap", [True, False])
def test_vocabulary_and_oov_words_get_the_mean_of_their_rows(path, has_magic, mmap):
    path.write_bytes(build_model_bytes(has_magic))
    vectors, expected = (
        load(path, mmap=mmap),
        np.array(list(map(compute_expected_vector, VOCABULARY + OOV_WORDS))),
    )
    assert vectors.words == VOCABULARY and "cat" not in vectors and "subwords" in repr(vectors)
    np.testing.assert_allclose(lazily := vectors[VOCABULARY + OOV_WORDS], expected, atol=1e-6)
    assert vectors.embed(["cats cat"]).any() and vectors.top(2).words == VOCABULARY[:2]
    assert "_matrix" not in vars(vectors)
    assert (vectors.vectors == lazily[:8]).all() and not vectors.vectors.flags.writeable
    assert len(vectors.most_similar("cat")) == 8


def test_subwords_survive_limit_compression_saving_and_pickling(path, tmp_path):
    (compressed := tmp_path / "model.bin.gz").write_bytes(gzip.compress(path.read_bytes()))
    load(path, mmap=True).save(saved := tmp_path / "model.npz")
    limited = [load(path, limit=3), load(path, limit=3, mmap=True), load(saved, limit=3)]
    for restored in [
        load(compressed),
        load(saved),
        pickle.loads(pickle.dumps(load(path, mmap=True))),
        *limited,
    ]:
        np.testing.assert_allclose(
            restored[["cats", "cat"]],
            [compute_expected_vector("cats"), compute_expected_vector("cat")],
            atol=1e-6,
        )
    assert all(restored.words == VOCABULARY[:3] for restored in limited)


def test_a_fasttext_model_serves_as_a_warm_start(path):
    pretrained = load(path)
    model = fit([["the", "cats", "dogs"]] * 9, init=pretrained, freeze=True)
    assert (
        model.config.subwords == (2, 4)
        and (model[VOCABULARY] == pretrained.vectors).all()
        and model["dog"].any()
    )


def test_a_model_without_n_grams_knows_only_its_words(path):
    path.write_bytes(build_model_bytes(max_n=0))
    assert (load(path).vectors == MATRIX[:8]).all()
    with pytest.raises(KeyError, match="cats"):
        load(path)["cat"]


def test_an_undecodable_word_keeps_the_n_grams_of_its_bytes(path):
    path.write_bytes(build_model_bytes(words=[*VOCABULARY[:3], "na\udcc3", *VOCABULARY[4:]]))
    with pytest.raises(ValueError, match=r'row 4 .*errors="replace"'):
        load(path)
    assert (load(path, errors="replace").vectors == load(path, errors="surrogateescape").vectors).all()


def test_a_quantized_model_is_rejected(path):
    path.write_bytes(build_model_bytes(is_quantized=True))
    with pytest.raises(ValueError, match="quantized"):
        load(path)


def test_a_truncated_or_corrupt_file_is_rejected_in_bounded_memory(path):
    original = build_model_bytes()
    corrupt_files = [
        original[:index] + b"\xff\xff\xff\x7f" + original[index + 4 :] for index in (4, 8, 40, 48, 64, 68)
    ]
    tracemalloc.start()
    for data in [
        *(original[:size] for size in range(4, len(original), 23)),
        *corrupt_files,
        build_model_bytes(buckets=2**31 - 9),
    ]:
        path.write_bytes(data)
        with pytest.raises(ValueError, match=r"model\.bin: .*(fastText|n-grams)"):
            load(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2e6


@pytest.mark.skipif(not shutil.which("fasttext"), reason="no fasttext")
@pytest.mark.parametrize("options", ["cbow", "skipgram -minn 1 -maxn 3", "supervised -minn 2 -maxn 5"])
def test_the_vectors_are_those_that_fasttext_prints(tmp_path, options):
    def run_fasttext(command, **run_options):
        return subprocess.run(
            ["fasttext", *command.split()], cwd=tmp_path, check=True, capture_output=True, **run_options
        )

    (tmp_path / "text").write_text(f"__label__x {' '.join(VOCABULARY[1:])}\n" * 20, "utf-8")
    run_fasttext(f"{options} -dim 8 -bucket 500 -minCount 1 -thread 1 -input text -output ft")
    printed = run_fasttext(
        "print-word-vectors ft.bin", input="\n".join(VOCABULARY + OOV_WORDS), encoding="utf-8"
    ).stdout
    rows = [list(map(float, line.split()[1:])) for line in printed.splitlines()]
    np.testing.assert_allclose(load(tmp_path / "ft.bin")[VOCABULARY + OOV_WORDS], rows, rtol=1e-3, atol=1e-7)
    if "supervised" in options:
        run_fasttext("quantize -input text -output ft")
        with pytest.raises(ValueError, match="quantized"):
            load(tmp_path / "ft.ftz")


def test_a_real_model_has_the_vectors_of_its_vec_file(data):
    model, plain = (load(data / "formats" / f"crime-and-punishment.{suffix}") for suffix in ("bin", "vec"))
    assert model.words == plain.words
    np.testing.assert_allclose(model.vectors, plain.vectors, rtol=1e-3, atol=1e-6)


def test_a_model_is_not_replaced_by_its_words_alone(path):
    with pytest.raises(ValueError, match="would lose its subwords"):
        load(path).save(path)
    command = f"train missing.txt --init {path} -o {path}"
    assert "would lose its subwords" in CliRunner().invoke(cli.main, command.split()).stderr
    assert path.read_bytes() == build_model_bytes()


@pytest.mark.parametrize("mode", [1, 2])
def test_a_floret_model_is_identified_in_the_error(path, mode):
    data = build_model_bytes()
    path.write_bytes(data[:52] + struct.pack("<2i", mode, 2) + data[52:])  # after maxn: mode and hashCount
    with pytest.raises(ValueError, match=r"floret model.*\.vec"):
        load(path)


def test_buckets_without_character_n_grams_are_not_kept(path):
    path.write_bytes(build_model_bytes(max_n=0))
    assert load(path)._word_matrix.base.shape == (len(VOCABULARY), DIM)
