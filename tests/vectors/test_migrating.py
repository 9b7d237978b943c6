"""The two sides of each row in the manual's table of queries give the same answer."""

import re
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pytest
from gensim.models import KeyedVectors, Word2Vec

import fastcbow
from tests import samples

PAGE = (Path(__file__).parents[2] / "docs" / "migrating.md").read_text("utf-8")
ROWS = re.findall(r"(?m)^\| (?!fastcbow)(.*) \| (.*) \|$", PAGE.split("## Queries")[1].split("## Files")[0])


@pytest.fixture(scope="module")
def namespace(tmp_path_factory):
    sentences = samples.convert_to_words(samples.generate_clicks(2000))
    v = fastcbow.fit(sentences, dim=16, epochs=3, min_count=1, threads=1, loss="negative")
    gensim_model = Word2Vec(min_count=1)
    gensim_model.build_vocab(sentences)
    kv, words, rng = KeyedVectors(16), v.words, np.random.default_rng(0)
    kv.add_vectors(words, v.vectors)
    for word in words:
        kv.set_vecattr(word, "count", gensim_model.wv.get_vecattr(word, "count"))

    questions, pairs = (tmp_path_factory.mktemp("scores") / name for name in ("questions", "pairs"))
    triples = [rng.choice(words, 3, replace=False).tolist() for _ in range(200)]
    answers = [kv.most_similar([b, c], [a], topn=2)[index % 2][0] for index, (a, b, c) in enumerate(triples)]
    lines = [" ".join([*triple, answer]) for triple, answer in zip(triples, answers, strict=True)]
    questions.write_text("\n".join([": all", *lines]))
    pairs.write_text("".join(f"{a}\t{b}\t{rng.integers(9)}\n" for a, b, _ in triples))
    return {
        **{name: getattr(fastcbow, name) for name in ("evaluate_analogies", "evaluate_pairs")},
        "v": v,
        "kv": kv,
        "n": 150,
        "word": words[-1],  # past the first n
        "other": words[5],
        "words": words[-20:],  # with the query among them
        "tokens": [*words[:5], "unknown"],
        "others": ["unheard", *words[7:10]],
        "positive": words[1:3],
        "negative": words[3:4],
        "vector": rng.normal(size=16),
        "questions": str(questions),
        "pairs": str(pairs),
    }


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(("actual", "expected"), ROWS)
def test_each_query_in_the_table_matches_gensim(namespace, actual, expected):
    actual, expected = (eval(side.strip("`"), dict(namespace)) for side in (actual, expected))
    if isinstance(actual, list) and isinstance(actual[0], tuple):
        actual, expected = dict(actual), dict(expected)
    assert np.any(expected) if isinstance(expected, np.ndarray) else expected
    assert (dict(actual) if isinstance(actual, Mapping) else actual) == pytest.approx(expected, abs=1e-5)


def test_every_table_row_is_parsed():
    assert len(ROWS) == PAGE.count("| `kv") > 0
