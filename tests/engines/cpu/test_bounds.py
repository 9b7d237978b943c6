"""Random small corpora and options train without out-of-bounds accesses, or raise the expected error."""

import numba
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fastcbow

# Each model takes seconds to compile. Together they use every layer, optimizer and number format.
INT16_MODEL = {"loss": "negative", "negative": 3}
MODELS = [
    INT16_MODEL,
    {"loss": "negative", "negative": 17, "architecture": "skipgram", "optimizer": "adam"},
    {"loss": "hierarchical"},
    {"loss": "softmax", "combine": "concat", "hidden": 13},
]
OPTIONS = {
    "dim": st.sampled_from([1, 7, 15, 16, 17, 64]),
    "window": st.integers(1, 40) | st.tuples(st.integers(0, 5), st.integers(0, 5)),
    "epochs": st.integers(1, 2),
    "min_count": st.integers(0, 2),
    "sample": st.sampled_from([None, 0, 1e-3]),
    "shrink_window": st.booleans(),
    "max_vocab": st.none() | st.integers(2, 9),
    "threads": st.integers(1, 3),
    "lr": st.sampled_from([None, None, None, 1e4]),
}


def get_expected_error(sentences, options):
    """Return a pattern for the ValueError that this input must raise, or None if it has an example."""
    if options["window"] == (0, 0):
        return "window"
    if not any(map(len, sentences)):
        return "empty"
    corpus = fastcbow.Corpus(sentences)
    if max(map(len, sentences)) < 2:
        return "context"
    if len(corpus.words) < 2:
        return f"word.* {corpus.words[0]}"
    vocabulary = np.array(corpus.words)[corpus.counts >= options["min_count"]][: options["max_vocab"]]
    if len(vocabulary) < 2 or all(np.isin(sentence, vocabulary).sum() < 2 for sentence in sentences):
        return f"min_count={options['min_count']}"
    return None


@pytest.mark.skipif(not numba.config.BOUNDSCHECK, reason="run in a subprocess with NUMBA_BOUNDSCHECK=1")
@pytest.mark.parametrize("model", MODELS, ids=str)
@settings(max_examples=100)
@given(
    st.lists(st.sampled_from([0, 1, 2, 3, 9, 50, 4100]), max_size=6),
    st.integers(1, 400),
    st.fixed_dictionaries(OPTIONS),
)
def test_random_jobs_train_or_raise_the_expected_error(model, lengths, vocab_size, options):
    rng = np.random.default_rng(vocab_size)
    sentences = [rng.zipf(1.1, length) % vocab_size for length in lengths]
    if expected_error := get_expected_error(sentences, options):
        with pytest.raises(ValueError, match=expected_error):
            fastcbow.fit(sentences, **model, **options)
        return
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("fastcbow.planning.plan._THREAD_WORK", 1)
        if model is INT16_MODEL:
            options = options | {"lr": None}
            patch.setattr("fastcbow.planning.defaults.get_fixed_point_range", lambda *_: 32)
        try:
            trained = fastcbow.fit(sentences, **model, **options)
        except FloatingPointError as error:
            assert options["lr"] == 1e4 and "lr=" in str(error)
        except ValueError as error:  # subsampling can drop every example of a tiny corpus
            assert options["sample"] != 0 and max(lengths) <= 50 and "sample=" in str(error)
        else:
            assert np.isfinite(trained.vectors).all() and np.isfinite(trained.losses).all()


def test_no_access_is_out_of_bounds(python):
    output = python("-m", "pytest", "-q", __file__, "-k", "random_jobs", NUMBA_BOUNDSCHECK="1")
    assert f"\n{len(MODELS)} passed" in output
