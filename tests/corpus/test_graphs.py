from collections import Counter

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from fastcbow import Corpus

EDGES = [
    (0, 1, 1.0),
    (0, 2, 3.0),
    (1, 2, 0.5),
    (2, 3, 2.0),
    (3, 3, 1.0),
    (3, 4, 1.5),
    (4, 0, 0.25),
    (2, 0, 3.0),
]
TABLE = pd.DataFrame(EDGES, columns=["source", "target", "weight"])
LINES = "".join(f"{a} {b} {weight}\n" for a, b, weight in EDGES)


def generate_walks(graph, **options):
    return list(Corpus.from_graph(graph, **options).sentences())


@pytest.mark.parametrize(("p", "q"), [(1, 1), (0.5, 2), (4, 0.25), (0.01, 1), (100, 1000), (1e-6, 1e-5)])
@pytest.mark.parametrize("directed", [False, True])
@pytest.mark.parametrize("width", [2, 3], ids=["plain", "weighted"])
def test_steps_have_node2vecs_probabilities(p, q, directed, width):
    weights = np.zeros((5, 5))
    for a, b, weight in EDGES:
        weights[a, b] = weight if width == 3 else 1
    weights = weights if directed else np.maximum(weights, weights.T)
    found = np.array(
        generate_walks([edge[:width] for edge in EDGES], walks=1500, length=9, p=p, q=q, directed=directed)
    )
    counts = np.zeros((6, 5, 5))  # by the last node or 5 for none, this one and the next
    found = np.pad(found, ((0, 0), (1, 0)), constant_values=5)
    np.add.at(counts, (found[:, :-2], found[:, 1:-1], found[:, 2:]), 1)
    biases = np.vstack([np.where(np.eye(5), 1 / p, np.where(weights > 0, 1, 1 / q)), np.ones(5)])
    probabilities = weights * biases[:, None]
    expected = probabilities / probabilities.sum(2, keepdims=True) * counts.sum(2, keepdims=True)
    assert (abs(counts - expected) <= 4.5 * np.sqrt(expected) + 2 * (expected > 0)).all()


@pytest.mark.parametrize(
    "graph",
    [
        np.array(EDGES),
        TABLE,
        TABLE[["weight", "target", "source"]].assign(note="x"),
        TABLE.set_axis(["a", "b", "Weight"], axis=1),
        nx.Graph([(a, b, {"weight": weight}) for a, b, weight in EDGES]),
        sparse.coo_array((TABLE["weight"], (TABLE["source"], TABLE["target"]))),
        [(b, a, weight) for a, b, weight in EDGES],
        ("a.txt", "# A graph\n# From To Weight\n" + LINES),
        ("a.txt", "\ufeffsource target weight\r\n" + LINES.replace(" ", "  ").replace("\n", " \r\n")),
        ("a.edges", LINES.replace(" ", "\t") + "\n% the end\n"),
        ("a.txt", "".join(f"{a} {b} {{'weight': {weight}}}\n" for a, b, weight in EDGES)),
        ("a.csv", LINES.replace(" ", ",")),
        ("a.csv", TABLE.to_csv(sep=";")),
        TABLE.set_axis(["from_id", "to_id", "weight"], axis=1).assign(note="x"),
        ("a.csv", pd.DataFrame(EDGES).to_csv()),
        ("a.txt", "#Nodes: 5\n" + LINES.replace(" ", "\t").replace("\t", " ", 1)),
        ("a.txt", "gene1 gene2 weight\n" + LINES),
        ("a.txt", "% sym\n" + LINES),
        ("a.txt", "".join("{:.18e} {:.18e} {:.18e}\n".format(*edge) for edge in EDGES)),
        ("a.txt", TABLE.to_csv(sep=" ", index=False, quoting=2)),
        ("a.parquet", TABLE.to_parquet()),
        ("a.csv", "Nodes,,Values\nsource , target , weight \n" + LINES.replace(" ", ",")),
        ("a.csv", TABLE[:3].to_csv(index=False) + "\ufeff" + TABLE[3:].to_csv(index=False)),
        ("a.jsonl", TABLE.to_json(orient="records", lines=True)),
    ],
    ids=range(24),
)
def test_every_form_of_a_graph_gives_the_same_walks(write_file, graph):
    graph = write_file(graph[1], graph[0]) if isinstance(graph, tuple) else graph
    assert generate_walks(graph, p=0.5, q=2) == generate_walks(EDGES, p=0.5, q=2)


@pytest.mark.parametrize("header", ["", "from,to\n"])
def test_nodes_keep_their_names(write_file, header):
    path = write_file(header + "Ann Lee,007\n007,Bo\n", "a.csv")
    assert set(Corpus.from_graph(path).words) == {"Ann Lee", "007", "Bo"}
    assert set(Corpus.from_graph(np.array([[10**12, -5]])).words) == {10**12, -5}
    assert set(Corpus.from_graph(write_file("#a #b\n#b #c\n")).words) == {"#a", "#b", "#c"}


def test_walks_respect_direction_sinks_isolated_nodes_and_zero_weights(assert_corpus_equals):
    graph = nx.DiGraph([("a", "b"), ("b", "c"), ("a", "d", {"weight": 0})])
    graph.add_node("e")
    corpus = Corpus.from_graph(graph, walks=3, p=0.1)
    assert Counter(map("".join, corpus.sentences())) == dict.fromkeys(["abc", "bc", "c", "d", "e"], 3)
    assert_corpus_equals(corpus, corpus.sentences())
    assert ["c", "b"] in generate_walks(graph, directed=False, length=2)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.txt", "citing cited\n1 2\n3 4\n"),
        ("a.txt", "#py #jit 3\n%C3 #py 1\nP03 #jit 1\n"),
        ("a.csv", "source,target\nsource,sink\n# part two, b\nsink,sea\nsea,sky\n"),
        ("a.csv", "from,to,relation\nAnn,Bo,likes\nCy,Di,knows\n"),
    ],
)
def test_no_edge_is_taken_for_a_header_or_a_comment_nor_the_other_way_round(write_file, name, text):
    assert len(Corpus.from_graph([str(write_file(text, name))]).words) == 4


def test_a_first_line_that_may_be_a_header_or_an_edge_asks_for_header(write_file):
    with pytest.raises(ValueError, match=r"'Bo'., may be a header.*header=False"):
        Corpus.from_graph(write_file("Ann Bo\nCy Di\nDi Ed\n"))
    assert len(Corpus.from_graph(write_file("Ann Bo\nCy Di\nDi Ed\n"), header=False).words) == 5
    assert len(Corpus.from_graph(write_file("Ann Bo\nCy Di\nDi Ed\n"), header=True).words) == 3


def test_columns_may_be_named_and_weights_ignored(write_file):
    table = TABLE.set_axis(list("bac"), axis=1).assign(weight=-1, d=5)
    for graph in table, write_file(table.to_csv(), "a.csv"):
        assert generate_walks(graph, source="b", target="a", weight="c", directed=True) == generate_walks(
            EDGES, directed=True
        )
        assert generate_walks(graph, source="b", target="a", weight=False) == generate_walks(
            [edge[:2] for edge in EDGES]
        )
    assert generate_walks(nx.from_pandas_edgelist(table, "a", "b", True), weight="c") == generate_walks(EDGES)
    assert generate_walks(write_file("6,5,-2,7\n5,4,1,8\n"), source=0, target=1) == generate_walks(
        [(6, 5), (5, 4)]
    )


def test_repeated_edges_add_up():
    assert generate_walks(nx.MultiGraph([(0, 1), (0, 1), (0, 2)]).edges) == generate_walks(
        [(0, 1, 2), (0, 2, 1)]
    )
    assert generate_walks([(0, 1), (0, 1), (0, 2), (1, 0)]) == generate_walks([(0, 1, 2), (0, 2, 1)])


def test_a_seed_gives_the_same_walks_however_the_work_is_shared(monkeypatch):
    graph = nx.karate_club_graph()
    first = generate_walks(graph, q=3)
    monkeypatch.setattr("fastcbow._support.resources.get_cpu_count", lambda: 3)
    monkeypatch.setattr("fastcbow.graphs.walks._STEPS_PER_JOB", 200)
    monkeypatch.setattr("fastcbow.graphs.walks._INTERLEAVED_WALKS", 3)
    assert generate_walks(graph, q=3) == first != generate_walks(graph, q=3, seed=1)


def test_a_hub_with_a_million_edges_is_walked():
    leaves = np.arange(1, 1_000_001)
    corpus = Corpus.from_graph(
        np.column_stack([0 * leaves, leaves, leaves % 3 + 1]), walks=1, length=4, p=0.25, q=4
    )
    assert corpus.words[0] == 0 and corpus.counts[0] == 2_000_002


@pytest.mark.parametrize(
    ("graph", "options", "message"),
    [
        ([("a", "b", 1), ("b", "c", -2)], {}, "from 'b' to 'c' has the weight -2"),
        (TABLE.assign(weight=[1, None] * 4), {}, "from 0 to 2 has the weight nan"),
        (np.zeros((2, 9), int), {}, r"array\.T"),
        (sparse.eye_array(2, 3), {}, "square"),
        ([], {}, "no edges"),
        ([("a", 1)], {}, "all str or all int"),
        (nx.grid_2d_graph(2, 2), {}, "strings or integers"),
        ({"a": ["b"]}, {}, "dict of neighbors"),
        (("a.txt", "1 2\n3 4 5 6\n"), {}, "a.txt.*needs 2 cells"),
        (("a.csv", "a;b;weight\n" + "x;y;0,5\n" * 9), {}, "'0,5'.*decimal point"),
        (pd.DataFrame(np.eye(4)), {}, "source= and target="),
        (("a.csv", "friendship_id,user_id,friend_id\n101,1,2\n102,2,3\n"), {}, "source= and target="),
        (("a.csv", "id,parent_id,name\n1,10,Shoes\n2,10,Hats\n"), {}, "source= and target="),
        (
            ("a.csv", pd.DataFrame(nx.gnm_random_graph(60, 300, 0).edges).to_csv(header=False)),
            {},
            "source= and target=",
        ),
        (nx.to_pandas_adjacency(nx.les_miserables_graph()), {}, "adjacency"),
        (TABLE, {"source": "source"}, "give both"),
        (("a.txt", "a b\n1 2\n"), {"source": "a", "target": "c"}, "no column 'c'"),
        (EDGES, {"weight": "w"}, "need columns"),
        (nx.path_graph(3), {"weight": "w"}, "weight nan"),
        (EDGES, {"p": 0}, "p takes"),
        (EDGES, {"length": 0}, "length takes"),
    ],
    ids=range(21),
)
def test_invalid_graphs_and_options_raise(write_file, graph, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        Corpus.from_graph(write_file(graph[1], graph[0]) if isinstance(graph, tuple) else graph, **options)
