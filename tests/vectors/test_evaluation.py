import gzip
import math

import numpy as np
import pytest
from gensim.models import KeyedVectors

from fastcbow import Vectors, evaluate_analogies, evaluate_pairs
from fastcbow.vectors.evaluation import MAX_LINE_LENGTH, evaluate_file

SMALL = Vectors(
    ["man", "woman", "king", "Queen", "pear"], [[1, 0, 0], [1, 1, 0], [1, 0, 2], [1, 1, 2], [-1, 0, 0]]
)
PAIRS = "king\tqueen\t8.5\nman\twoman\t7\nman\tpear\t7.5\nman\tunknown\t1\n"


@pytest.fixture
def write_file(tmp_path):
    def write_file(text):
        (tmp_path / "test.txt").write_bytes(text.encode() if isinstance(text, str) else text)
        return tmp_path / "test.txt"

    return write_file


def test_scores_match_gensim_with_words_in_several_cases(write_file):
    rng = np.random.default_rng(0)
    grid = {f"w{a}x{b}": np.eye(24)[a] + np.eye(24)[12 + b] for a in range(12) for b in range(12)}
    words = [str(word) for word in rng.permutation([*grid, *(word.upper() for word in list(grid)[::3])])]
    matrix = np.array([grid[word.lower()] for word in words]) + rng.normal(0, 0.2, (len(words), 24))
    vectors, keyed_vectors = Vectors(words, matrix), KeyedVectors(24)
    keyed_vectors.add_vectors(words, vectors.vectors)
    indices = [rng.permutation(13)[:4] for _ in range(1500)]
    lines = [f"W{a}x{b} w{a}x{d} w{c}x{b} w{c}X{d}\n" for a, b, c, d in indices]
    path = write_file("".join([": one\n", *lines[:400], ": two\n", *lines[400:]]))
    result, (score, sections) = (
        evaluate_analogies(vectors, path),
        keyed_vectors.evaluate_word_analogies(str(path)),
    )
    assert 0.2 < score < 0.9 and result.score == pytest.approx(score, abs=1e-5) and result.total == 1500
    assert result.covered == len(sections[-1]["correct"] + sections[-1]["incorrect"])
    assert round(result.sections["one"].score * result.sections["one"].covered) == len(sections[0]["correct"])
    path = write_file("".join(f"w{a}x{b}\tW{c}x{d}\t{a // 3}\n" for a, b, c, d in indices[:60]))
    _, (rho, _), unknown = keyed_vectors.evaluate_word_pairs(str(path))
    result = evaluate_pairs(vectors, path)
    assert result.score == pytest.approx(rho, abs=1e-5)
    assert result.covered / result.total == pytest.approx(1 - unknown / 100)


def test_standard_test_sets_are_fully_covered(data):
    for name, expected_type, total in [
        ("questions-words.txt", "analogies", 19544),
        ("wordsim353.tsv", "pairs", 353),
        ("simlex999.txt", "pairs", 999),
        ("chinese297.txt", "pairs", 297),
    ]:
        words = sorted(set((data / "eval" / name).read_text("utf-8").upper().split()))
        test_type, result = evaluate_file(Vectors(words, np.eye(len(words), 3) + 1), data / "eval" / name)
        assert (test_type, result.covered, result.total) == (expected_type, total, total)


@pytest.mark.parametrize(
    "text",
    [
        PAIRS,
        "\ufeff" + PAIRS.replace("\n", "\r\n").rstrip(),
        "# a comment\n\n" + PAIRS.replace("\t", "  ").replace("\n", "\r"),
        "Word pairs\n,,\nWord 1,Word 2,Human (mean),1,2\n"
        + PAIRS.replace("\t", ", ").replace("man,", '"man",', 1),
        "man;woman;rating\n" + PAIRS.replace("\t", ";").replace(".", ","),
        "".join(f",{line},\n" for line in PAIRS.replace("\t", ",").splitlines()),
        "".join("{}\t{}\tN\t{}\t4.1\n".format(*line.split()) for line in PAIRS.splitlines()),
    ],
)
def test_pairs_are_read_in_every_common_layout(write_file, text):
    expected_type, result = evaluate_file(SMALL, write_file(text))
    assert (expected_type, result.score, result.covered, result.total) == ("pairs", pytest.approx(0.5), 3, 4)


def test_sections_are_scored_from_a_compressed_utf16_file(tmp_path):
    text = ": royal\nMan woman king queen\nman woman king pear\n: none\na b c d\n"
    (path := tmp_path / "a.txt.gz").write_bytes(gzip.compress(text.encode("utf-16")))
    result = evaluate_analogies(SMALL, path, encoding="utf-16")
    assert (result.score, result.covered, result.total) == (0.5, 2, 3)
    assert result.sections["royal"].total == 2 and math.isnan(result.sections["none"].score)


def test_one_pair_of_integer_words_gives_nan(write_file):
    assert math.isnan(evaluate_pairs(Vectors([10, 20], np.eye(2)), write_file("10 20 5\n")).score)


@pytest.mark.parametrize(
    ("function", "text", "message"),
    [
        (evaluate_pairs, "", "no line holds"),
        (evaluate_pairs, PAIRS + "king queen\n", "line 5"),
        (evaluate_pairs, "king,queen,n/a\n" + PAIRS, "line 1"),
        (evaluate_pairs, "a b 1\n", "none of its 1 pairs"),
        (evaluate_pairs, PAIRS.encode() + "café tea 1".encode("latin-1"), "line 5 .* encoding="),
        (evaluate_pairs, "a" * (MAX_LINE_LENGTH + 1), "limit"),
        (evaluate_pairs, "a" * 3_000_000, "line 1 is over the limit"),
        (evaluate_analogies, PAIRS, "line 1: expected four words"),
        (evaluate_analogies, "a b c d\n", "none of its 1 analogies"),
    ],
    ids=range(9),
)
def test_a_malformed_test_set_raises_value_error(write_file, function, text, message):
    with pytest.raises(ValueError, match=f"test.txt.*{message}"):
        function(SMALL, write_file(text))
