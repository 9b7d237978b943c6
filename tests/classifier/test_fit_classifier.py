"""`fit_classifier` and the classifier that it returns."""

import pickle
import random
from collections import Counter
from functools import cache

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fastcbow
from fastcbow import fit_classifier, load_classifier
from fastcbow.classifier import vectorizing
from fastcbow.language.rules import TokenizerConfig


def generate_texts(text_count, label_count=4, seed=0):
    """Each text has two of its label's five words, among three words that every label uses."""
    rng = random.Random(seed)
    labels = [i % label_count for i in range(text_count)]
    texts = [
        [f"topic{label}x{rng.randrange(5)}" for _ in range(2)]
        + [f"filler{rng.randrange(30)}" for _ in range(3)]
        for label in labels
    ]
    return [" ".join(rng.sample(words, 5)) for words in texts], labels


def measure_accuracy(classifier, texts, labels):
    return np.mean([a == b for a, b in zip(classifier.predict(texts), labels, strict=True)])


@cache
def fit_example():
    return fit_classifier(*generate_texts(200), threads=1)


def compute_expected_probabilities(arrays, words, sentences, word_ngrams):
    """Predict in float64 from a saved file, as docs/classifier.md describes."""
    ngram_rows = {key: len(words) + i for i, key in enumerate(arrays["ngram_keys"].tolist())}
    matrix = np.vstack([arrays["vectors"], arrays["ngram_vectors"]]).astype(float)
    for sentence in sentences:
        rows = prefixes = word_rows = [words.index(word) if word in words else -1 for word in sentence]
        for last in range(1, word_ngrams):
            prefixes = [
                ngram_rows.get(a << 32 | b, -1) for a, b in zip(prefixes, word_rows[last:], strict=False)
            ]
            rows = rows + prefixes
        counts = Counter(row for row in rows if row >= 0)
        weights = (1 + np.log(list(counts.values()))) * arrays["feature_weights"][list(counts)]
        hidden = weights / np.linalg.norm(weights) @ matrix[list(counts)]
        terms = np.exp((hidden @ arrays["output"] if arrays["output"].size else hidden) + arrays["bias"])
        yield terms / terms.sum()


@pytest.mark.parametrize(("label_count", "word_ngrams", "dim"), [(2, 1, None), (4, 3, None), (40, 2, 21)])
def test_probabilities_match_the_documented_file_format(label_count, word_ngrams, dim, tmp_path):
    texts, labels = generate_texts(400, label_count)
    classifier = fit_classifier(texts * 2, labels * 2, word_ngrams=word_ngrams, dim=dim)
    classifier.save(tmp_path / "c.npz")
    words = fastcbow.formats.npz.read_npz(tmp_path / "c.npz")[0]
    queries = [f"{a} unknown {a} {b}" for a, b in zip(texts[:80], texts[80:], strict=False)]
    expected = list(
        compute_expected_probabilities(
            dict(np.load(tmp_path / "c.npz")), words, map(str.split, queries), word_ngrams
        )
    )
    np.testing.assert_allclose(classifier.predict_proba(queries), expected, rtol=1e-3, atol=1e-7)
    assert measure_accuracy(classifier, *generate_texts(400, label_count, seed=1)) > 0.95


@pytest.mark.parametrize("is_multilabel", [False, True])
def test_a_minibatch_is_one_exact_gradient_step(is_multilabel):
    from fastcbow.classifier.datasets import encode_labels
    from fastcbow.classifier.plan import make_plan
    from fastcbow.config import Config
    from fastcbow.engines.cpu.text_examples import SparseTexts

    rng = np.random.default_rng(0)
    features = rng.random((11, 13)) * (rng.random((11, 13)) < np.linspace(0, 1, 11)[:, None])
    offsets = np.append(0, np.cumsum(np.count_nonzero(features, axis=1)))
    texts = SparseTexts(
        np.column_stack([offsets[:-1], offsets[1:]]),
        features.nonzero()[1].astype(np.int32),
        features[features > 0].astype(np.float32),
    )
    targets = rng.random((11, 7)) < 0.4 if is_multilabel else np.eye(7)[np.arange(11) % 7]
    labels = encode_labels(
        list(map(np.flatnonzero, targets)) if is_multilabel else targets.argmax(1).tolist()
    )
    plan = make_plan(Config(dim=18, threads=1), texts, labels, np.ones(13), 1, np.zeros(0, int))
    engine = plan.create_engine(texts)
    parameters = engine.weights.get_parameters()
    for array in parameters.values():
        array[:] = rng.normal(0, 0.2, array.shape)
    vectors, output, bias = (array.squeeze().astype(float) for array in parameters.values())
    (job,) = engine.schedule.iter_jobs(0)
    result = engine.train_job(job)

    odds = np.exp(features @ vectors @ output.T + bias)
    probabilities = odds / (1 + odds if is_multilabel else odds.sum(axis=1, keepdims=True))
    likelihoods = np.where(targets, probabilities, 1 - probabilities if is_multilabel else 1)
    assert result.loss == pytest.approx(-np.log(likelihoods).sum(), rel=1e-4)
    step = job.learning_rate * (targets - probabilities)
    output_step = step * plan.lr_scales["output"]
    expected = [
        plan.lr_scales["input"][:, None] * features.T @ step @ output,
        output_step.T @ features @ vectors,
        output_step.sum(axis=0),
    ]
    for new, old, change in zip(parameters.values(), [vectors, output, bias], expected, strict=True):
        np.testing.assert_allclose(new.squeeze() - old, change, rtol=1e-3, atol=1e-5)


def test_word_ngrams_learn_word_order():
    texts = ["dog bites man", "man bites dog"]
    assert fit_classifier(texts * 3, ["usual", "news"] * 3).predict(texts) == ["usual", "news"]


def test_subwords_classify_misspelled_words():
    classifier = fit_classifier(["payment refund", "parcel courier"] * 2, ["card", "post"] * 2, subwords=True)
    assert classifier.predict(["paymnet", "couriers"] * 40) == ["card", "post"] * 40


@pytest.mark.parametrize("freeze", [False, True])
def test_init_classifies_words_that_no_labeled_text_has(freeze):
    words = ["good", "fine", "great", "bad", "poor", "awful"]
    init = fastcbow.Vectors(words, 100 * np.repeat([[3, 1], [3, -1]], 3, axis=0))
    classifier = fit_classifier(
        ["Good", "Fine", "Bad", "Poor"], [True, True, False, False], init=init, freeze=freeze
    )
    assert classifier.predict(["Great!", "Awful!"]) == [True, False]


def test_lists_of_labels_make_it_multilabel():
    texts = ["tea", "jam", "tea and jam", "nothing"]
    labels = [["drink"], {"food"}, ("food", "drink", "food"), []]
    classifier = fit_classifier(texts * 3, labels * 3)
    assert list(map(sorted, classifier.predict(texts))) == [["drink"], ["food"], ["drink", "food"], []]
    np.testing.assert_allclose(classifier.predict_proba([""]), [[0.5, 0.5]])


@pytest.mark.parametrize("is_multilabel", [False, True])
def test_sampled_labels_give_the_probabilities_of_the_full_loss(is_multilabel):
    labels = [0] * 1500 + [1] * 500 + list(range(2, 202)) * 5
    labels = [[label] for label in labels] if is_multilabel else labels
    classifier = fit_classifier(["same"] * len(labels), labels, loss="negative", negative=5)
    probabilities = classifier.predict_proba(["same"])[0]
    np.testing.assert_allclose(
        [*probabilities[:2], probabilities[2:].sum()], [1 / 2, 1 / 6, 1 / 3], atol=0.06
    )


def test_many_labels_are_learned_by_sampling():
    classifier = fit_classifier(*generate_texts(22_000, 1100), dim=31, epochs=5)
    assert measure_accuracy(classifier, *generate_texts(1100, 1100, seed=1)) > 0.9


def test_a_rare_label_is_learned():
    texts, labels = generate_texts(5000, 50)
    classifier = fit_classifier(texts, [label == 0 for label in labels])
    texts, labels = generate_texts(1000, 50, seed=1)
    assert classifier.predict(texts) == [label == 0 for label in labels]


def test_a_word_of_a_rare_label_weighs_no_more_than_one_of_a_balanced_label(tmp_path):
    fit_classifier(["common"] * 990 + ["rare"] * 10, [0] * 990 + [1] * 10).save(tmp_path / "c.npz")
    inverse_document_frequency = 1 + np.log(1001 / 11)
    weight = np.load(tmp_path / "c.npz")["feature_weights"][1]
    assert weight == pytest.approx(inverse_document_frequency * np.sqrt(1.05))


def test_duplicate_texts_with_noisy_labels_do_not_diverge():
    rng = random.Random(0)
    classifier = fit_classifier(["a", "b"] * 1500, [[i % 2, rng.randrange(40)] for i in range(3000)])
    assert classifier.predict(["a", "b"]) == [[0], [1]]


def test_threads_and_sampled_ngram_counts_keep_the_accuracy(monkeypatch):
    monkeypatch.setattr("fastcbow.classifier.plan._THREAD_WORK", 1)
    monkeypatch.setattr(vectorizing, "_BLOCK_TOKENS", 1000)
    monkeypatch.setattr(vectorizing, "_MAX_COUNTED_TOKENS", 3000)
    classifier = fit_classifier(*generate_texts(3000), threads=3, max_vocab=50)
    assert measure_accuracy(classifier, *generate_texts(5000, seed=1)) == 1


def test_one_thread_is_deterministic():
    texts, labels = generate_texts(200)
    assert (
        fit_classifier(texts, labels, threads=1).predict_proba(texts) == fit_example().predict_proba(texts)
    ).all()


def test_callback_stops_training_and_progress_is_shown(capsys):
    classifier = fit_classifier(*generate_texts(20), callback=lambda c: len(c.losses) == 3, progress=True)
    assert len(classifier.losses) == 3
    assert "loss" in capsys.readouterr().err


def test_empty_and_unknown_texts_get_the_prior():
    classifier = fit_classifier(["a", "b", None, "c"], ["x", "y", "y", "y"])
    assert classifier.predict_proba(["", None, "unknown", [], "?!"]).tolist() == [[0.25, 0.75]] * 5


@given(
    st.lists(st.text("aÄ' _\n\r\u2003\u0301.\0\ud800Σ") | st.sampled_from(["TOPIC1x1 ", " filler2 "])).map(
        "".join
    )
)
def test_a_result_does_not_depend_on_the_other_texts(text):
    classifier = fit_example()
    assert (classifier.predict_proba([text, "topic2x2"] * 40)[::2] == classifier.predict_proba([text])).all()


@given(st.text("aZ9'_ \n\r-\0"))
def test_ascii_text_is_tokenized_like_any_other(text):
    tokenize = TokenizerConfig("words").tokenize
    assert [*tokenize(text), "é"] == tokenize(f"{text} é")


def test_every_kind_of_source_gives_the_same_classifier(tmp_path):
    texts, labels = generate_texts(200)
    table = pd.DataFrame({"text": texts, "topic": labels}, index=range(200, 0, -1))
    table.to_csv(tmp_path / "t.csv")
    (tmp_path / "t.csv").write_text((tmp_path / "t.csv").read_text() + ",,\n")
    (tmp_path / "plain.txt").write_text("\n".join(texts))
    lines = [
        f"__label__{y} {x}" if y % 2 else f"{x}\t__label__{y} __label__{y}\r\n"
        for x, y in zip(texts, labels, strict=True)
    ]
    (tmp_path / "t.txt").write_bytes("\r\n".join(lines).encode("utf-8-sig"))
    sources = [
        {"texts": table["text"].str.upper(), "labels": table["topic"]},
        {"texts": map(str.split, texts), "labels": table[["topic"]]},
        {"texts": fastcbow.Corpus(texts, tokenizer="words"), "labels": np.array(labels)},
        {"texts": np.array(texts)[:, None], "labels": iter(labels)},
        {"texts": table, "column": "text", "label": "topic"},
        {"texts": tmp_path / "t.csv", "column": "text", "label": "topic"},
        {"texts": tmp_path / "plain.txt", "labels": labels},
        {"texts": str(tmp_path / "t.txt")},
    ]
    for source in sources:
        classifier = fit_classifier(**source, threads=1)
        assert (classifier.predict_proba(texts) == fit_example().predict_proba(map(str.split, texts))).all()
    assert classifier.labels == ["0", "1", "2", "3"]


def test_a_corpus_without_a_tokenizer_is_tokenized_like_raw_texts(tmp_path):
    texts = ["Topic1x1!", "", "(topic2x2), topic2x0."]
    (tmp_path / "t.txt").write_text("\n".join(texts))
    probabilities = fit_example().predict_proba(fastcbow.Corpus(tmp_path / "t.txt"))
    assert (probabilities == fit_example().predict_proba(texts)).all()


def test_phrases_and_integer_tokens_are_kept():
    corpus = fastcbow.Corpus([["new", "york"], ["york", "new", "x"], ["new", "york"]]).with_phrases(2, 0)
    assert fit_classifier(corpus, [1, 0, 1], word_ngrams=1).predict(["new york", ["york", "new"]]) == [1, 0]
    assert fit_classifier([[1, 2], [3]], ["a", "b"]).predict([[3], np.array([1]), "3"]) == ["b", "a", "b"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"labels": [0, 1, 0]}, "2 texts but 3 labels"),
        ({"labels": ["x", None]}, "text 1 .* missing label"),
        ({"labels": [float("nan"), 1]}, "text 0 .* missing label"),
        ({"labels": [["x", "y"], [" "]]}, "text 1 .* missing label"),
        ({"labels": ["x", "x"]}, "at least two classes"),
        ({"labels": ["x", 1]}, "all strings or all numbers"),
        ({"labels": np.eye(2, dtype=int)}, "matrix of 0 and 1"),
        ({"labels": "xy"}, "use label="),
        ({"labels": None}, "labels= is missing"),
        ({"labels": None, "column": "text"}, "both column= and label="),
        ({"texts": ["", "?"]}, "no tokens"),
        ({"word_ngrams": 9}, "from 1 to 8"),
        ({"loss": "hierarchical"}, "'negative' samples"),
        ({"min_count": 5}, "lower min_count"),
        ({"freeze": True}, "init is None"),
        ({"init": "vectors.npz"}, "fastcbow.load"),
    ],
)
def test_bad_input_raises_an_error_that_names_the_cause(arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        fit_classifier(**{"texts": ["a", "b"], "labels": [0, 1]} | arguments)


def test_labels_that_differ_only_in_spelling_give_a_warning():
    with pytest.warns(UserWarning, match="'Spam' and 'spam ' are two classes"):
        fit_classifier(["a", "b", "c"], ["spam ", "ham", "Spam"])


def test_a_line_without_a_label_is_located(tmp_path):
    (tmp_path / "t.txt").write_text("__label__a one\n\nx__label__b two\n")
    with pytest.raises(ValueError, match="line 3 has no label"):
        fit_classifier(tmp_path / "t.txt")


def test_a_huge_learning_rate_raises():
    with pytest.raises(FloatingPointError, match="smaller lr"):
        fit_classifier(["a b", "a b", "a c"] * 50, [0, 1, 2] * 50, lr=1e6)


def test_saving_and_pickling_keep_the_predictions(tmp_path):
    texts = generate_texts(100, seed=1)[0]
    expected = fit_example().predict_proba(texts)
    assert (pickle.loads(pickle.dumps(fit_example())).predict_proba(texts) == expected).all()
    for dtype, tolerance in ("float32", 0), ("float16", 1e-3), ("int8", 1e-2):
        fit_example().save(tmp_path / "c.npz", dtype=dtype)
        loaded = load_classifier(tmp_path / "c.npz")
        assert loaded.labels == [0, 1, 2, 3]
        np.testing.assert_allclose(loaded.predict_proba(texts), expected, rtol=0, atol=tolerance)
    for limit in None, 1:
        with pytest.raises(ValueError, match="load_classifier"):
            fastcbow.load(tmp_path / "c.npz", limit=limit)


def test_a_tilde_is_the_home_directory(tmp_path, monkeypatch):
    for name in "HOME", "USERPROFILE":
        monkeypatch.setenv(name, str(tmp_path))
    fit_example().save("~/c.npz")
    assert load_classifier("~/c.npz").labels == load_classifier(tmp_path / "c.npz").labels


@pytest.mark.parametrize("name", ["feature_weights", "ngram_keys", "ngram_vectors", "bias", "prior"])
def test_an_array_of_the_wrong_size_is_rejected(name, tmp_path):
    fit_example().save(tmp_path / "c.npz")
    arrays = dict(np.load(tmp_path / "c.npz"))
    np.savez(tmp_path / "c.npz", **arrays | {name: arrays[name][1:]})
    with pytest.raises(ValueError, match="corrupt"):
        load_classifier(tmp_path / "c.npz")
