"""Fuzz the readers: `python -m bench.fuzz_formats [--seconds 600] [TARGET ...]`.

Valid files are damaged at random. Each must load as valid vectors or raise a ValueError that names
it, quickly and in little memory. The text kernel must agree with the Python parser, and a model that
loads must answer queries. Files that break a rule are kept, and the exit status is 1.
"""

import argparse
import io
import math
import os
import random
import re
import shutil
import sys
import tempfile
import time
import traceback
import tracemalloc
import warnings
import zipfile
from collections import Counter
from contextlib import suppress
from pathlib import Path

import numpy as np

os.environ["NUMBA_BOUNDSCHECK"] = "1"

import fastcbow
from fastcbow.classifier.loading import load_classifier
from fastcbow.formats import decimals, text
from fastcbow.io.files import open_for_writing
from fastcbow.vectors.evaluation import evaluate_file
from tests.fasttext_samples import MODELS, TEXTS, read_sample
from tests.formats.test_fasttext import build_model_bytes

SECONDS, BYTES = 2, 100e6  # the most for one file
TARGETS = {
    "text": ["a.txt", "a.txt.gz", "unk.txt", "tabs-header.txt"],
    "glove": ["glove.txt", "glove.txt.bz2", "tab-words.txt", "tabs.tsv"],
    "binary": ["a.bin", "a.bin.xz", "spaces.bin", "spaces-wide.bin"],
    "projector": ["a.tsv", "a_tensor.tsv", "tensors.tsv"],
    "npz": ["a.npz", "a.npz.gz", "int8.npz", "float16.npz"],
    "parquet": ["a.parquet"],
    "model": ["softmax.npz", "negative.npz", "hierarchical.npz", "subwords.npz"],
    "fasttext": ["new.bin", "old.bin", "new.bin.gz"],
    "classifier": [*MODELS, "cutoff.ftz.npz", "ns.bin.npz"],
    "tests": ["analogies.txt", "pairs.csv"],
}
CHUNKS = [
    *b"0 1 -1 2 7 - + . e E e-46 e39 1e400 nan inf _ 4294967296 99999999999999999999 0.000000000000000000001"
    b' null true [] {} [[ " , ; : # <f8 <i8 >f4 |O |u1 True <unk> word'.split(),
    *[
        b"",
        b" ",
        b"  ",
        b"\n",
        b"\r",
        b"\t",
        b"\r\n",
        b"a b ",
        b"\0",
        b"\xff\xff\xff\xff",
        b"\xef\xbb\xbf",
        b"\xe3\x80",
        b"\0\0\xc0\x7f",
    ],
]
WORDS = ["king", "queen", "man", "woman", "苹果", "a\u3000b", "1"]
VECTORS = fastcbow.Vectors(WORDS, np.random.default_rng(0).normal(size=(7, 3)) * [1, 1e-6, 1e9])
PHRASES = [*WORDS[:4], "red giant", "apollo 11", "苹果 a"]


def format_rows(words, after_word, between):
    numbers = (between.join(map(str, row)) for row in VECTORS.vectors)
    return "".join(f"{word}{after_word}{row}\n" for word, row in zip(words, numbers, strict=True)).encode()


def build_gensim_binary(dim):
    matrix = np.random.default_rng(0).normal(size=(7, dim)).astype("<f4")
    body = (word.encode() + b" " + row.tobytes() for word, row in zip(PHRASES, matrix, strict=True))
    return b"7 %d\n" % dim + b"".join(body)


OTHER_TOOLS = {
    "unk.txt": b"6 3\n" + format_rows([*WORDS[:6], "<unk>"], " ", " "),
    "tabs-header.txt": b"7\t3\n" + format_rows(PHRASES, "\t", "\t"),
    "tab-words.txt": format_rows(PHRASES, "\t", " "),
    "tabs.tsv": format_rows(PHRASES, "\t", "\t"),
    "spaces.bin": build_gensim_binary(3),
    "spaces-wide.bin": build_gensim_binary(20),
    "a_tensor.tsv": format_rows([""] * 7, "", "\t"),
    "tensors.tsv": format_rows([""] * 7, "", "\t"),
}
METADATA = "".join(f"{row}\t{word}\n" for row, word in enumerate(["label", *PHRASES])).encode()


def write_sample(target, path):
    if path.name in OTHER_TOOLS:
        path.write_bytes(OTHER_TOOLS[path.name])
    elif target == "classifier":
        path.write_bytes(read_sample(path.name.removesuffix(".npz")))
        if path.suffix == ".npz":
            load_classifier(path).save(path)
    elif path.stem in ("int8", "float16"):
        fastcbow.Vectors(WORDS, VECTORS.vectors.clip(-9, 9)).save(path, dtype=path.stem)
    elif target == "fasttext":
        with open_for_writing(path) as file:
            file.write(build_model_bytes(has_magic="new" in path.name))
    elif path.name == "subwords.npz":
        corpus = fastcbow.Corpus([WORDS[:2]] * 5 + [WORDS[2:]]).with_phrases()
        fastcbow.fit(corpus, dim=3, epochs=1, subwords=True).save(path)
    elif target == "model":
        fastcbow.fit(WORDS * 5, dim=3, epochs=1, loss=path.stem).save(path)
    elif path.name == "analogies.txt":
        path.write_text(
            ": royal\nman king woman queen\nking man queen woman\n: b\n1 man king 苹果\n", "utf-8"
        )
    elif path.name == "pairs.csv":
        path.write_text('a,b,rating\nking,queen,8.5\n"man",woman,7\nking,苹果,0.25\n', "utf-8")
    else:
        VECTORS.save(path, target)


def corrupt_bytes(data, rng):
    for _ in range(rng.choice([1, 1, 1, 2, 4, 16])):
        start = rng.randrange(len(data) + 1)
        end = start + rng.choice([0, 1, 1, 1, 4, 20, len(data)])
        chunk = rng.choice(
            [rng.choice(CHUNKS), rng.randbytes(1), data[start:end][:40] * rng.choice([2, 300])]
        )
        if rng.random() < 0.3 and (tokens := list(re.finditer(rb'[\d.]+|"\w+"|null|true|false', data))):
            (start, end), chunk = rng.choice(tokens).span(), rng.choice(CHUNKS)
        elif rng.random() < 0.5:
            end = start + len(chunk)
        data = data[:start] + chunk + data[end:]
    return data


def corrupt_field(data, rng):
    """Overwrite an integer in place. Small integers are mostly the sizes of a binary format."""
    offsets = [match.start() for match in re.finditer(rb"(?s)(?=[^\0].\0\0|\xff{4})", data)]
    offset = rng.choice([rng.choice(offsets), rng.choice(offsets[-16:]), 4 * rng.randrange(23)])
    old = int.from_bytes(data[offset : offset + 4], "little")
    new = rng.choice([0, 1, 2, 3, 4, -1, old - 1, old + 1, 2 * old, 2**20, 2**31 - 1, 2**31])
    return data[:offset] + (new % 2**32).to_bytes(4, "little") + data[offset + 4 :]


def corrupt_archive(data, rng):
    """A valid zip, so that the damage gets past its checksums, with one array changed or missing."""
    arrays, packed = dict(np.load(io.BytesIO(data))), io.BytesIO()
    victim = rng.choice([*arrays, "fastcbow"])
    old = arrays.pop(victim)
    with zipfile.ZipFile(
        packed, "w", rng.choice([zipfile.ZIP_STORED] * 3 + [zipfile.ZIP_DEFLATED])
    ) as archive:
        for name, array in arrays.items():
            archive.writestr(f"{name}.npy", encode_npy(array))
        changes = [old[:-1], old[:0], old.T, old.ravel(), old[None], old[..., :1], old.sum(), -old, old * 0]
        changes += [old * np.nan, old.astype(float), old.astype(">f4"), old.astype(str), old.astype(object)]
        changes += [np.frombuffer(corrupt_bytes(old.tobytes(), rng), np.uint8)] * 20
        if rng.random() < 0.95:
            member = (
                encode_npy(rng.choice(changes)) if rng.random() < 0.7 else corrupt_bytes(encode_npy(old), rng)
            )
            archive.writestr(f"{victim}.npy", member)
    return packed.getvalue()


def encode_npy(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


def try_reading(read, path, **options):
    try:
        return read(path, **options)
    except ValueError as error:
        assert type(error) is ValueError and str(path.parent) in str(error), error
        return None


def check_file(target, path, rng):
    """Whether the file was read."""
    if target == "tests":
        result = try_reading(lambda path: evaluate_file(VECTORS, path)[1], path)
        assert not result or abs(result.score) <= 1 or math.isnan(result.score)
        return bool(result)
    if target == "classifier":
        if classifier := try_reading(load_classifier, path):
            probabilities = classifier.predict_proba(TEXTS)
            assert ((probabilities >= 0) & (probabilities <= 1.00001)).all()
            assert len(classifier.predict(TEXTS)) == len(TEXTS)
        return bool(classifier)
    options = {
        "limit": rng.choice([None, None, None, 0, 3]),
        "format": rng.choice([None, target.replace("model", "npz")]),
    }
    options |= {
        "errors": rng.choice(["strict", "replace"]),
        "mmap": (".npz" in path.name or target == "fasttext") and rng.random() < 0.3,
    }
    text.KERNEL_MIN_ELEMENTS = 0
    loaded = try_reading(fastcbow.load, path, **options)
    if ".npz" not in path.name and target != "fasttext":
        text.KERNEL_MIN_ELEMENTS = math.inf
        plain = try_reading(fastcbow.load, path, **options)
        assert plain == loaded and (not plain or plain.vectors.tobytes() == loaded.vectors.tobytes())
    if loaded:
        with suppress(ValueError):  # a fastText model's finite rows may add up to infinity
            assert options["mmap"] or fastcbow.Vectors(loaded.words, loaded.vectors) == loaded
        with suppress(ValueError, TypeError):  # NaN in a mapped file, or words that have become integers
            assert options["mmap"] or np.isfinite(loaded.embed(["king queen kings"], "sif")).all()
        with suppress(ValueError):  # a zero vector, or NaN in a mapped file
            assert all(abs(cosine) <= 1 for _, cosine in loaded.most_similar(loaded.words[0]))
            if hasattr(loaded, "predict") and not options["mmap"]:
                assert all(0 <= probability <= 1 for _, probability in loaded.predict(loaded.words[:1] * 4))
                assert np.isfinite(loaded.blend().vectors).all()
    return loaded is not None


def fuzz_target(target, seconds, seed, directory):
    rng, outcomes, samples = random.Random(seed), Counter(), {}
    (labels := directory / "metadata.tsv").write_bytes(METADATA)
    for name in TARGETS[target]:
        write_sample(target, path := directory / name)
        samples[path] = path.read_bytes()
        if target == "classifier":
            load_classifier(path).predict(TEXTS)
        elif target != "tests":
            fastcbow.load(path).embed(["king kings"])
    decimals.parse_lines(["a 1"], np.empty((1, 1), np.float32))  # compile before the clock starts
    end = time.monotonic() + seconds
    while time.monotonic() < end and outcomes["failed"] < 5:
        path = rng.choice([*samples, next(iter(samples))])
        corrupt = corrupt_archive if path.suffix == ".npz" and rng.random() < 0.6 else corrupt_bytes
        if target == "classifier" and path.suffix != ".npz" and rng.random() < 0.5:
            corrupt = corrupt_field
        in_labels = path.name == "tensors.tsv" and rng.random() < 0.7
        path.write_bytes(samples[path] if in_labels else corrupt(samples[path], rng))
        labels.write_bytes(corrupt_bytes(METADATA, rng) if in_labels else METADATA)
        tracemalloc.start()
        start = time.process_time()
        try:
            outcomes["read" if check_file(target, path, rng) else "rejected"] += 1
            assert time.process_time() - start < SECONDS and tracemalloc.get_traced_memory()[1] < BYTES
        except Exception:
            traceback.print_exc()
            outcomes["failed"] += 1
            victim = labels if in_labels else path
            print("kept", shutil.copy(victim, directory / f"failed-{outcomes['failed']}-{victim.name}"))
        tracemalloc.stop()
    print(target, dict(outcomes), flush=True)
    return outcomes["failed"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("targets", nargs="*", default=list(TARGETS), help=", ".join(TARGETS))
    parser.add_argument("--seconds", type=float, default=600, help="for each target")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    warnings.simplefilter("error", RuntimeWarning)
    warnings.filterwarnings("ignore", ".*more than once")
    directory = Path(tempfile.mkdtemp(prefix="fastcbow-fuzz-"))
    if sum(fuzz_target(target, arguments.seconds, arguments.seed, directory) for target in arguments.targets):
        sys.exit(1)
    shutil.rmtree(directory)


if __name__ == "__main__":
    main()
