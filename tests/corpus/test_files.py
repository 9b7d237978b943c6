import bz2
import gzip
import io
import lzma
import os
import pickle
import re
import sys
import threading
from contextlib import suppress
from unittest.mock import patch

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fastcbow.corpus import Corpus, EmptyCorpusError, FileRange, split_files, text
from fastcbow.corpus.encoding import MAX_TOKEN_CHARS
from fastcbow.io import lines as line_reader

CLEAN = "the café is open\n我 爱 吃 苹果\nthe end\n"
SPACES = [chr(code) for code in range(sys.maxunicode + 1) if chr(code).isspace()]
# Neighbors of the wide spaces share their first bytes, and long words their first eight.
NEAR_MISSES = ["\0", "\x84", "\xa1", "ᚁ", "\u200b", "‧", "、", "\ufeff", "abcdefgh", "a", "\r\n"]
TEXTS = st.lists(st.sampled_from(SPACES) | st.sampled_from(NEAR_MISSES) | st.text(max_size=3)).map("".join)


def split_lines(content):
    return [line.split() for line in re.split("[\r\n]", content.removeprefix("\ufeff"))]


@settings(max_examples=300)
@given(TEXTS, st.integers(1, 40), st.integers(1, 40), st.integers(1, 3))
def test_the_reader_is_str_split_on_each_line(
    assert_corpus_equals, content, read_bytes, batch_bytes, threads
):
    content += " end"
    with patch.object(line_reader, "READ_BYTES", read_bytes), patch.object(text, "BATCH_BYTES", batch_bytes):
        assert_corpus_equals(Corpus(io.BytesIO(content.encode()), threads=threads), split_lines(content))


def test_every_character_is_a_space_or_not_as_python_says(assert_corpus_equals):
    content = " ".join(f"x{chr(code)}y" for code in range(0x10000) if not 0xD800 <= code < 0xE000)
    assert_corpus_equals(Corpus(io.StringIO(content, newline="")), split_lines(content))


@pytest.mark.parametrize(
    "content",
    [
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", " \n\n \t\n"),
        CLEAN.replace(" ", "\t"),
        CLEAN.replace(" ", "\u3000"),
        CLEAN.replace(" ", "\xa0"),
        CLEAN.rstrip(),
    ],
)
@pytest.mark.parametrize("tokenizer", [None, "words", str.split])
def test_a_file_as_people_save_it_equals_the_clean_one(
    assert_corpus_equals, write_file, any_batch_size, content, tokenizer
):
    path = write_file(content)
    assert_corpus_equals(Corpus(path, tokenizer=tokenizer), split_lines(CLEAN))
    for mode in ({"encoding": "utf-8"}, {"mode": "rb"}):
        with open(path, **mode) as file:
            assert_corpus_equals(Corpus(file, tokenizer=tokenizer), split_lines(CLEAN))
            assert not file.closed


@pytest.mark.parametrize("encoding", ["gb18030", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-8-sig"])
def test_a_named_encoding_equals_utf8(assert_corpus_equals, write_file, any_batch_size, encoding):
    assert_corpus_equals(Corpus(write_file(CLEAN.encode(encoding)), encoding=encoding), split_lines(CLEAN))


@pytest.mark.parametrize("tokenizer", [None, "words", "jieba", str.split])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["gb18030", "latin-1"])
def test_a_wrong_encoding_is_named_with_its_line(write_file, any_batch_size, tokenizer, newline, encoding):
    path = write_file(f"one{newline}{newline}a b c d e{newline}the café is open".encode(encoding))
    with pytest.raises(ValueError, match=r"corpus\.txt, line 4 .*encoding="):
        Corpus([write_file("fine", "first.txt"), path], tokenizer=tokenizer)


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be", "utf-32-le"])
@pytest.mark.parametrize("content", ["the cat sat down", "кот сел на ковёр\n" * 3])
def test_utf16_is_never_read_as_utf8(write_file, encoding, content):
    with pytest.raises(ValueError, match=r"corpus\.txt, line 1 .*encoding="):
        Corpus(write_file(content.encode(encoding)))


@pytest.mark.parametrize(
    ("content", "encoding"),
    [(b"a\nb \xff\xff", "gb18030"), (b"a\nb \xe8\x8b", "utf-8"), (b"a\nb \xed\xa0\x80", "utf-8")],
)
def test_corruption_is_found_in_any_encoding(write_file, content, encoding):
    with pytest.raises(ValueError, match=f"line 2 is not {encoding}"):
        Corpus(write_file(content), encoding=encoding)


@pytest.mark.parametrize("tokenizer", [None, "words", str.split])
@pytest.mark.parametrize("rest", [b"", b" and more\n"])
def test_a_truncated_character_is_named_with_its_line(
    assert_corpus_equals, write_file, any_batch_size, tokenizer, rest
):
    content = (CLEAN + "café").encode()[:-1] + rest
    with pytest.raises(ValueError, match=r'corpus\.txt, line 4 .*encoding=.*errors="replace"'):
        Corpus(write_file(content), tokenizer=tokenizer)
    delimiter = "" if tokenizer == "words" else "\ufffd"
    corpus = Corpus(write_file(content), tokenizer=tokenizer, errors="replace")
    assert_corpus_equals(corpus, split_lines(f"{CLEAN}caf{delimiter}{rest.decode()}"))


@pytest.mark.parametrize("errors", ["replace", "ignore", "surrogateescape", "backslashreplace"])
@pytest.mark.parametrize("encoding", ["utf-8", "gb18030"])
def test_errors_means_what_it_does_to_open(
    assert_corpus_equals, write_file, any_batch_size, errors, encoding
):
    path = write_file(CLEAN.encode(encoding) + b"a\xffb c")
    assert_corpus_equals(
        Corpus(path, encoding=encoding, errors=errors), split_lines(path.read_text(encoding, errors))
    )


@pytest.mark.parametrize("errors", ["strict", "surrogateescape"])
def test_an_open_file_in_the_wrong_encoding_is_named(write_file, errors):
    with (
        open(write_file(CLEAN.encode("gb18030")), encoding="utf-8", errors=errors) as file,
        pytest.raises(ValueError, match=r"corpus\.txt, line 1 .*encoding="),
    ):
        Corpus(file)


@pytest.mark.parametrize(("suffix", "module"), [("gz", gzip), ("BZ2", bz2), ("xz", lzma)])
def test_compressed_files_are_read_whole_or_not_at_all(assert_corpus_equals, write_file, suffix, module):
    compressed = module.compress(CLEAN.encode())
    assert_corpus_equals(
        Corpus(write_file(compressed + compressed, f"a.txt.{suffix}")), split_lines(CLEAN * 2)
    )
    for corrupt in (
        compressed[:-1],
        compressed[:30],
        b"",
        compressed[:20] + bytes(9) + compressed[29:],
        CLEAN.encode(),
    ):
        with pytest.raises(ValueError, match=rf"a\.{suffix} is truncated"):
            Corpus(write_file(corrupt, f"a.{suffix}"))


def test_a_directory_is_its_files_in_order_without_the_hidden_ones(
    assert_corpus_equals, write_file, tmp_path
):
    paths = [
        write_file("one two", "a.txt"),
        write_file("\ufeffthree", "b/c.txt"),
        write_file("", "c"),
        write_file("four", "d"),
    ]
    for hidden_name in (".DS_Store", ".git/index", "b/Thumbs.db"):
        write_file(b"\xff", hidden_name)
    with open(paths[1], "rb") as open_file:
        for source in (tmp_path, str(tmp_path), paths, iter(paths), [paths[0], open_file, str(paths[3])]):
            assert_corpus_equals(Corpus(source), [["one", "two"], ["three"], ["four"]])


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="no named pipes")
def test_a_pipe_is_read(assert_corpus_equals, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    writer = threading.Thread(target=(tmp_path / "pipe").write_bytes, args=[CLEAN.encode()], daemon=True)
    writer.start()
    assert_corpus_equals(Corpus(tmp_path / "pipe"), split_lines(CLEAN))


@pytest.mark.parametrize("name", ["a.csv", "a.TSV", "a.jsonl", "a.jsonl.gz"])
def test_a_table_is_rejected_unless_it_is_open(assert_corpus_equals, write_file, name):
    path = write_file("id,text 1", name)
    for source in (path, path.parent):
        with pytest.raises(ValueError, match=r'is a table.*column="text"'):
            Corpus(source)
    with open(path) as file:
        assert_corpus_equals(Corpus(file), [["id,text", "1"]])


def test_an_archive_is_rejected(write_file):
    with pytest.raises(ValueError, match="unpack"):
        Corpus(write_file(gzip.compress(b"a.txt\0\0\0"), "texts.tar.gz"))


@pytest.mark.parametrize("string", ["the cat sat on the mat", "word " * 5000, "", "a\0b"])
def test_a_string_is_a_path(string):
    with pytest.raises(FileNotFoundError, match=r"(?s)^.{,400}string is read as a path.*\.split\(\)"):
        Corpus(string)


@pytest.mark.parametrize("size", [MAX_TOKEN_CHARS + 1, 3_000_000])
@pytest.mark.parametrize("tokenizer", [None, "words", str.split])
def test_a_token_past_the_limit_is_named_with_its_line(write_file, size, tokenizer):
    with pytest.raises(ValueError, match=r"corpus\.txt, line 3.* limit"):
        Corpus(write_file("a b\n\nc " + "é" * size + " d\n"), tokenizer=tokenizer)


def test_a_token_at_the_limit_is_kept(assert_corpus_equals, write_file):
    content = ("𝔞" * MAX_TOKEN_CHARS + " ") * 6
    assert_corpus_equals(Corpus(write_file(content)), split_lines(content))


def test_an_endless_token_is_rejected():
    class Endless:
        def read(self, size):
            return b"x" * size

    with pytest.raises(ValueError, match="limit"):
        Corpus(Endless())


def test_a_long_line_may_be_read_in_the_middle_of_a_character(write_file):
    content = "a\n" + "éé " * (line_reader.READ_BYTES // 5) + "é" * 20
    assert len(Corpus(write_file(content))) == len(content.split())


@given(st.lists(TEXTS, min_size=1, max_size=3), st.integers(1, 12), st.sampled_from(["utf-8", "gb18030"]))
def test_shards_hold_every_line_once_and_in_order(tmp_path_factory, contents, n, encoding):
    directory = tmp_path_factory.mktemp("shares")
    for number, content in enumerate(contents):
        (directory / f"{number}.txt").write_bytes(content.encode(encoding))
    shards = pickle.loads(pickle.dumps(split_files(directory, n, encoding=encoding)))
    found = []
    for shard in shards:
        with suppress(EmptyCorpusError):
            corpus = Corpus(shard, encoding=encoding)
            ids, ranks = corpus.encoded[:2]
            found += [corpus.words[ranks[number]] if number >= 0 else None for number in ids]
    assert len(shards) <= n
    assert found == [word for c in contents for line in split_lines(c) if line for word in [*line, None]]


def test_shards_are_even_and_split_only_what_can_be_split(write_file):
    plain = write_file("a b\n" * 1000)
    compressed = write_file(gzip.compress(os.urandom(4000)), "a.gz")
    assert [len(Corpus(shard)) for shard in split_files(plain, 4)] == pytest.approx([500] * 4, abs=2)
    assert split_files([compressed, compressed], 4) == [[FileRange(compressed)]] * 2
    for encoding in ("utf-16", "iso2022_kr", "utf-7"):
        assert split_files(str(plain), 4, encoding=encoding) == [[FileRange(plain)]]


def test_a_shard_that_ends_in_a_split_character_reads_as_it_does_in_the_whole_file(tmp_path):
    (path := tmp_path / "cut.txt").write_bytes(b"a b \x810\n" * 4)
    options = {"encoding": "gb18030", "errors": "replace"}
    for source in path, *split_files(path, 3, encoding="gb18030"):
        assert Corpus(source, **options).words == ["a", "b", "\ufffd0"]
    assert Corpus(path, **options).bag_of_words().toarray().tolist() == [[1, 1, 1]] * 4
