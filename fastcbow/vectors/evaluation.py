"""Intrinsic evaluation: word analogies (Mikolov et al., 2013) and word-pair similarity ratings."""

import csv
import math
import re
import unicodedata
from collections import defaultdict
from collections.abc import Container, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from fastcbow.io import parse_read_options
from fastcbow.io.files import FilePath, expand_path
from fastcbow.io.lines import LINE_ENDS, open_text, read_chunks
from fastcbow.vectors import Vectors
from fastcbow.vectors.ranking import QUERIES_PER_BATCH, l2_normalize

MAX_LINE_LENGTH = 10_000  # characters in a line of a test set

NumberedLines = list[tuple[int, str]]


@dataclass(frozen=True)
class Evaluation:
    """The result of an evaluation.

    Attributes:
        score: Accuracy, Spearman's rho or hit rate; NaN if it is undefined.
        covered: The number of test cases that could be scored.
        total: The number of test cases.
        sections: For analogies, the result under each heading.
    """

    score: float
    covered: int
    total: int
    sections: dict[str, "Evaluation"] = field(default_factory=dict, repr=False)


def evaluate_analogies(vectors: Vectors, path: FilePath, *, encoding: str = "utf-8") -> Evaluation:
    """Return the accuracy on word analogies, ignoring case.

    Args:
        vectors: Every word is a candidate answer; pass `vectors.top(30_000)` for the usual limit.
        path: A file of lines such as "Athens Greece Oslo Norway", under headings such as ": capitals".
        encoding: The file's encoding. Defaults to "utf-8".

    Returns:
        The accuracy on the analogies whose four words are in the vocabulary, with a section per heading.

    Raises:
        ValueError: If a line is malformed or cannot be decoded, or no analogy is covered.

    Examples:
        >>> from pathlib import Path
        >>> _ = Path("analogies.txt").write_text("a b c d")
        >>> vectors = fastcbow.Vectors(list("abcd"), [[1, 0], [1, 1], [2, 0], [2, 2]])
        >>> fastcbow.evaluate_analogies(vectors, "analogies.txt")
        Evaluation(score=1.0, covered=1, total=1)
    """
    return _score_analogies(vectors, _read_test_set(path, encoding), path)


def evaluate_pairs(vectors: Vectors, path: FilePath, *, encoding: str = "utf-8") -> Evaluation:
    """Return Spearman's rho between cosine similarities and the ratings of word pairs, ignoring case.

    Args:
        vectors: The vectors to evaluate.
        path: A file of lines such as "tiger cat 7.35", delimited by spaces, tabs, commas or semicolons.
        encoding: The file's encoding. Defaults to "utf-8".

    Returns:
        The correlation over the pairs in which both words have a vector.

    Raises:
        ValueError: If a line is malformed or cannot be decoded, or no pair is covered.

    Examples:
        >>> from pathlib import Path
        >>> _ = Path("pairs.txt").write_text("cat dog 9\\ncat car 1")
        >>> vectors = fastcbow.Vectors(["cat", "dog", "car"], [[1, 0], [2, 1], [0, 1]])
        >>> round(fastcbow.evaluate_pairs(vectors, "pairs.txt").score, 2)
        1.0
    """
    return _score_pairs(vectors, _read_test_set(path, encoding), path)


def evaluate_file(vectors: Vectors, path: FilePath, *, encoding: str = "utf-8") -> tuple[str, Evaluation]:
    """Return the type of the test set at `path`, "analogies" or "pairs", and the result on it."""
    lines = _read_test_set(path, encoding)
    four_word_count = sum(len(line.split()) == 4 and not _parse_pair(line) for _, line in lines)
    if 2 * four_word_count > len(lines) or any(line.startswith(": ") for _, line in lines):
        return "analogies", _score_analogies(vectors, lines, path)
    return "pairs", _score_pairs(vectors, lines, path)


def _score_analogies(vectors: Vectors, lines: NumberedLines, path: FilePath) -> Evaluation:
    spellings = _group_rows_by_spelling(vectors)
    section_names = []
    questions = []
    section_name = ""
    totals: dict[str, int] = defaultdict(int)
    for line_number, line in lines:
        if line.startswith(":"):
            section_name = line[1:].strip()
            continue
        words = _fold_case(line).split()
        if len(words) != 4:
            raise ValueError(
                f"{path}, line {line_number}: expected four words or ': heading', not {line!r:.80}"
            )
        totals[section_name] += 1
        if all(word in spellings for word in words):
            section_names.append(section_name)
            questions.append([spellings[word] for word in words])
    if not questions:
        raise ValueError(
            f"{path}: none of its {sum(totals.values())} analogies has all four words in the vectors"
        )
    outcomes: dict[str, list[bool]] = defaultdict(list)
    for section_name, is_correct in zip(section_names, _check_answers(vectors, questions), strict=True):
        outcomes[section_name].append(is_correct)
    sections = {
        section_name: _compute_accuracy(outcomes[section_name], total, {})
        for section_name, total in totals.items()
    }
    return _compute_accuracy(
        [is_correct for section in outcomes.values() for is_correct in section],
        sum(totals.values()),
        sections,
    )


def _check_answers(vectors: Vectors, questions: list[list[list[int]]]) -> Iterator[bool]:
    """Yield whether the word nearest to b - a + c, excluding a, b and c, is d. Case is ignored."""
    for start in range(0, len(questions), QUERIES_PER_BATCH):
        batch = questions[start : start + QUERIES_PER_BATCH]
        a, b, c = (
            l2_normalize(vectors.vectors[[question[position][0] for question in batch]])
            for position in range(3)
        )
        excluded_rows = [{row for rows in question[:3] for row in rows} for question in batch]
        rankings = vectors.ranker.rank_by_cosine(
            l2_normalize(b - a + c), min(max(map(len, excluded_rows)) + 1, len(vectors))
        )
        for question, excluded, (rows, _) in zip(batch, excluded_rows, rankings, strict=True):
            yield next((row for row in rows if row not in excluded), None) in question[3]


def _compute_accuracy(outcomes: list[bool], total: int, sections: dict[str, Evaluation]) -> Evaluation:
    return Evaluation(sum(outcomes) / len(outcomes) if outcomes else math.nan, len(outcomes), total, sections)


def _score_pairs(vectors: Vectors, lines: NumberedLines, path: FilePath) -> Evaluation:
    from scipy.stats import spearmanr

    spellings = _group_rows_by_spelling(vectors)
    cosines = []
    ratings = []
    total = 0
    for line_number, line in lines:
        if pair := _parse_pair(line):
            total += 1
            first, second = (_get_pair_vector(vectors, spellings, word) for word in pair[:2])
            if first is not None and second is not None:
                cosines.append(vectors.similarity(first, second))
                ratings.append(pair[2])
        elif total or not _is_title(line, spellings):
            raise ValueError(f"{path}, line {line_number}: expected two words and a rating, not {line!r:.80}")
    if not total:
        raise ValueError(
            f"{path}: no line holds two words and then a rating. For a log, use evaluate_sessions"
        )
    if not cosines:
        raise ValueError(f"{path}: none of its {total} pairs has both words in the vectors")
    is_defined = len(set(cosines)) > 1 and len(set(ratings)) > 1
    return Evaluation(float(spearmanr(cosines, ratings)[0]) if is_defined else math.nan, len(cosines), total)


def _get_pair_vector(vectors: Vectors, spellings: dict[str, list[int]], word: str) -> np.ndarray | None:
    """Return the vector of `word` in any case, else from the tokenizer config and subwords, else None."""
    if rows := spellings.get(_fold_case(word)):
        return vectors[vectors.words[rows[0]]]
    vector = vectors.get(word)
    return vector if vector is not None and vector.any() else None


def _parse_pair(line: str) -> tuple[str, str, float] | None:
    for first, second, *rest in (*_iter_cell_splits(line), _pad_cells(line.split())):
        # SimLex has a letter for the part of speech before the rating.
        text = rest[1] if len(rest[0]) == 1 and rest[0].isalpha() else rest[0]
        with suppress(ValueError):
            if math.isfinite(rating := float(text.replace(",", ".").replace("−", "-"))):
                return first, second, rating
    return None


def _is_title(line: str, vocabulary: Container[str]) -> bool:
    """Return whether a line before the first pair is a title or header, not a pair with an invalid rating."""
    return not any(
        _fold_case(first) in vocabulary
        and _fold_case(second) in vocabulary
        and re.search(r"(?i)\d|^(#.*|n/?a|nan|-?inf\w*|)$", third)
        for first, second, third, *_ in _iter_cell_splits(line)
    )


def _iter_cell_splits(line: str) -> Iterator[list[str]]:
    """Yield the cells of `line` under each delimiter that it contains."""
    for delimiter in "\t;,":
        if delimiter in line:
            yield _pad_cells(
                next(csv.reader([line.lstrip(delimiter)], delimiter=delimiter, skipinitialspace=True))
            )


def _pad_cells(cells: list[str]) -> list[str]:
    return [cell.strip() for cell in [*cells, "", "", "", ""][:4]]


def _group_rows_by_spelling(vectors: Vectors) -> dict[str, list[int]]:
    """Map each case-folded word to its rows. The first row, the most frequent, represents them all."""
    rows = defaultdict(list)
    for row, word in enumerate(vectors.words):
        rows[_fold_case(str(word))].append(row)
    return dict(rows)


def _fold_case(text: str) -> str:
    return unicodedata.normalize("NFC", text).upper()


def _read_test_set(path: FilePath, encoding: str) -> NumberedLines:
    """Return the lines, with their numbers, that are neither empty nor comments."""
    lines = []
    stream = open_text(Path(expand_path(path)), parse_read_options(encoding, "strict"))
    for chunk in read_chunks(stream, max_bytes=4 * MAX_LINE_LENGTH):
        is_partial_line = not chunk.data.endswith(LINE_ENDS)
        for line_number, line in enumerate(
            [""] if is_partial_line else chunk.split_lines(), chunk.first_line
        ):
            if is_partial_line or len(line) > MAX_LINE_LENGTH:
                raise ValueError(
                    f"{path}: line {line_number} is over the limit of {MAX_LINE_LENGTH:,} characters"
                )
            line = line.lstrip("\ufeff").strip()
            if line.strip(",;\t") and not line.startswith("#"):
                lines.append((line_number, line))
    return lines
