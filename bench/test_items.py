"""Logs and graphs from end to end: events, recommendations and walks."""

import json
import statistics
import subprocess
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_array

import fastcbow
from bench import report
from bench.corpora import GRAPHS, LOGS
from bench.trainers import time_call
from fastcbow import Corpus

EVENTS = {"by": "user", "item": "item", "time": "time"}


def recommend_by_cooccurrence(sessions, histories):
    """The unseen items that most often stood within three positions of the last one, by nearness."""
    neighbors = defaultdict(Counter)
    for session in sessions:
        for distance in 1, 2, 3:
            for one, other in zip(session, session[distance:], strict=False):
                neighbors[one][other] += 1 / distance
                neighbors[other][one] += 1 / distance
    for history in histories:
        best = neighbors[history[-1]].most_common(10 + len(history))
        yield [pair for pair in best if pair[0] not in history][:10]


@pytest.mark.parametrize("name", LOGS)
def test_recommending(name, corpora, record_row):
    events, is_held_out = corpora.read_log(name)
    corpus = Corpus.from_events(events[~is_held_out], **EVENTS)
    sessions, positions = events.groupby("user")["item"].agg(list), events.groupby("user").cumcount()
    cases = events.assign(position=positions)[is_held_out & ~events.duplicated(["user", "item"])]
    histories = [
        sessions[user][:position] for user, position in zip(cases["user"], cases["position"], strict=True)
    ]
    models = [fastcbow.fit(corpus, seed=seed) for seed in range(3)]

    def compute_hit_rate(results):
        return 100 * np.mean([item in dict(best) for item, best in zip(cases["item"], results, strict=True)])

    scores = {
        "recommend": np.mean([compute_hit_rate(model.recommend(histories)) for model in models]),
        "Co-occurrence counts": compute_hit_rate(recommend_by_cooccurrence(corpus.sentences(), histories)),
        "Most popular": compute_hit_rate(recommend_popular(corpus, histories)),
    }
    record_row("recommending", {"Case": name} | {column: f"{score:.1f}" for column, score in scores.items()})


def recommend_popular(corpus, histories):
    return [
        [(item, 0) for item in corpus.words[: 10 + len(seen)] if item not in seen][:10]
        for seen in map(set, histories)
    ]


def split_by_time(events):
    """The first 90% of the events, and the histories and targets of 3,000 later, new ones."""
    events = events.sort_values("time", kind="stable")
    is_late = events["time"] >= events["time"].iloc[len(events) * 9 // 10]
    sessions = events.groupby("user")["item"].agg(list)
    cases = events.assign(position=events.groupby("user").cumcount())
    cases = cases[is_late & (cases["position"] > 0) & ~events.duplicated(["user", "item"])]
    cases = cases.sample(min(len(cases), 3000), random_state=0)
    histories = [sessions[user][:end] for user, end in zip(cases["user"], cases["position"], strict=True)]
    return events[~is_late], histories, cases["item"].tolist()


def recommend_trending(events, histories):
    """The unseen items with the most events in the latest twentieth of the log."""
    items = events["item"].tail(len(events) // 20).value_counts().index.tolist()
    for seen in map(set, histories):
        yield [(item, 0) for item in items[: 10 + len(seen)] if item not in seen][:10]


def recommend_by_tfidf(catalog, events, histories):
    """The cosine of the features' TF-IDF with the recent items', plus `recommend`'s default popularity."""
    from sklearn.feature_extraction.text import TfidfTransformer
    from sklearn.preprocessing import OneHotEncoder, normalize

    catalog = catalog.set_index("item")
    vectors = TfidfTransformer().fit_transform(OneHotEncoder(dtype=np.float32).fit_transform(catalog))
    columns = vectors.T.tocsr()
    counts = events["item"].value_counts().reindex(catalog.index, fill_value=0).to_numpy()
    popularity = 0.038 * np.log(counts + 0.5)
    for history in histories:
        rows = catalog.index.get_indexer(history[::-1])
        rows = rows[rows >= 0]
        weights = csr_array(np.arange(1, len(rows[:30]) + 1)[None] ** -1.4)
        scores = (
            popularity + (normalize(weights @ vectors[rows[:30]]) @ columns).toarray()[0]
            if len(rows)
            else popularity.copy()
        )
        scores[rows] = -np.inf
        yield [(item, 0) for item in catalog.index[np.argpartition(-scores, 10)[:10]]]


@pytest.mark.parametrize("name", ["movietweetings", "movielens", "retail", "jd", "jd with features"])
def test_time_split(name, corpora, record_row):
    path = corpora.get_data_file(f"logs/{name.split()[0]}.csv.xz")
    events, histories, targets = split_by_time(pd.read_csv(path, low_memory=False))
    corpus = Corpus.from_events(events, **EVENTS)

    def compute_hit_rate(results):
        return 100 * np.mean([item in dict(best) for item, best in zip(targets, results, strict=True)])

    options = {}
    tfidf_score = ""
    if name.endswith("features"):
        options = {"features": pd.read_csv(corpora.get_data_file("logs/jd-items.csv.xz")), "dim": 128}
        tfidf_score = f"{compute_hit_rate(recommend_by_tfidf(options['features'], events, histories)):.1f}"
    models = (fastcbow.fit(corpus, seed=seed, **options) for seed in range(3))
    runs = [(compute_hit_rate(model.recommend(histories)), model.popularity_weight) for model in models]
    scores = {
        "recommend": np.mean([score for score, _ in runs]),
        "Trending": compute_hit_rate(recommend_trending(events, histories)),
        "Co-occurrence counts": compute_hit_rate(recommend_by_cooccurrence(corpus.sentences(), histories)),
    }
    row = {"Case": name} | {column: f"{score:.1f}" for column, score in scores.items()}
    weight = statistics.median(weight for _, weight in runs)
    record_row("time-split", row | {"TF-IDF": tfidf_score, "Popularity weight": f"{weight:g}"})


def format_cost(name, seconds, baseline_seconds, target):
    ratio = seconds / baseline_seconds
    times = {"With, s": f"{seconds:.3g}", "Without, s": f"{baseline_seconds:.3g}"}
    limit = f"{target}x" + ", **missed**" * (ratio > target)
    return {"Case": name, "Ratio": f"{ratio:.2f}x", "Target": limit} | times


@pytest.mark.parametrize(
    ("size", "target"), [(100_000, 2), pytest.param(10_000_000, 1.1, marks=pytest.mark.slow)]
)
def test_cost_of_popularity_estimation(size, target, time_alternately, record_row):
    """Each user keeps to one of 100 topics. Both corpora have the same sessions, and one has their times."""
    rng = np.random.default_rng(0)
    users = rng.integers(size // 20, size=size)
    items = rng.zipf(1.2, size) % (100 + size // 10_000) * 100 + users % 100
    log = {"user": users, "item": items, "time": np.arange(size)}
    timed = Corpus.from_events(log, **EVENTS)
    untimed = Corpus.from_events(log, by="user", item="item")
    fastcbow.fit(timed, epochs=1)  # loads the kernels
    seconds = time_alternately(lambda: fastcbow.fit(timed), lambda: fastcbow.fit(untimed))
    record_row("recommender-costs", format_cost(f"fit with times, {size:,} events", *seconds, target))


@pytest.mark.parametrize("name", ["the same array", "a new array"])
def test_cost_of_among(name, time_alternately, record_row):
    rng = np.random.default_rng(0)
    items = rng.choice(10**12, 200_000, replace=False)
    model = fastcbow.fit(rng.permutation(np.tile(items, 3)).reshape(-1, 10), dim=128, epochs=1)
    arrays = [rng.permutation(items)[:100_000] for _ in range(50)]
    arrays = arrays if name == "a new array" else arrays[:1] * 50
    histories = [items[:10].tolist()]
    model.recommend(histories, among=arrays[-1])  # builds the caches
    seconds = time_alternately(
        lambda: [model.recommend(histories, among=among) for among in arrays],
        lambda: [model.recommend(histories) for _ in arrays],
    )
    case = f"recommend with among= half of 200,000 items, {name} in each call"
    record_row("recommender-costs", format_cost(case, *(total / len(arrays) for total in seconds), 2))


def test_catalog_of_features(corpora, record_row):
    corpus = Corpus.from_events(corpora.get_data_file("logs/jd.csv.xz"), **EVENTS)
    catalog = pd.read_csv(corpora.get_data_file("logs/jd-items.csv.xz"))
    runs = [time_call(lambda: len(fastcbow.fit(corpus, features=catalog, dim=128))) for _ in range(4)]
    seconds = statistics.median(seconds for _, seconds in runs[1:])  # the first loads the kernels
    name = f"fit with the features of {len(catalog):,} items, at dim 128"
    record_row("catalog", report.format_duration(name, seconds, 10))


@pytest.mark.parametrize("name", [*GRAPHS, "movielens, bipartite"])
def test_link_prediction(name, corpora, record_row):
    """The AUC of a tenth of the edges, held out, against as many pairs of nodes that have no edge."""
    from sklearn.metrics import roc_auc_score

    rng = np.random.default_rng(0)
    if is_bipartite := name.endswith("bipartite"):
        edges = pd.read_csv(corpora.get_data_file("logs/movielens.csv.xz"))[["user", "item"]].to_numpy()
        edges = edges + np.array([0, edges[:, 0].max() + 1])
    else:
        edges = pd.read_csv(corpora.get_data_file(f"graphs/{name}-edges.csv.xz")).to_numpy()
    edges = rng.permutation(np.unique(np.sort(edges[edges[:, 0] != edges[:, 1]]), axis=0))
    held_out, kept = np.split(edges, [len(edges) // 10])
    held_out = held_out[np.isin(held_out, kept).all(axis=1)]
    sides = [np.unique(kept[:, side] if is_bipartite else kept) for side in (0, 1)]
    known = set(map(tuple, edges.tolist()))
    samples = np.sort(np.column_stack([rng.choice(nodes, 2 * len(held_out)) for nodes in sides])).tolist()
    non_edges = [(a, b) for a, b in samples if a != b and (a, b) not in known][: len(held_out)]
    sources, targets = np.vstack([held_out, non_edges]).T
    labels = np.arange(len(sources)) < len(held_out)

    adjacency = csr_array((np.ones(2 * len(kept)), np.vstack([kept, kept[:, ::-1]]).T))
    degrees = adjacency.sum(axis=1)
    corpus = Corpus.from_graph(kept, bipartite=False)
    model = fastcbow.fit(corpus)
    queries = model.embed_histories(sources[:, None])
    scores = {
        "Cosine": np.vecdot(*(model.normalized()[nodes] for nodes in (sources, targets))),
        "recommend": np.vecdot(queries, model.get_item_matrix()[[model.index[node] for node in targets]]),
        "Adamic-Adar": adjacency[sources].multiply(adjacency[targets]) @ (1 / np.log(degrees.clip(2))),
        "Degree product": degrees[sources] * degrees[targets],
    }
    row = {column: f"{100 * roc_auc_score(labels, values):.1f}" for column, values in scores.items()}
    record_row("links", {"Case": name} | row)


@pytest.mark.parametrize("name", GRAPHS)
def test_node_labels(name, corpora, record_row):
    path = corpora.get_data_file(f"graphs/{name}-edges.csv.xz")
    runs = [
        time_call(lambda seed=seed: fastcbow.fit(Corpus.from_graph(path, seed=seed), seed=seed))
        for seed in range(3)
    ]
    score = np.mean([corpora.score_quality(name, fastcbow.Vectors(map(str, m), m.vectors)) for m, _ in runs])
    seconds = statistics.median(seconds for _, seconds in runs)
    record_row("graphs", {"Case": name, "Micro-F1": f"{score:.1f}", "Seconds": f"{seconds:.2g}"})


def test_against_pecanpy(corpora, record_row, request, tmp_path):
    if not (python := request.config.option.pecanpy):
        pytest.skip("needs --pecanpy")
    edges = pd.read_csv(corpora.get_data_file("graphs/blogcatalog-edges.csv.xz"))
    edges.to_csv(path := tmp_path / "graph.edg", sep="\t", header=False, index=False)
    options = {"architecture": "skipgram", "dim": 128, "window": 10, "epochs": 1, "sample": 1e-3}
    command = [
        python,
        Path(__file__).with_name("pecanpy_baseline.py"),
        path,
        output := tmp_path / "theirs.bin",
    ]

    def train_from_file():
        return fastcbow.fit(Corpus.from_graph(path, p=0.5, q=2), **options)

    train_from_file()  # loads the kernels
    fastcbow_run, baseline_run = [], []
    for _ in range(request.config.option.rounds):
        baseline_run.append(json.loads(subprocess.check_output(command, stderr=subprocess.DEVNULL)))
        (model, seconds), (_, walks) = (
            time_call(train_from_file),
            time_call(lambda: Corpus.from_graph(edges.to_numpy(), p=0.5, q=2)),
        )
        fastcbow_run.append({"whole": seconds, "walks": walks})
    both = fastcbow.Vectors(map(str, model), model.vectors), fastcbow.load(output)
    scores = [report.format_scores(corpora.score_quality("blogcatalog", vectors)) for vectors in both]
    for part, name, target in (
        ("whole", "from the edge list to vectors", 15),
        ("walks", "the walks alone", 30),
    ):
        seconds = (statistics.median(run[part] for run in runs) for runs in (fastcbow_run, baseline_run))
        columns = dict(zip(("Quality", "Baseline's"), scores if part == "whole" else ["", ""], strict=True))
        record_row("pecanpy", report.format_comparison(name, *seconds, target) | columns)


def test_ten_million_events(time_alternately, record_row, tmp_path):
    rng, size, results = np.random.default_rng(0), 10_000_000, {}
    columns = {"user": rng.integers(500_000, size=size), "item": rng.zipf(1.2, size) % 100_000}
    stamps = np.datetime64("2024-01-01", "ms") + rng.integers(365 * 86_400_000, size=size)
    pd.DataFrame(columns | {"time": stamps}).to_parquet(path := tmp_path / "events.parquet")

    def run_baseline():
        results["baseline"] = Corpus(
            pd.read_parquet(path).sort_values("time", kind="stable").groupby("user")["item"].agg(list)
        )

    Corpus.from_events({"a": [1], "b": [2]}, by="a", item="b")  # loads the kernel
    seconds = time_alternately(
        lambda: results.update(fastcbow=Corpus.from_events(path, **EVENTS)), run_baseline
    )
    assert (results["fastcbow"].encoded.ids == results["baseline"].encoded.ids).all()
    record_row("events", report.format_comparison("ten million events from a Parquet file", *seconds, 3))


def test_ten_thousand_histories(record_row):
    rng = np.random.default_rng(0)
    model = fastcbow.fit(rng.permutation(np.arange(500_000) % 50_000).reshape(-1, 10), epochs=1)
    histories = rng.integers(50_000, size=(10_000, 10)).tolist()
    seconds = statistics.median(time_call(lambda: model.recommend(histories))[1] for _ in range(3))
    record_row(
        "sizes", report.format_duration("recommend for 10,000 histories among 50,000 items", seconds, 3)
    )


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"p": 0.5, "q": 2}], ids=["DeepWalk", "node2vec"])
def test_a_million_nodes(options, record_row, request):
    """The probability of a node's edges falls with the root of its number, so that some are hubs."""
    edges = (np.random.default_rng(0).random((10_000_000, 2)) ** 2 * 1_000_000).astype(int)
    _, seconds = time_call(lambda: Corpus.from_graph(edges, **options))
    name = f"{request.node.callspec.id}'s walks on a million nodes and ten million edges"
    record_row("sizes", report.format_duration(name, seconds, 60))
