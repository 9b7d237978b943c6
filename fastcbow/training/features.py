"""Item features as the parts of a `CompositionEngine`, and the measurement of their weights."""

import numpy as np
from scipy.sparse import csr_array

from fastcbow.corpus import SENTENCE_END, Corpus
from fastcbow.engines import Engine
from fastcbow.planning.corpus_stats import CorpusStats
from fastcbow.planning.initialization import WarmStart
from fastcbow.planning.plan import Plan
from fastcbow.planning.vocabulary import Vocabulary
from fastcbow.recommend.catalog import Catalog
from fastcbow.recommend.features import NEIGHBOR_DISTANCES, Features
from fastcbow.training.composition import CompositionEngine

_MAX_SAMPLED_POSITIONS = 200_000
_MAX_SAMPLED_ENTRIES = 2**23  # positions times features per word


def plan_features(
    catalog: Catalog, plan: Plan, vocabulary: Vocabulary, warm_start: WarmStart, corpus: Corpus
) -> Features:
    """Return the initial features of the trained words."""
    old = warm_start.features or Features.create_empty(plan.config.dim)
    incidence = catalog.select_items(vocabulary.words)
    is_composed = np.pad(old.is_composed, (0, len(plan.counts) - len(old.is_composed))) & (plan.counts == 0)
    features = old.replace_words(catalog.names, incidence, is_composed)
    agreements = features.agreements
    # In text, similar words replace each other and are seldom neighbors, so every weight stays 1.
    if not CorpusStats.from_corpus(corpus).is_text:
        rows = vocabulary.get_rows_of_ids(corpus.encoded.ranks)
        agreements = agreements + _count_agreements(incidence, corpus.encoded.ids, rows)
    return features._replace(matrix=features.matrix.copy(), agreements=agreements)


def create_feature_engine(engine: Engine, plan: Plan, features: Features, norm_scale: float) -> Engine:
    """Wrap `engine`, whose weights must already be initialized. Training updates `features.matrix`."""
    wrapper = CompositionEngine(
        engine, plan, "features_matrix", features.matrix, features.incidence.T.tocsr(), features.weights,
        norm_scale,
    )  # fmt: skip
    if plan.old_vocab_size:
        wrapper.initialize_parts(np.flatnonzero(~features.matrix.any(axis=1)))
        vectors = engine.weights.get_parameters()["vectors"]
        untrained_rows = np.flatnonzero(~vectors.any(axis=1) & (plan.lr_scales["input"] > 0))
        features.compose_vectors(untrained_rows, vectors, norm_scale)
    return wrapper


def _count_agreements(incidence: csr_array, ids: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Return `Features.agreements` for evenly spaced pairs of different words in one sentence."""
    features_per_word = max(incidence.nnz / incidence.shape[0], 1)
    size = min(len(ids), _MAX_SAMPLED_POSITIONS, int(_MAX_SAMPLED_ENTRIES / features_per_word))
    positions = np.linspace(0, len(ids) - 1, size).astype(np.intp)
    agreements = np.zeros((incidence.shape[1], len(NEIGHBOR_DISTANCES), 2))
    for index, distance in enumerate(NEIGHBOR_DISTANCES):
        spans = ids.take(positions[:, None] + np.arange(distance + 1), mode="clip")
        pairs = rows[spans[(spans != SENTENCE_END).all(axis=1)][:, [0, -1]]]
        pairs = pairs[(pairs >= 0).all(axis=1) & (pairs[:, 0] != pairs[:, 1])]
        if not len(pairs):
            continue
        observed = 2 * incidence[pairs[:, 0]].multiply(incidence[pairs[:, 1]]).sum(axis=0)
        degrees = np.bincount(pairs.ravel(), minlength=incidence.shape[0]).astype(float)
        totals = degrees @ incidence
        # By chance, a word's neighbor is any other word in proportion to its degree.
        rates = degrees / (pairs.size - degrees)
        expected = totals * (rates @ incidence) - (rates * degrees) @ incidence
        # A feature that one word dominates has few chances to agree, so it gives little evidence.
        possible = totals - degrees**2 @ incidence / np.maximum(totals, 1)
        agreements[:, index, 0] = observed - expected
        agreements[:, index, 1] = np.maximum(possible - expected, 0)
    return agreements
