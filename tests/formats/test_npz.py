import json
import zipfile

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from fastcbow import Vectors, load
from fastcbow.formats import npz

MATRIX = np.arange(6, dtype=np.float32).reshape(3, 2)


@pytest.fixture
def path(tmp_path):
    Vectors(["a", "b", "c"], MATRIX).save(tmp_path / "a.npz")
    return tmp_path / "a.npz"


def encode_json(value):
    return np.frombuffer(json.dumps(value).encode(), np.uint8)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow])
@given(st.lists(st.text(st.characters()), unique=True) | st.lists(st.integers(), unique=True), st.booleans())
def test_any_words_round_trip(path, words, mmap):
    if all(isinstance(word, str) for word in words):
        words = list(dict.fromkeys([*words, "new york", "", "a\0", "\ud83d\ude00", "😀"]))
    vectors = Vectors(words, np.arange(len(words))[:, None])
    vectors.save(path)
    assert load(path, mmap=mmap) == vectors


def test_numpy_opens_it_and_may_save_it_again(path):
    with np.load(path) as archive:
        members = dict(archive)
    assert np.array_equal(members["vectors"], MATRIX) and json.loads(members["words"].tobytes()) == list(
        "abc"
    )
    np.savez_compressed(path, **members | {"vectors": np.asfortranarray(MATRIX, ">f4")})
    assert load(path, limit=2) == Vectors(["a", "b"], MATRIX[:2])
    with pytest.raises(ValueError, match="not compressed"):
        load(path, mmap=True)


@pytest.mark.parametrize("mmap", [False, True])
def test_extra_arrays_are_kept_and_aligned(path, mmap):
    arrays = {
        "view": np.arange(60.0).reshape(3, 4, 5)[:, ::2, :3],
        "one": np.array(7),
        "none": np.zeros((0, 2)),
    }
    npz.write_npz(path, [1, 2, 10**30], MATRIX, arrays, {"epoch": 3})
    words, matrix, read, meta = npz.read_npz(path, mmap=mmap)
    assert words == [1, 2, 10**30] and meta == {"epoch": 3} and matrix.flags.writeable != mmap
    np.testing.assert_equal(read, arrays)
    assert not mmap or matrix.ctypes.data % 64 == read["view"].ctypes.data % 64 == 0
    assert npz.read_npz(path, limit=2)[2:] == ({}, {})
    assert npz.read_npz(path, extras=False)[2:] == ({}, {"epoch": 3})


def test_a_mapped_file_may_be_saved_over(path):
    mapped = load(path, mmap=True)
    mapped.top(1).save(path)
    assert np.array_equal(mapped.vectors, MATRIX) and len(load(path)) == 1


def test_nan_in_a_mapped_file_is_found_by_the_first_query(path):
    npz.write_npz(path, ["a", "b"], np.float32([[1], [np.nan]]), {}, {})
    with pytest.raises(ValueError, match="NaN"):
        load(path, mmap=True).most_similar("a")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"fastcbow": encode_json({"version": npz.VERSION + 1})}, "newer fastcbow"),
        ({"fastcbow": encode_json([])}, "no format version"),
        ({"fastcbow": encode_json({"version": 1, "meta": {"config": {}}})}, "model's options"),
        ({"words": encode_json(["a", "b"])}, "2 words"),
        ({"words": encode_json(["a", "b", "a"])}, "more than once"),
        ({"words": encode_json(["a", "b", 3])}, "strings or of integers"),
        ({"words": np.frombuffer(b"[" * 100_000, np.uint8)}, "corrupt"),
        ({"words": np.array(["a", "b", "c"], object)}, "pickles are never loaded"),
        ({"vectors": MATRIX.ravel()}, "corrupt"),
        ({"vectors": MATRIX * np.nan}, "NaN"),
    ],
)
def test_inconsistent_members_are_rejected(path, change, message):
    with np.load(path) as archive:
        members = dict(archive)
    np.savez(path, **members | change)
    with pytest.raises(ValueError, match=rf"a\.npz: .*{message}"):
        load(path)


def test_a_truncated_or_modified_file_is_rejected(path):
    original = path.read_bytes()
    for data in [original[:-30], original.replace(MATRIX.tobytes(), (-MATRIX).tobytes())]:
        path.write_bytes(data)
        with pytest.raises(ValueError, match="corrupt"):
            load(path)


def test_a_huge_declared_shape_is_rejected(path):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in members.items():
            archive.writestr(name, data.replace(b"(3, 2), }" + b" " * 12, b"(3, 2000000000000), }"))
    with pytest.raises(ValueError, match="wrong size"):
        load(path)


def test_a_foreign_archive_is_rejected_with_a_hint(path):
    np.savez(path, embeddings=MATRIX)
    with pytest.raises(ValueError, match=r"embeddings.*Vectors\(words, matrix\)"):
        load(path)
