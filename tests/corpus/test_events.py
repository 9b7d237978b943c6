import uuid
from datetime import timedelta

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fastcbow
from fastcbow import Corpus
from fastcbow._support.arrays import stable_argsort
from tests.samples import generate_language, spell_number

NAMES = {"by": "user", "item": "item", "time": "time"}
RNG = np.random.default_rng(0)
LOG = pd.DataFrame(
    {name: RNG.integers(most, size=600) for name, most in dict(user=40, item=50, time=30).items()}
)
STAMPS = pd.to_datetime(["2024-03-13 00:05", "2024-03-02 12:30", "2024-03-02 13:00", "2024-03-02 09:00"])


def read_sessions(source, **options):
    return list(Corpus.from_events(source, **NAMES | options).sentences())


@given(st.lists(st.integers(-(2**63), 2**63 - 1) | st.integers(-2, 2)) | st.lists(st.floats(allow_nan=False)))
def test_the_order_is_a_stable_sort(keys):
    assert stable_argsort(np.array(keys)).tolist() == np.argsort(keys, kind="stable").tolist()


@pytest.mark.parametrize("form", ["pandas", "polars", "csv", "parquet", "jsonl"])
def test_the_sessions_are_those_of_a_stable_sort_and_a_groupby(assert_corpus_equals, write_file, form):
    files = {
        "csv": LOG.to_csv,
        "parquet": LOG.to_parquet,
        "jsonl": lambda: LOG.to_json(orient="records", lines=True),
    }
    source = (
        write_file(files[form](), f"log.{form}")
        if form in files
        else LOG
        if form == "pandas"
        else pl.from_pandas(LOG)
    )
    assert_corpus_equals(
        Corpus.from_events(source, **NAMES),
        LOG.sort_values("time", kind="stable").groupby("user")["item"].agg(list),
    )
    assert_corpus_equals(
        Corpus.from_events(source, by="user", item="item"), LOG.groupby("user")["item"].agg(list)
    )


@pytest.mark.parametrize(
    ("cells", "items"),
    [
        ("007 12 85123A", ["007", "12", "85123A"]),
        ("007 7", ["007", "7"]),
        ("12 -3 NA", [12, -3]),
        ("12.0 3.0", [12, 3]),
        ("NA DE", ["NA", "DE"]),
        ("1e3 1", ["1e3", "1"]),
        (f"{2**64 - 1} 1", [2**64 - 1, 1]),
        (f"{2**64} 1", [str(2**64), "1"]),
    ],
)
def test_ids_keep_their_spelling(write_file, cells, items):
    rows = "".join(f"u, {cell},1\n" for cell in cells.split())
    assert read_sessions(write_file(f"user,item,time\n{rows},5,1\nu,,\n", "log.csv")) == [items]


def test_anonymous_users_are_no_session_and_uuids_are_ids(write_file):
    assert read_sessions(write_file("user,item,time\nann,a,1\nNULL,b,1\nann,\\N,2\n", "log.csv")) == [["a"]]
    one = uuid.UUID(int=1)
    other = uuid.UUID(int=2)
    assert read_sessions(pd.DataFrame({"user": [one, one], "item": [other, one], "time": 1})) == [
        [str(other), str(one)]
    ]


def test_rows_with_no_user_or_item_are_skipped_in_memory_too():
    table = pd.DataFrame(
        {"user": ["a", None, "a", "a", " "], "item": [1, 2, None, 3, 4], "time": [2, 1, None, 1, 1]}
    )
    assert read_sessions(table) == [[3, 1]]
    assert read_sessions(table.assign(item=list("12345"), time=0)) == [["1", "3", "4"]]


@pytest.mark.parametrize(
    "layout",
    [
        None,
        "%Y-%m-%d %H:%M:%S",
        "%Y-%m-%dT%H:%M:%S.%f+02:00",
        "%d/%m/%Y %H:%M",
        "%m/%d/%y %I:%M %p",
        "%Y/%m/%d %H:%M",
        "%d-%b-%y %H:%M",
        "%B %d, %Y %I:%M %p",
        "%Y %b %d %H:%M",
    ],
)
def test_a_pause_longer_than_the_gap_ends_a_session(layout):
    table = pd.DataFrame(
        {"user": 1, "item": list("abcd"), "time": STAMPS.strftime(layout) if layout else STAMPS}
    )
    assert read_sessions(table) == read_sessions(table, gap=timedelta.max) == [list("dbca")]
    assert read_sessions(table, gap=timedelta(minutes=30)) == [["d"], ["b", "c"], ["a"]]
    assert read_sessions(table.assign(time=[9, 1.5, 2, 1]), gap=0.5) == [list("dbc"), ["a"]]


@pytest.mark.parametrize(
    ("times", "options", "message"),
    [
        (
            ["01/02/2024", "02/01/2024"],
            {},
            '01/02/2024.*ambiguous.*time_format="%d/%m/%Y" or time_format="%m/%d/%Y"',
        ),
        (["24-01-31", "24-02-01"], {}, "ambiguous"),
        (["01-02-01", "01-01-02"], {}, "ambiguous"),
        (["1 Mai 2024", "2 Mai 2024"], {}, "1 Mai 2024.*time_format="),
        (["5", "NA"], {}, "no time in 1 rows"),
        ([1, 2], {"by": "item"}, "two columns"),
        (["13/01/2024", "01/13/2024"], {}, "not all in one known format"),
        (["2024-01-01 10:00Z", "2024-01-01 11:00"], {}, "not all in one known format"),
        (["31/02/2024", "01/03/2024"], {"time_format": "%d/%m/%Y"}, "does not fit"),
        ([1, 2], {"time_format": "days"}, "time_format takes"),
        (["Monday", "Tuesday"], {}, "such as 'Monday'"),
        (["2024-01-01", ""], {}, "no time in 1 rows"),
        ([1, 2], {"gap": timedelta(1)}, 'time_format="s", "ms"'),
        (STAMPS[:2], {"gap": 5}, "needs a unit"),
        ([1, 2], {"gap": -1}, "gap takes"),
        ([1, 2], {"gap": 1, "time": None}, "needs time="),
        ([1, 2], {"by": "customer"}, "no column 'customer'"),
    ],
)
def test_invalid_times_and_options_raise(times, options, message):
    with pytest.raises(ValueError, match=message):
        read_sessions(pd.DataFrame({"user": 1, "item": 2, "time": times}), **options)


def test_the_directories_of_a_partitioned_table_give_a_column(tmp_path):
    table = pd.DataFrame({"user": ["a/b", "a/b", "c", None], "item": [1, 2, 3, 4], "time": [10, 9, 1, 1]})
    table.to_parquet(tmp_path / "log", partition_cols=["user", "time"])
    assert read_sessions(tmp_path / "log") == read_sessions(table) == [[2, 1], [3]]


def test_joined_exports_and_empty_parts_give_the_same_sessions(write_file):
    write_file("", "part-1.csv")
    path = write_file("".join(rows.to_csv(index=False) for rows in (LOG[:9], LOG[9:])), "part-0.csv")
    assert read_sessions(path.parent) == read_sessions(LOG)
    for name in "cut.csv.gz", "cut.parquet":
        (truncated := path.with_name(name)).touch()
        with pytest.raises(ValueError, match=name):
            read_sessions([path, truncated])


def test_a_files_ids_take_the_type_of_the_models(write_file):
    rows = LOG.to_csv(index=False)
    plain, coded = (
        Corpus.from_events(write_file(rows + more, "log.csv"), **NAMES) for more in ("", "1,85A,99\n")
    )
    strings, integers = (fastcbow.fit(corpus, dim=8, epochs=1) for corpus in (coded, plain))
    assert strings.recommend(plain) == strings.recommend([list(map(str, row)) for row in plain.sentences()])
    assert fastcbow.fit(plain, init=strings, epochs=1).words == strings.words
    assert integers.recommend(coded) == integers.recommend(plain)
    assert fastcbow.evaluate_sessions(integers, coded).covered == 40


def test_its_words_are_items_even_if_they_look_like_language():
    lists = [list(map(spell_number, row)) for row in generate_language(120_000).tolist()]
    table = pd.DataFrame({"item": lists}).explode("item").reset_index(names="user")
    events = Corpus.from_events(table, by="user", item="item")
    items, text = (fastcbow.fit(source, dim=16, epochs=1).config for source in (events, lists))
    assert items.weight_decay > text.weight_decay and items.min_count == 1 < text.min_count


def test_keys_have_the_value_of_by_for_each_sentence():
    log = {"user": ["b", "a", "b", "c", None, "b"], "item": [1, 2, 3, None, 5, 6], "time": [9, 5, 1, 1, 1, 2]}
    corpus = Corpus.from_events(log, by="user", item="item", time="time", gap=3)
    assert list(zip(corpus.keys, corpus.sentences(), strict=True)) == [("a", [2]), ("b", [3, 6]), ("b", [1])]
    assert Corpus([[1, 2]]).keys is None
