"""What a table settles by itself is read, and what is ambiguous raises an error that names the parameter."""

import csv
import io
import uuid
import warnings
from datetime import datetime, timedelta
from decimal import Decimal
from itertools import pairwise

import networkx as nx
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

import fastcbow
from fastcbow import Corpus
from fastcbow.cli import main
from fastcbow.io import ReadOptions
from fastcbow.tables import reader

COLUMNS = {"by": "user", "item": "item"}
RATINGS = [(1, 0, 4, 900), (0, 1, 3, 800), (1, 2, 5, 700)]


def read_texts(source, **options):
    return [" ".join(words) for words in Corpus(source, **options).sentences()]


def read_sessions(source, **options):
    return list(Corpus.from_events(source, **COLUMNS | options).sentences())


def read_edges(graph, **options):
    walks = Corpus.from_graph(graph, walks=60, length=2, directed=True, **options).sentences()
    return {tuple(walk) for walk in walks if len(walk) == 2}


def sort_by_time(times, **options):
    table = {"user": [1] * len(times), "item": range(len(times)), "time": times}
    return read_sessions(table, time="time", **options)


def format_ratings(delimiter):
    return "".join(delimiter.join(map(str, row)) + "\n" for row in RATINGS)


@pytest.mark.parametrize("delimiter", "\t,;|")
def test_integers_are_positions_in_a_file_with_no_header(write_file, delimiter):
    rows = format_ratings(delimiter)
    assert read_sessions(write_file(rows), by=0, item=1, time=3) == [[1], [2, 0]]
    path = write_file(delimiter.join("3210") + "\n" + rows)
    assert read_sessions(path, by=0, item=1, time=3, header=True) == [[1], [2, 0]]


def test_integers_are_positions_in_typed_tables_too(write_file):
    table = pd.DataFrame(RATINGS, columns=list("abcd"))
    json_path = write_file(table.to_json(orient="records", lines=True), "a.jsonl")
    for source in table, pa.table(table), write_file(table.to_parquet(), "a.parquet"), json_path:
        assert read_sessions(source, by=0, item=1, time=3) == [[1], [2, 0]]


def test_a_name_needs_a_header(write_file):
    path = write_file("1,the cat sat\n2,a dog ran; it barked; it slept; it woke\n", "a.csv")
    with pytest.raises(ValueError, match=r"'the cat sat'.*header is missing") as caught:
        Corpus(path, column="text")
    assert "barked" not in str(caught.value)
    with pytest.raises(ValueError, match="header=False"):
        Corpus(path, column="text", header=False)
    with pytest.raises(ValueError, match="give column="):
        Corpus(write_file("a b"), header=True)


@pytest.mark.parametrize("delimiter", ["::", "§", " -> "])
def test_any_string_is_a_delimiter_and_the_error_suggests_the_parameter(write_file, delimiter):
    path = write_file(format_ratings(delimiter), "ratings.dat")
    with pytest.raises(ValueError, match='delimiter="::"'):
        read_sessions(path, by=0, item=1)
    assert read_sessions(path, by=0, item=1, time=3, delimiter=delimiter) == [[1], [2, 0]]
    path = write_file(f'id{delimiter}text\n1{delimiter}"a{delimiter}b"\n')
    assert read_texts(path, column="text", delimiter=delimiter) == [f"a{delimiter}b"]


def test_two_delimiters_that_fit_ask_for_the_parameter(write_file):
    with pytest.raises(ValueError, match='delimiter="," or delimiter=";"'):
        Corpus(write_file("1;a,b\n2;c,d\n"), column=1)


@pytest.mark.parametrize(
    "content",
    [
        "\ttext\n0\tthe cat sat\n",
        "Text,,\nid,stars,text\n7,5,the cat sat\n",
        "text;;\n;;\nid;stars;Text\n7;5;the cat sat\n",
        "text\nid,stars,text\n7,5,the cat sat\n",
        "id,text\n1,nan\n2,the cat sat\n3,NULL\n",
    ],
)
def test_an_index_a_title_and_a_missing_value_are_not_text(write_file, content):
    assert read_texts(write_file(content, "a.csv"), column="text") == ["the cat sat"]


def test_a_title_is_no_header(write_file):
    with pytest.raises(ValueError, match="no column 'comments'"):
        Corpus(write_file("Comments,,\nid,stars,body\n7,5,good\n", "a.csv"), column="comments")


def test_a_user_named_na_is_kept(write_file):
    assert read_sessions(write_file("user,item\nNA,a\nNone,b\nNULL,c\n", "a.csv")) == [["a"], ["b"]]


def test_the_hint_for_baskets_gives_the_products(write_file):
    path = write_file("oat milk,rice,plums\nrice,tea\n", "baskets.csv")
    with pytest.raises(ValueError, match=r'csv\.reader\(open\(path\), delimiter=","\)'):
        Corpus(path)
    with open(path) as file:
        assert set(Corpus(csv.reader(file, delimiter=",")).words) == {"oat milk", "rice", "plums", "tea"}


def test_fasttext_labels_never_become_words(write_file):
    lines = ["__label__food how to boil rice", "how to fix a tyre __label__cars"]
    path = write_file("\n".join(lines))
    for source in path, [line.split() for line in lines]:
        with pytest.raises(ValueError, match="__label__food"):
            fastcbow.fit(source)
    with pytest.raises(ValueError, match="__label__food"):
        Corpus(lines, tokenizer="words")
    assert "__label__food" in Corpus(path, tokenizer="whitespace").words


@pytest.mark.parametrize("block_bytes", [16, 2**20])
def test_an_unclosed_quote_in_tsv_swallows_no_row(write_file, monkeypatch, block_bytes):
    monkeypatch.setattr("fastcbow.io.lines.READ_BYTES", block_bytes)
    path = write_file('id\ttext\n1\t"a"\n2\t"12 inch\n3\tb c\n4\t"a"\n5\t7" d\n', "a.tsv")
    assert read_texts(path, column="text") == ["a", '"12 inch', "b c", "a", '7" d']


@given(
    st.lists(st.tuples(*[st.text('a é,;\t"\n', max_size=6)] * 2), min_size=1, max_size=9),
    st.sampled_from(",;|"),
    st.integers(8, 64),
)
def test_cells_equal_those_that_the_csv_module_wrote(rows, delimiter, block_bytes):
    file = io.StringIO(newline="")
    csv.writer(file, delimiter=delimiter).writerows([("x", "y"), *rows])
    file.seek(0)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("fastcbow.io.lines.READ_BYTES", block_bytes)
        batches = list(reader.read_columns([file], ["x", "y"], ReadOptions()))
    assert [row for x, y in batches for row in zip(x.to_pylist(), y.to_pylist(), strict=True)] == rows


@pytest.mark.parametrize("name", ["df.parquet.gzip", "df.parquet.gz", "part-0000"])
def test_parquet_is_read_under_any_name(write_file, name):
    path = write_file(pd.DataFrame({"text": ["a b"]}).to_parquet(compression="gzip"), name)
    assert read_texts(path, column="text") == ["a b"]


@pytest.mark.parametrize(
    ("log", "name"), [("_delta_log/0.json", "Delta Lake"), ("metadata/v1.metadata.json", "Iceberg")]
)
def test_a_table_with_a_transaction_log_raises(write_file, log, name):
    write_file("{}", log)
    with pytest.raises(ValueError, match=name):
        Corpus(write_file(pd.DataFrame({"text": ["a b"]}).to_parquet(), "0.parquet").parent, column="text")


def test_parquet_is_read_in_bounded_memory(tmp_path):
    path = tmp_path / "a.parquet"
    pq.write_table(pa.table({"text": ["word " * 400] * 20_000}), path)
    baseline = pa.total_allocated_bytes()
    sizes = []
    Corpus(path, column="text", tokenizer=lambda _: sizes.append(pa.total_allocated_bytes()) or ["word"])
    assert max(sizes) - baseline < 10**7


@pytest.mark.parametrize("row_group_size", [1, 40])
@pytest.mark.parametrize(("list_length", "token_length"), [(50_000, 1), (1, 10**6)])
def test_long_parquet_rows_are_read_in_small_batches(tmp_path, list_length, token_length, row_group_size):
    path = tmp_path / "a.parquet"
    rows = [[f"{i:0{token_length}}"] * list_length for i in range(40)]
    pq.write_table(pa.table({"tokens": rows}), path, row_group_size=row_group_size)
    sizes = [len(column) for (column,) in reader.read_columns([path], ["tokens"], ReadOptions())]
    assert sum(sizes) == 40
    assert max(sizes) < 20


def test_dictionary_encoded_ids_are_never_expanded():
    items = pa.DictionaryArray.from_arrays(np.arange(60_000) % 2, ["a" * 50_000, "b" * 50_000, "unused"])
    corpus = Corpus.from_events(pa.table({"user": np.zeros(60_000, int), "item": items}), **COLUMNS)
    assert corpus.counts.tolist() == [30_000, 30_000]


@pytest.mark.parametrize(
    ("content", "parameter", "options", "expected"),
    [
        (
            "oak\tfeeds\telm\nelm\tshades\tash\n",
            "source= and target=",
            {"source": 0, "target": 2},
            "oak elm ash",
        ),
        (
            "caller,callee,start,end\n1,2,70,80\n2,3,90,99\n",
            "source= and target=",
            {"source": "caller", "target": "callee"},
            "1 2 3",
        ),
        ("source,target,layer\n1,2,0\n2,3,1\n", "weight='layer' or weight=False", {"weight": False}, "1 2 3"),
        ("a b day\n1 2 0\n2 3 1\n", "weight='day' or weight=False", {"weight": "day"}, "2 3"),
        ("userId,movieId\n1,2\n2,3\n", "bipartite=", {"bipartite": False}, "1 2 3"),
        ("% bip unweighted\n1 2\n", "bipartite=", {"bipartite": True}, "source:1 target:2"),
        ("1 2 0,5\n2 3 1,5\n", "delimiter=", {"delimiter": " ", "weight": False}, "1 2 3"),
    ],
)
def test_an_ambiguous_edge_list_asks_for_a_parameter(write_file, content, parameter, options, expected):
    with pytest.raises(ValueError, match=parameter):
        Corpus.from_graph(write_file(content))
    nodes = [int(node) if node.isdecimal() else node for node in expected.split()]
    assert read_edges(write_file(content), **options) == set(pairwise(nodes))


def test_a_saved_index_and_multigraph_keys_are_no_weights(write_file):
    expected = {(1, 2), (2, 3), (1, 3)}
    graph = nx.MultiDiGraph([(1, 2), (1, 2), (2, 3), (1, 3)])
    table = nx.to_pandas_edgelist(graph).set_axis([0, 5, 2, 9])
    for source in (
        write_file(table.to_parquet(), "a.parquet"),
        pa.Table.from_pandas(table),
        pd.read_csv(io.StringIO(table.to_csv())),
        nx.to_pandas_edgelist(graph, edge_key="key"),
        list(graph.edges),
        graph.edges([1, 2], keys=True),
        graph.edges(keys=True, data=True),
    ):
        assert read_edges(source) == expected


def test_a_row_with_one_node_adds_no_node(write_file):
    assert sorted(Corpus.from_graph(write_file("source,target,weight\na,b,1\nTotal,,1\n")).words) == [
        "a",
        "b",
    ]


def test_bipartite_keeps_the_columns_apart():
    expected = {("source:0", "target:0"), ("source:1", "target:2")}
    table = pd.DataFrame({"user": [0, 1], "item": [0, 2]})
    for graph in table, table.to_numpy(), [(0, 0), (1, 2)], sparse.csr_array([[1, 0, 0], [0, 0, 1]]):
        assert read_edges(graph, bipartite=True) == expected
    with pytest.raises(ValueError, match="bipartite="):
        Corpus.from_graph(table, source="user", target="item")


@pytest.mark.parametrize("delimiter", " ,\t")
def test_networkx_attributes_are_no_nodes(tmp_path, delimiter):
    graph = nx.DiGraph(
        [(1, 2, {"color": "red", "weight": 2}), (2, 3, {"weight": 0, "color": "a, b"}), (3, 1)]
    )
    nx.write_edgelist(graph, tmp_path / "a.txt", delimiter=delimiter)
    assert read_edges(tmp_path / "a.txt") == {(1, 2), (3, 1)}


def test_matrix_market_keeps_its_numbers(write_file):
    banner = "%%MatrixMarket matrix coordinate real general\n% a comment\n"
    assert read_edges(write_file(banner + "3 3 2\n1 2 0.5\n3 1 1\n", "a.mtx")) == {(1, 2), (3, 1)}
    assert read_edges(write_file(banner + "1 3 1\n1 3 2\n"), bipartite=True) == {("source:1", "target:3")}


@pytest.mark.parametrize("graph", [nx.path_graph(4), nx.complete_graph(5), nx.star_graph(3)])
def test_an_adjacency_list_names_its_reader(tmp_path, graph):
    nx.write_adjlist(graph, tmp_path / "a.txt")
    with pytest.raises(ValueError, match=r"adjacency list.*read_adjlist"):
        Corpus.from_graph(tmp_path / "a.txt")


def test_float_ids_that_may_be_rounded_raise(write_file):
    table = pd.DataFrame({"user": 1, "item": [2**60 + 1, 2**60 + 2, None]})
    small = pd.DataFrame({"user": np.float32([2**24 + 1]), "item": 1})
    for source in table, small, write_file(table.to_csv(), "a.csv"), write_file("user,item\n1.23457E+11,1\n"):
        with pytest.raises(ValueError, match=r"lost digits.*dtype=str"):
            read_sessions(source)


def test_polars_uuid_objects_are_ids():
    users = pl.Series([uuid.UUID(int=1), uuid.UUID(int=2), uuid.UUID(int=1)], dtype=pl.Object)
    assert read_sessions(pl.DataFrame({"user": users, "item": [1, 2, 3]})) == [[1, 3], [2]]


def test_integers_among_codes_become_strings(write_file):
    table = pd.DataFrame({"user": 1, "item": [71053, "85123A"]})
    parts = [write_file(table[i : i + 1].to_json(orient="records", lines=True), f"{i}.jsonl") for i in (0, 1)]
    assert read_sessions(table) == read_sessions(parts) == [["71053", "85123A"]]


def test_a_new_code_turns_the_integer_ids_of_init_into_strings(write_file):
    first, second = (
        Corpus.from_events(write_file(f"user,item\n1,7\n1,{item}\n"), **COLUMNS) for item in ("8", "9A")
    )
    model = fastcbow.fit(second, init=fastcbow.fit(first, dim=8, epochs=1), epochs=1)
    assert sorted(model.words) == ["7", "8", "9A"]


def test_unsigned_json_ids_and_string_view_dictionaries_are_read(write_file):
    parts = [write_file(f'{{"user": 1, "item": {item}}}', f"{item}.jsonl") for item in (2**63 + 1, 5)]
    assert read_sessions(parts) == [[2**63 + 1, 5]]
    items = pa.DictionaryArray.from_arrays(pa.array([1, None, 0]), pa.array(["a", "b"], pa.string_view()))
    assert read_sessions(pa.table({"user": [1] * 3, "item": items})) == [["b", "a"]]


@pytest.mark.parametrize(
    "times",
    [
        ["20240102T100000Z", "20240102T103000+0100"],
        ["2024-01-02 10:00:00,123", "2024-01-02 10:00:00,12"],
        ["10:00:00,123", "10:00:00,122"],
        ["2024-W01-3", "2024-W01-2"],
        ["2024-01-02 10:00:00 +0100", "2024-01-02 08:59:00 UTC"],
        ["9999-12-31", "2024-01-01"],
        ["2024-01-01 00:00:00.000000002", "2024-01-01 00:00:00.000000001"],
        ["9999-12-31 23:59:59.9999999", "9999-12-31 23:59:59.9999998"],
        ["1700000000.000000002", "1700000000.000000001"],
        [Decimal(2**60 + 1), Decimal(2**60)],
        np.uint64([2**63 + 1, 2**63]),
    ],
    ids=str,
)
def test_times_keep_their_order(times):
    assert sort_by_time(times) == [[1, 0]]


def test_int96_keeps_its_range_and_its_precision(tmp_path):
    nanoseconds = pa.array([10**18 + 2, 10**18 + 1], pa.timestamp("ns"))
    for index, times in enumerate([pa.array([datetime(9999, 12, 31), datetime(2024, 1, 1)]), nanoseconds]):
        table = pa.table({"user": [1, 1], "item": [2 * index, 2 * index + 1], "time": times})
        pq.write_table(table, tmp_path / f"{index}.parquet", use_deprecated_int96_timestamps=True)
    assert read_sessions(tmp_path / "0.parquet", time="time") == [[1, 0]]
    assert read_sessions(tmp_path, time="time") == [[3, 2, 1, 0]]


@pytest.mark.parametrize(
    ("times", "time_format"),
    [
        (["01/02/2024", "02/01/2024", "02/01/2024"], "%d/%m/%Y"),
        (["2.1.24 9:00:00.5", "1.1.24 9:00:00.2", "1.1.24 9:00:00.3"], "%d.%m.%y %H:%M:%S.%f"),
        ([20240201, 20240131, 20240131], "%Y%m%d"),
        ([3_600_001, 0, 1_800_000], "ms"),
        (["3601", "0", "1800"], "s"),
    ],
)
@pytest.mark.parametrize("gap", [timedelta(minutes=30), np.timedelta64(30, "m"), pd.Timedelta("30min")])
def test_time_format_settles_order_and_unit_without_a_warning(times, time_format, gap):
    with warnings.catch_warnings(action="error"):
        assert sort_by_time(times, time_format=time_format, gap=gap) == [[1, 2], [0]]


@pytest.mark.parametrize(
    ("content", "flags", "expected"),
    [
        (format_ratings("::"), "--by 0 --item 1 --time 3 --time-format s --gap 1h --delimiter ::", {0, 1, 2}),
        ("id\ttext\n1\tthe cat, sat\n", r"--column 1 --header --delimiter \t", {"the", "cat,", "sat"}),
        ("userId,movieId\n1,1\n", "--graph --bipartite", {"source:1", "target:1"}),
        ("oak feeds elm\n", "--graph --source 0 --target 2 --no-header --no-bipartite", {"oak", "elm"}),
    ],
)
def test_the_command_line_has_the_table_parameters(write_file, tmp_path, content, flags, expected):
    output = str(tmp_path / "model.npz")
    arguments = [
        "train",
        str(write_file(content)),
        "-o",
        output,
        "--dim",
        "8",
        "--epochs",
        "1",
        *flags.split(),
    ]
    result = CliRunner().invoke(main, arguments)
    assert result.exit_code == 0, result.output
    assert set(fastcbow.load(output).words) == expected
