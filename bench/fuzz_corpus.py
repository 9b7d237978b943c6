"""Fuzz the reader of text files: `python -m bench.fuzz_corpus SECONDS [SEED]`, also with NUMBA_BOUNDSCHECK=1.

Whatever the bytes, the block size and the shards, the reader must give what `str.split()` gives on each
line, and a row of counts for each line, or name the file in an error. Where it takes the tokens for
something other than words, the workaround that it offers must work. SECONDS is processor time.
"""

import bz2
import gzip
import io
import lzma
import random
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from fastcbow.corpus import SENTENCE_END, Corpus, EmptyCorpusError, FileRange, split_files, text
from fastcbow.io import lines as line_reader

SPACES = [chr(code) for code in range(0x3001) if chr(code).isspace()]
LETTERS = [*"ab\0\x84\xa1éΣİᚁ\u200b‧、中\ufeff😀", "abcdefg", "abcdefgh"]
SEAMS = [*",;|", "我爱吃苹果", "がすきです", "ภาษาไทยภาษา", "</p>", 'a="b">', "<?xml", "://"]
CODECS = {".txt": None, ".gz": gzip, ".bz2": bz2, ".xz": lzma}


def generate_bytes(rng: random.Random, encoding: str) -> bytes:
    letters = LETTERS + rng.choices(SEAMS, k=rng.choice([0, 0, 3, 30]))
    words = ["".join(rng.choices(letters, k=rng.randint(1, 6))) for _ in range(int(2000 ** rng.random()))]
    gaps = rng.choice([[" "], ["\n"], [" ", "\n", "\n\n"], [" ", "\r\n", "\r"], SPACES])
    parts = (rng.choice(words) + rng.choice(gaps) for _ in range(int(3000 ** rng.random())))
    return "".join(parts)[: rng.choice([None, -1])].encode(encoding, "ignore")


def corrupt_bytes(rng: random.Random, data: bytes) -> bytes:
    for _ in range(rng.choice([0, 0, 0, 0, 1, 3])):
        offset = rng.randint(0, len(data))
        data = (
            data[:offset]
            + rng.randbytes(rng.randint(0, 3))
            + data[offset + rng.choice([0, 1, 2, len(data)]) :]
        )
    return data


def read_expected(path: Path, encoding: str, errors: str, lowercase: bool) -> list[list[str]] | None:
    """The tokens of each line, or None if the file cannot be read."""
    module = CODECS[path.suffix]
    data = path.read_bytes()
    try:
        strictly = {"format": lzma.FORMAT_XZ} if module is lzma else {}  # as the xz program reads
        data = module.open(io.BytesIO(data or b"?"), **strictly).read() if module else data
        # At the very end of its input, this codec would take the line's end for part of a cut character.
        more = "\n" * 3 if encoding == "gb18030" and data.endswith((b"\r", b"\n")) else ""
        content = (data + more.encode()).decode(encoding, errors).removesuffix(more)
    except Exception:
        return None
    content = (content.lower() if lowercase else content).removeprefix("\ufeff")
    return [line.split() for line in io.StringIO(content, newline=None)]


def read_shard(shard: list[FileRange], **options: Any) -> Corpus:
    try:
        return Corpus(shard, **options)
    except ValueError as error:
        if 'pass tokenizer="whitespace"' not in str(error):
            raise
        assert shard[0].path.name in str(error), error
        return Corpus(shard, tokenizer="whitespace", **options)


def check_lists(lines: list[list[str]]) -> None:
    """The same tokens as lists are read whole, at once or by the workaround that is offered."""
    tokens = [token for line in lines for token in line]
    for source in (lines, tokens):
        try:
            corpus = Corpus(source)
        except ValueError as error:
            if "[tokens]" in str(error) and len(tokens) > 1:
                corpus = Corpus([tokens])
            else:
                assert "str.splitlines" in str(error) or len(tokens) == 1, error
                corpus = Corpus(map("\n".join, lines), tokenizer=str.splitlines)
        assert len(corpus) == len(tokens)


def run_case(rng: random.Random, directory: Path) -> None:
    encoding = rng.choice(["utf-8"] * 5 + ["gb18030", "utf-16-le", "cp1252"])
    path = directory / f"case{rng.choice(['.txt'] * 9 + list(CODECS))}"
    data = corrupt_bytes(rng, generate_bytes(rng, encoding))
    if module := CODECS[path.suffix]:
        data = corrupt_bytes(rng, module.compress(data))
    path.write_bytes(data)
    line_reader.READ_BYTES = int((len(data) + 9) ** rng.random()) + len(data) // 50
    text.BATCH_BYTES = int((len(data) + 9) ** rng.random())
    lowercase = rng.random() < 0.2
    threads = rng.choice([1, 1, 3])
    errors = rng.choice(["strict", "strict", "replace", "ignore"])
    expected_lines = read_expected(path, encoding, errors, lowercase)
    actual = []
    shards = split_files(path, rng.choice([1, 1, 2, 5]), encoding=encoding)
    try:
        for shard in shards:
            with suppress(EmptyCorpusError):
                corpus = read_shard(
                    shard, lowercase=lowercase, encoding=encoding, errors=errors, threads=threads
                )
                ids = corpus.encoded.ids.tolist()
                ranks = corpus.encoded.ranks.tolist()
                actual += [None if number == SENTENCE_END else corpus.words[ranks[number]] for number in ids]
    except ValueError as error:
        assert path.name in str(error), error
        assert expected_lines is None or "NUL bytes" in str(error), error
        return
    assert expected_lines is not None and actual == [
        word for line in expected_lines if line for word in [*line, None]
    ]
    if actual and len(shards) == 1:
        assert corpus.bag_of_words().sum(axis=1).tolist() == list(map(len, expected_lines))
        check_lists(expected_lines)


def main(seconds: float, seed: int) -> None:
    deadline = time.process_time() + seconds
    first = seed
    with tempfile.TemporaryDirectory() as directory:
        while time.process_time() < deadline:
            try:
                run_case(random.Random(seed), Path(directory))
            except BaseException as error:
                error.add_note(f"seed {seed}")
                raise
            seed += 1
    print(f"{seed - first:,} cases from seed {first}, no fault")


if __name__ == "__main__":
    main(float(sys.argv[1]), int(sys.argv[2]) if len(sys.argv) > 2 else random.randrange(2**40))
