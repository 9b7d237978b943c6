import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner

from fastcbow import Vectors, load
from fastcbow.cli.commands import main
from fastcbow.formats import parquet

MATRIX = np.random.default_rng(0).normal(size=(3, 4)).astype(np.float32)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "items.parquet"


@pytest.mark.parametrize("words", [["new york", "", "苹果\n\0"], [7, -1, 2**62], [0, 1, 2**64 - 1], []])
def test_words_and_bits_round_trip_across_batches(path, words, monkeypatch):
    monkeypatch.setattr(parquet, "_ELEMENTS_PER_ROW_GROUP", 8)
    monkeypatch.setattr(parquet, "_ROWS_PER_BATCH", 1)
    (vectors := Vectors(words, MATRIX[: len(words)])).save(path)
    table = pq.read_table(path)
    assert table.schema.field("vector").type == pa.list_(pa.float32(), 4)
    assert table.to_pydict() == {"word": words, "vector": vectors.vectors.tolist()}
    assert load(path) == vectors
    for limit in 0, 2, 9:
        assert load(path, limit=limit) == vectors.top(limit)


def test_tables_of_pandas_and_polars_load(path):
    columns = {"price": [1, 2, 3], "vector": MATRIX.tolist(), "word": list("abc")}
    table = pd.DataFrame(columns, index=[5, 3, 9])
    for writer in (
        table.to_parquet,
        table.astype({"word": "category"}).to_parquet,
        pl.DataFrame(columns).write_parquet,
    ):
        writer(path)
        assert load(path) == Vectors(list("abc"), MATRIX)


def test_convert_writes_and_reads_parquet(path, tmp_path):
    (vectors := Vectors(list("abc"), MATRIX)).save(first := tmp_path / "a.bin")
    for source, output in (first, path), (path, last := tmp_path / "b.txt"):
        assert CliRunner().invoke(main, ["convert", str(source), str(output)]).exit_code == 0
    assert load(last) == vectors


@pytest.mark.parametrize("words", [["\ud800"], [2**64], [-1, 2**63]])
def test_a_word_that_parquet_cannot_store_raises_before_writing(path, words):
    with pytest.raises(ValueError, match=r"Save as \.npz"):
        Vectors(words, MATRIX[: len(words)]).save(path)
    assert not path.exists()


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"id": ["a"], "embedding": [[1.0]]}, r"'word' and 'vector', but this has \['id', 'embedding'\]"),
        ({"word": [1.5], "vector": [[1.0]]}, "strings or integers, not double"),
        ({"word": ["a"], "vector": ["[1.0]"]}, "lists of numbers, not string"),
        ({"word": ["a", None], "vector": [[1.0], [2.0]]}, "row 2 has a null word"),
        ({"word": ["a", "b"], "vector": [[1.0], None]}, "row 2 .* 0 numbers, expected 1"),
        ({"word": ["a", "b"], "vector": [[1.0], [1.0, 2.0]]}, "row 2 .* 2 numbers, expected 1"),
        ({"word": ["a", "b"], "vector": [[1.0], [None]]}, "row 2 .* NaN"),
        ({"word": ["a", "b"], "vector": [[1.0], [1e300]]}, "row 2 .* beyond float32"),
    ],
)
def test_an_invalid_table_is_rejected_with_its_cause(path, columns, message):
    pq.write_table(pa.table(columns), path)
    with pytest.raises(ValueError, match=rf"items\.parquet: .*{message}"):
        load(path)


def test_a_truncated_or_modified_file_is_rejected(path):
    Vectors(list("abc"), MATRIX).save(path)
    original = path.read_bytes()
    for data in original[:-9], original.replace(MATRIX[1].tobytes(), MATRIX[0].tobytes()):
        path.write_bytes(data)
        with pytest.raises(ValueError, match=r"items\.parquet: .*corrupt"):
            load(path)
