"""The row formats, through `load` and `save`."""

import gzip
import pickle
import shutil
import subprocess
import tarfile
import tracemalloc

import numpy as np
import pytest
from gensim.models import KeyedVectors
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from fastcbow import Vectors, load
from fastcbow.formats import binary, rows, text

TWO = Vectors(["cat", "苹果"], [[0.5, -1.25], [3, 1e-5]])
CAT, APPLE = b"cat " + TWO["cat"].tobytes(), "苹果 ".encode() + TWO["苹果"].tobytes()
TEXT = "2 2\ncat 0.5 -1.25\n苹果 3 1e-05\n"
NAMES = {"npz": "a.npz", "binary": "a.bin", "text": "a.vec", "glove": "a.txt", "projector": "a.tsv"}


@pytest.fixture(params=["python", "kernel"])
def parser(request, monkeypatch):
    if request.param == "kernel":
        monkeypatch.setattr(text, "KERNEL_MIN_ELEMENTS", 0)


@pytest.fixture
def write_file(tmp_path):
    def write_file(content, name="a.txt"):
        content = content.encode() if isinstance(content, str) else content
        (tmp_path / name).write_bytes(gzip.compress(content) if name.endswith(".gz") else content)
        return tmp_path / name

    return write_file


def assert_identical(actual, words, matrix):
    assert actual.words == words and actual.vectors.tobytes() == matrix.tobytes()


@st.composite
def generate_vectors(draw):
    word = st.text(st.characters(codec="utf-8", exclude_characters=" \t\r\n\ufeff"), min_size=1).filter(
        str.strip
    )
    words = draw(st.lists(word | st.integers().map(str), min_size=1, max_size=6, unique=True))
    numbers = st.floats(width=32, allow_nan=False, allow_infinity=False)
    return Vectors(words, draw(arrays(np.float32, (len(words), draw(st.integers(1, 5))), elements=numbers)))


@pytest.mark.parametrize("format", NAMES)
@settings(suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow], max_examples=40)
@given(generate_vectors(), st.sampled_from(["", ".gz", ".bz2", ".xz"]), st.none() | st.integers(0, 7))
def test_every_format_round_trips(tmp_path, format, vectors, codec_suffix, limit):
    vectors.save(path := tmp_path / (NAMES[format] + codec_suffix), "glove" if format == "glove" else None)
    assert_identical(load(path, limit=limit), vectors.words[:limit], vectors.vectors[:limit])


@pytest.mark.parametrize("format", ["binary", "text", "glove"])
def test_files_round_trip_through_gensim(tmp_path, format, parser, monkeypatch):
    for module in (binary, text):
        monkeypatch.setattr(module, "BLOCK_BYTES", 1000)
    monkeypatch.setattr("fastcbow._support.arrays._BLOCK", 250)
    rng = np.random.default_rng(0)
    words = ["a\u3000b", "\xa0", "苹果", "tab\t", *map(str, range(200))]
    actual = Vectors(words, rng.normal(size=(204, 30)) * 10.0 ** rng.integers(-12, 12, (204, 30)))
    actual.save(path := str(tmp_path / "vectors"), format)
    expected = KeyedVectors.load_word2vec_format(path, binary=format == "binary", no_header=format == "glove")
    assert_identical(actual, expected.index_to_key, expected.vectors)
    expected.save_word2vec_format(path, binary=format == "binary", write_header=format != "glove")
    assert_identical(load(path), words, actual.vectors)


@pytest.mark.skipif(not shutil.which("fasttext"), reason="no fasttext")
def test_a_vec_file_from_fasttext_loads_as_in_gensim(write_file, tmp_path, parser):
    corpus = write_file("the cat sat on the 垫子 and a\u3000dog\n" * 20)
    options = f"-dim 7 -bucket 10 -minCount 1 -thread 1 -epoch 1 -input {corpus.name} -output ft"
    subprocess.run(["fasttext", "cbow", *options.split()], cwd=tmp_path, check=True, capture_output=True)
    expected = KeyedVectors.load_word2vec_format(str(tmp_path / "ft.vec"))
    assert_identical(load(tmp_path / "ft.vec"), expected.index_to_key, expected.vectors)


def test_other_tools_files_load_as_in_gensim_or_raise(data, parser):
    directory = data / "formats"
    for name in [
        "crime-and-punishment.vec",
        "euclidean_vectors.bin",
        "high_precision.kv.bin",
        "high_precision.kv.txt",
        "test_glove.txt",
    ]:
        options = {"binary": name.endswith(".bin"), "no_header": "glove" in name}
        expected = KeyedVectors.load_word2vec_format(str(directory / name), **options)
        assert_identical(load(directory / name), expected.index_to_key, expected.vectors)
    for name, message in [
        ("word2vec_3.3", "pickle"),
        ("pretrained.vec", "declares 3 rows"),
        (truncated := "w2v_keyedvectors_load_test.modeldata", 'row 1 .*errors="replace"'),
    ]:
        with pytest.raises(ValueError, match=message):
            load(directory / name)
    assert load(directory / truncated, errors="replace").words == [
        "ありがとう\ufffd",
        "どういたしまして\ufffd",
    ]


@pytest.mark.parametrize("name", ["a.txt", "a.bin", "a.tsv", "a.model.gz"])
@pytest.mark.parametrize(
    "content",
    [
        TEXT.replace("\n", " \n"),
        TEXT.replace("\n", " \r\n"),
        TEXT.replace("\n", "\r"),
        TEXT.replace(" ", "   "),
        "\ufeff" + TEXT.rstrip(),
        TEXT.replace("\n", "\n\n"),
        TEXT[4:],
        "\ufeffcat +.5 -125E-2\n苹果 3. 0.00001000000000000000000000",
        b"2 2\n" + CAT + APPLE,
        b"2 2\n" + CAT + b"\n" + APPLE + b"\n",
        b"2 2\r\n" + CAT + b"\r\n" + APPLE + b"\r\n",
        "cat\t0.5 -1.25\n苹果\t3 1e-05\n",
        "2 2\ncat\t 0.5 -1.25\r\n苹果 \t3 1e-05 \r\n",
        "cat 0.5\t-1.25\n苹果 3.0\t1e-05\n",
        TEXT.replace(" ", "\t"),
        TEXT[4:].replace(" ", "\t").replace("\n", "\t\n"),
    ],
    ids=range(16),
)
def test_common_layout_variants_load_identically(write_file, content, name, parser):
    assert load(write_file(content, name)) == TWO


@pytest.mark.parametrize("encoding", ["gb18030", "utf-16", "utf-16-be", "utf-32"])
def test_other_encodings_load_only_when_named(write_file, encoding):
    path = write_file(TEXT.encode(encoding))
    assert load(path, encoding=encoding) == TWO
    with pytest.raises(ValueError, match="encoding="):
        load(path)


@pytest.mark.parametrize("head", ["", "4 2\n"])
@pytest.mark.parametrize("separator", [" ", "\t"])
def test_a_tab_ends_a_word_whatever_it_holds(write_file, parser, head, separator):
    words = ["ENTITY/Apollo 11", "Web 2.0", "7", "oak"]
    content = head + "".join(f"{word}\t0.5{separator}2\n" for word in words)
    assert load(write_file(content)) == Vectors(words, [[0.5, 2]] * 4)


def test_tabs_in_words_are_saved_only_where_they_read_back(tmp_path):
    (few := Vectors(["a\t1", "b", "c"], np.eye(3))).save(path := tmp_path / "a.txt")
    with pytest.raises(ValueError, match="tabs"):
        few.top(1).save(path)
    assert load(path) == few


@pytest.mark.parametrize("ending", [b"", b"\n"])
@pytest.mark.parametrize("dim", [3, 50])
def test_binary_words_may_contain_spaces(write_file, monkeypatch, dim, ending):
    monkeypatch.setattr(binary, "BLOCK_BYTES", 4000)
    words = ["red giant", "sun", "red oak", "a b", " ", "红 巨星", "to be or not", "end "]
    words += [f"{'item ' * (row % 97 == 0)}w{row}" for row in range(1000)] + ["white dwarf"]
    vectors = Vectors(words, np.random.default_rng(0).normal(size=(len(words), dim)))
    content = b"".join(word.encode() + b" " + row.tobytes() + ending for word, row in vectors.items())
    path = write_file(b"%d %d\n" % (len(words), dim) + content)
    assert load(path) == load(path, errors="replace") == vectors and load(path, limit=1) == vectors.top(1)


def test_numbers_that_look_like_the_rest_of_a_word_stay_numbers(write_file):
    matrix = np.frombuffer(b"a ??" * 4, "<f4").reshape(2, 2)
    path = write_file(b"2 2\ncat " + matrix[0].tobytes() + b"elephant " + matrix[1].tobytes(), "a.bin")
    assert load(path) == Vectors(["cat", "elephant"], matrix)


@pytest.mark.parametrize("limit", [None, 2, 3])
def test_gloves_header_does_not_count_its_last_row(write_file, limit):
    assert load(write_file(TEXT + "<unk> 1 2\n"), limit=limit).words == ["cat", "苹果", "<unk>"][:limit]


@pytest.mark.parametrize("format", [None, "glove"])
@pytest.mark.parametrize("name", ["a.tar", "a.tar.gz", "a.tgz"])
def test_an_archive_is_named_as_one(write_file, tmp_path, name, format):
    with tarfile.open(tmp_path / name, "w:gz" if "gz" in name else "w") as archive:
        archive.add(write_file(TEXT), "a.txt")
    with pytest.raises(ValueError, match="this is a tar archive: unpack"):
        load(tmp_path / name, format=format)


def test_a_lone_carriage_return_stays_in_its_word(write_file, parser):
    assert load(write_file("2 1\na\rb 1\nc 2\n")).words == ["a\rb", "c"]


def test_glove_words_with_spaces_stay_whole(write_file, parser):
    words = ["route 66", ". . .", "at name@domain.com", "a\u3000b", "\xa0", "7"]
    assert load(write_file("".join(f"{word} 1 2\n" for word in words))) == Vectors(words, [[1, 2]] * 6)


@pytest.mark.parametrize(
    "content", ["3 2\ncat 0.5 -1.25\ncat 9 9\n苹果 3 1e-5", b"3 2\n" + CAT + b"cat " + bytes(8) + APPLE]
)
def test_the_first_of_a_repeated_word_wins(write_file, content):
    with pytest.warns(UserWarning, match="'cat' occurs more than once") as caught:
        assert load(write_file(content)) == TWO
    assert caught[0].filename == __file__


@pytest.mark.parametrize("content", [TEXT.encode(), b"2 2\n" + CAT + APPLE])
def test_a_truncated_character_needs_errors_replace(write_file, content, parser):
    path = write_file(content.replace("果".encode(), "果".encode()[:2]))
    with pytest.raises(ValueError, match=r'row 2 .*errors="replace"'):
        load(path)
    assert load(path, errors="replace").words == ["cat", "苹\ufffd"]


@pytest.mark.parametrize("name", ["a.txt", "a.txt.gz"])
@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        ("3" + TEXT[1:], "truncated"),
        (b"2 2\n" + CAT + APPLE[:-1], "truncated"),
        ("1" + TEXT[1:], "more rows"),
        (b"1 2\n" + CAT + APPLE, "has data after"),
        ("9000000000000 2\ncat 1 2\n", "9,000,000,000,000 rows"),
        (b"9000000000000 2\n" + CAT, "9,000,000,000,000 rows"),
        ("1000 100000\n" + "a 1\n" * 1000, "truncated|row 1"),
        ("1 9000000000000\ncat 1 2\n", "from 1 to"),
        (TEXT.replace(" -1.25", ""), "row 1 should be a word and 2 numbers"),
        (TEXT.replace("-1.25", "1 2"), "row 1 .* ends in 3"),
        (TEXT.replace("0.5", "0,5"), "row 1 .*0,5"),
        (TEXT[4:].replace(" ", ";"), "spaces between"),
        (TEXT.replace("1e-05", "nan"), "row 2 .* NaN"),
        (TEXT.replace("1e-05", "1e39"), "row 2 .* beyond float32"),
        ("Just some prose.\n", "row 1"),
        (b"\xba\x16\x4f\x2f\x0c\0\0\0", r"fastText model is truncated"),
        (pickle.dumps({}), "pickle.*save_word2vec_format"),
        (gzip.compress(b"1 2"), "compressed"),
        (b"\x28\xb5\x2f\xfd\0", "Zstandard"),
        (np.linspace(0, 1, 99).tobytes(), "binary data, not text"),
        ((b"2 2\n" + CAT + APPLE).replace(b" \0", b"\t\0"), "a word and a space"),
        ("2 2\ncat\t1 2 3\ndog\t1 2 3\n", "row 1 .* ends in 3"),
        ("cat\t1\t2\ndog\t1\t2\t3\n", "row 2 .* ends in 3"),
        ("1 2\napollo 11 0.5 0.25\n", "a word with a space"),
        ("0.5 0.25\n1.5 2.5\n", "whose words must be in"),
        ("\t0\t1\t2\ncat\t0.5\t2\t3\n", "numbers the columns"),
        (TEXT + "<unk> 0 0\ndog 0 0\n", "more rows"),
    ],
    ids=range(28),
)
def test_malformed_files_are_rejected_in_bounded_memory(write_file, content, message, name):
    path = write_file(content, name)
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=f"{name}: .*({message})"):
            load(path)
        assert tracemalloc.get_traced_memory()[1] < 30e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("format", ["binary", "text"])
def test_a_row_over_the_limit_is_rejected(write_file, format):
    with pytest.raises(ValueError, match="row 1 is over the limit"):
        load(write_file(b"1 1\n" + b"a" * (rows.MAX_ROW_LENGTH + 1)), format=format)


@pytest.mark.parametrize("name", ["a.bin", "a.txt", "a.bin.gz", "a.txt.gz"])
def test_limit_reads_only_the_start_of_a_truncated_file(tmp_path, name):
    vectors = Vectors(map(str, range(3000)), np.random.default_rng(0).random((3000, 100)))
    vectors.save(path := tmp_path / name)
    path.write_bytes(path.read_bytes()[:500_000])
    assert load(path, limit=10) == vectors.top(10)
    with pytest.raises(ValueError, match=f"{name}: .*truncated"):
        load(path)


@pytest.mark.parametrize("format", ["binary", "text", "glove"])
@pytest.mark.parametrize("word", ["new york", "", "a\nb", "\ud800"], ids=ascii)
def test_a_word_that_would_not_round_trip_is_rejected_before_writing(tmp_path, format, word):
    with pytest.raises(ValueError, match="cannot store the word") as caught:
        Vectors(["a", word], np.eye(2)).save(tmp_path / "a", format)
    assert repr(word) in str(caught.value) and not list(tmp_path.iterdir())


def test_projector_format_writes_tensor_and_metadata_files(tmp_path):
    Vectors(["new york", "7"], [[1, 0.1], [-2, 0]]).save(path := tmp_path / "a.tsv")
    assert path.read_text() == "1.0\t0.1\n-2.0\t0.0\n"
    assert (tmp_path / "a_metadata.tsv").read_text() == "new york\n7\n"
    (tmp_path / "a_metadata.tsv").write_text("one\n")
    with pytest.raises(ValueError, match="one for each word"):
        load(path)


@pytest.mark.parametrize(
    ("numbers", "labels"),
    [("a_tensor.tsv", "a_metadata.tsv"), ("tensors.tsv", "metadata.tsv"), ("vecs.tsv.gz", "meta.tsv.gz")],
)
@pytest.mark.parametrize(
    "metadata",
    [
        "new york\n7\n",
        "word\nnew york\n7\n",
        "Word\tCount\r\nnew york\t9\r\n7\t8\r\n",
        "\tkind\tlabel\n0\tnoun\tnew york\n1\tnoun\t7\n",
    ],
    ids=range(4),
)
def test_other_tools_projector_files_load(write_file, numbers, labels, metadata, parser):
    write_file(metadata, labels)
    path, expected = write_file("1\t0\n-2.5\t3\n", numbers), Vectors(["new york", "7"], [[1, 0], [-2.5, 3]])
    assert load(path) == expected and load(path, limit=1) == expected.top(1)


def test_mismatched_metadata_is_rejected_under_a_limit_too(write_file):
    write_file("title\ncat\ndog\n", "a_metadata.tsv")
    with pytest.raises(ValueError, match="2 rows, but needs 3"):
        load(write_file("0.5\t1\n0.25\t2\n", "a.tsv"), limit=1)


def test_a_tsv_may_have_integer_words(write_file):
    assert load(write_file("10\t0.5\t1\n7\t2\t3\n", "a.tsv")) == Vectors(["10", "7"], [[0.5, 1], [2, 3]])


def test_invalid_options_are_rejected(write_file, tmp_path):
    for options, message in [
        ({"format": "csv"}, "format must be"),
        ({"mmap": True}, "needs an .npz"),
        ({"limit": -1}, "limit"),
        ({"encoding": "utf-9"}, "utf-9"),
        ({"errors": "mend"}, "mend"),
    ]:
        with pytest.raises(ValueError, match=message):
            load(write_file(TEXT), **options)
    with pytest.raises(ValueError, match=r"must end in \.npz"):
        TWO.save(tmp_path / "a.model")


def test_a_corrupt_xz_header_is_not_read_as_legacy_lzma(tmp_path):
    (path := tmp_path / "a.bin.xz").write_bytes(b"d\xff\xff\xff\xffzXZ" + bytes(64))
    with pytest.raises(ValueError, match="format not supported"):
        load(path)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("oak, 0.5, 1\nelm, 2, 3.5\n", "commas"),
        ("a 0.1234 0.5\nb 0.4182 0.25 0.75\nc 1 2\n", "row 2 .* ends in 3"),
        ("a 0.1234 0.5\nb 0.4182 0.25c 1 2\nd 1 2\n", "row 2"),
        (" 0 1 2\noak 0.5 0.25 1.5\n", "pandas"),
    ],
)
def test_numbers_do_not_become_part_of_a_word(write_file, content, message):
    with pytest.raises(ValueError, match=message):
        load(write_file(content))


def test_an_ambiguous_binary_word_is_rejected(write_file):
    half = np.float32(0.5).tobytes()
    path = write_file(b"3 1\nred giant " + half + b"big 7 a?b?" + b"oak " + half, "a.bin")
    with pytest.raises(ValueError, match="words contain spaces, and row 2"):
        load(path)


@pytest.mark.parametrize("dim", [3, 50])
def test_big_endian_floats_are_reported(write_file, dim):
    matrix = np.random.default_rng(0).normal(size=(9, dim)).astype(">f4")
    body = b"".join(b"w%d %s\n" % (index, row.tobytes()) for index, row in enumerate(matrix))
    with pytest.raises(ValueError, match="big-endian"):
        load(write_file(b"9 %d\n" % dim + body, "a.bin"))


def test_an_ambiguous_integer_column_needs_a_tab_or_a_header(write_file):
    lines = "".join(f"{word}|0.5 -0.25 1e-3\n" for word in ["apollo 11", "room 101", "catch 22"])
    with pytest.raises(ValueError, match="may be part of the word"):
        load(write_file(lines.replace("|", " ")))
    assert load(write_file(lines.replace("|", "\t"))).words[0] == "apollo 11"
    assert load(write_file("3 4\n" + lines.replace("|", " ")))["apollo"][0] == 11
