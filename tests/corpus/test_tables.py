import gzip
import io

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from fastcbow import Corpus

TEXTS = ['She said "hi", twice', "two\nlines; one café", None, "NA", "007"]
TABLE = pd.DataFrame({"id": range(5), "text": TEXTS, "label": list("abcde")})
SENTENCES = [text.split() for text in TEXTS if text]
CSV = TABLE.to_csv(index=False)


@pytest.mark.parametrize("form", [pd.DataFrame, pl.from_pandas, pa.table, lambda t: t.astype("category")])
def test_every_table_in_memory_gives_the_same_texts(assert_corpus_equals, form):
    assert_corpus_equals(corpus := Corpus(form(TABLE), column="text"), SENTENCES)
    assert corpus.bag_of_words().shape[0] == 5


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", CSV),
        ("a.csv", "\ufeff" + TABLE[["text", "id"]].to_csv(index=False, sep=";", lineterminator="\r\n")),
        ("a.csv", "sep=;\n" + TABLE.to_csv(sep=";", quoting=1)),
        ("a.csv", "A report,,\n,,\n" + CSV.replace("id,text,", "id, text ,")),
        ("a.csv", TABLE[["text"]].to_csv(index=False)),
        ("a.csv", CSV.replace("id,text,label", 'ID,TEXT,"my\nlabel"').replace("\n2,", "\n  \n2,")),
        ("a.csv", TABLE[["text"]].to_csv(index=False).replace('\n""\n', "\n\n")),
        ("a.csv.gz", gzip.compress(CSV.encode())),
        ("a.tsv", TABLE.to_csv(sep="\t")),
        ("a.txt", TABLE.to_csv(sep="|")),
        ("a.jsonl", TABLE.assign(id=[1, "x", [], None, 2]).to_json(orient="records", lines=True)),
        ("a.parquet", TABLE.to_parquet()),
    ],
    ids=range(12),
)
def test_every_file_format_gives_the_same_texts(assert_corpus_equals, write_file, name, content):
    assert_corpus_equals(corpus := Corpus(write_file(content, name), column="text"), SENTENCES)
    assert corpus.bag_of_words().shape[0] == 5


def test_directories_open_files_and_encodings_are_read(assert_corpus_equals, write_file):
    write_file("", "parts/_SUCCESS")
    write_file(CSV, "parts/1.csv")
    assert_corpus_equals(
        Corpus(str(write_file(TABLE.to_parquet(), "parts/2.parquet").parent), column="text"), SENTENCES * 2
    )
    assert_corpus_equals(Corpus(io.StringIO(CSV), column="text"), SENTENCES)
    for encoding in "cp1252", "utf-16":
        assert_corpus_equals(
            Corpus(path := write_file(CSV.encode(encoding), "a.csv"), column="text", encoding=encoding),
            SENTENCES,
        )
        with pytest.raises(ValueError, match=r"a\.csv, line.*encoding="):
            Corpus(path, column="text")


def test_literal_quotes_stay_in_the_text(assert_corpus_equals, write_file):
    assert_corpus_equals(
        Corpus(write_file('id\ttext\n1\t"a b\n2\tc" d\n', "a.tsv"), column="text"), [['"a', "b"], ['c"', "d"]]
    )
    assert_corpus_equals(
        Corpus(write_file('text\na 5" nail, bent\n', "a.csv"), column="text"), [["a", '5"', "nail,", "bent"]]
    )


def test_stray_quotes_join_no_rows_and_half_an_emoji_is_marked(assert_corpus_equals, write_file):
    assert_corpus_equals(
        Corpus(write_file('text\tid\n"a b\t1\nc 5"\t2\n', "a.tsv"), column="text"), [['"a', "b"], ["c", '5"']]
    )
    assert_corpus_equals(
        Corpus(write_file('{"text": "a \\ud83d"}', "a.jsonl"), column="text"), [["a", "\ufffd"]]
    )


def test_a_column_may_hold_lists_or_use_a_tokenizer(assert_corpus_equals):
    assert_corpus_equals(Corpus(pa.table({"items": [[1, 2], None, [2]]}), column="items"), [[1, 2], [2]])
    assert Corpus(TABLE, column="text", tokenizer="words", lowercase=True).words[:3] == ["she", "said", "hi"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "id;body\n1;a b\n2;text\n3;c\n", "no column 'text', but has 'id', 'body'"),
        ("a.csv", "text,text\na,b\n", "several columns"),
        ("a.csv", "id,text\n1,a, b\n", "needs 2 cells"),
        ("a.csv", 'id,text\n1,a\n2,"b\n3,c\n4,"d" e\n', "line 3 .*quote"),
        ("a.csv", "", "empty"),
        ("a.jsonl", '{"text": "a"}\n{"text": \n', "line 2"),
        ("a.jsonl", '{"body": "a"}\n', "but has 'body'"),
        ("a.parquet", TABLE.to_parquet()[:-9], "Parquet"),
        ("a.xlsx", "PK", "save it as CSV"),
    ],
    ids=range(9),
)
def test_a_parse_error_is_named_with_its_file(write_file, name, content, message):
    with pytest.raises(ValueError, match=f"{name}.*{message}"):
        Corpus(write_file(content, name), column="text")


def test_a_source_that_is_no_column_of_texts_raises():
    with pytest.raises(TypeError, match="'id' must hold texts"):
        Corpus(TABLE, column="id")
    with pytest.raises(ValueError, match="no column 'body'"):
        Corpus(TABLE, column="body")
    with pytest.raises(TypeError, match="a table is"):
        Corpus([["a"]], column="text")
