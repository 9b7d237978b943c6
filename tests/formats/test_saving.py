"""Saving is atomic."""

import errno
import io
import os
import shutil
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from fastcbow import Vectors, load
from fastcbow.formats import check_writable
from fastcbow.io.files import open_for_writing

resource = pytest.importorskip("resource")
OLD = Vectors(["a"], [[1.0]])


@pytest.mark.parametrize("name", ["a.npz", "a.bin", "a.txt", "a.txt.gz", "a.tsv"])
def test_a_full_disk_leaves_the_old_file(tmp_path, name):
    OLD.save(path := tmp_path / name)
    before, limits = sorted(tmp_path.iterdir()), resource.getrlimit(resource.RLIMIT_FSIZE)
    large = Vectors(range(3000), np.random.default_rng(0).random((3000, 400)))
    resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, limits[1]))
    try:
        with pytest.raises(OSError, match="cannot save: File too large"):
            large.save(path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert load(path) == OLD and sorted(tmp_path.iterdir()) == before


def test_killed_saves_keep_the_old_file_and_one_temporary_file(tmp_path, pytestconfig):
    OLD.save(path := tmp_path / "a.npz")
    script = """import os, sys, fastcbow
os.fsync = lambda _: os.kill(os.getpid(), 9)
fastcbow.Vectors(["b"], [[2.0]]).save(sys.argv[1])"""
    for _ in range(3):
        assert (
            subprocess.run([sys.executable, "-c", script, path], cwd=pytestconfig.rootpath).returncode == -9
        )
        assert load(path) == OLD and len(os.listdir(tmp_path)) == 2
    OLD.save(path)
    assert os.listdir(tmp_path) == ["a.npz"]


def test_a_save_leaves_another_in_progress_alone(tmp_path):
    with open_for_writing(path := tmp_path / "a.txt") as slow:
        slow.write(b"slow 2.0\n")
        slow.flush()
        OLD.save(path)
    assert load(path).words == ["slow"]


def test_links_and_permissions_stay(tmp_path):
    (original := tmp_path / ("long" * 60)).touch(0o600)
    (link := tmp_path / "link.npz").symlink_to(original)
    OLD.save(link)
    assert link.is_symlink() and load(original) == OLD and stat.S_IMODE(original.stat().st_mode) == 0o600


@pytest.mark.parametrize("format", ["npz", "text"])
def test_a_pipe_is_written_to_and_not_replaced(tmp_path, format):
    os.mkfifo(pipe := tmp_path / "pipe")
    with ThreadPoolExecutor(1) as pool:
        received = pool.submit(pipe.read_bytes)
        OLD.save(pipe, format)
    (tmp_path / "copy").write_bytes(received.result())
    assert pipe.is_fifo() and load(tmp_path / "copy") == OLD


@pytest.mark.parametrize("format", ["npz", "binary"])
def test_a_descriptor_is_written_at_its_current_offset(tmp_path, format):
    (log := tmp_path / "log").write_bytes(b"before")
    with open(log, "ab") as file:
        (link := tmp_path / "link").symlink_to(f"/dev/fd/{file.fileno()}")
        OLD.save(link, format)
    OLD.save(plain := tmp_path / "plain", format)
    assert log.read_bytes() == b"before" + plain.read_bytes()


def create_failing_call(error_code):
    def raise_error(*_):
        raise OSError(error_code, os.strerror(error_code))

    return raise_error


@pytest.mark.parametrize("error_code", [errno.EBUSY, errno.ENOSYS], ids=["bind mount", "object store"])
def test_saving_works_without_rename_seek_or_fsync(tmp_path, monkeypatch, error_code):
    class Sequential(io.BufferedWriter):
        def seek(self, offset, whence=0):
            if (offset, whence) != (self.tell(), 0):
                raise OSError(errno.EINVAL, "out of order")

    def open_sequential(path, mode, *args, original=open, **options):
        return (
            Sequential(io.FileIO(path, mode))
            if mode in ("wb", "xb")
            else original(path, mode, *args, **options)
        )

    (path := tmp_path / "a.npz").write_bytes(bytes(5000))
    monkeypatch.setattr("builtins.open", open_sequential)
    monkeypatch.setattr(os, "replace", create_failing_call(error_code))
    monkeypatch.setattr(os, "fsync", create_failing_call(errno.EINVAL))
    OLD.save(path)
    assert load(path, mmap=True) == OLD and os.listdir(tmp_path) == ["a.npz"]


def test_overwriting_in_place_requires_free_space(tmp_path, monkeypatch):
    OLD.save(path := tmp_path / "a.bin")
    full = shutil.disk_usage(path)._replace(free=0)
    monkeypatch.setattr(os, "replace", create_failing_call(errno.EBUSY))
    monkeypatch.setattr(shutil, "disk_usage", lambda _: full)
    with pytest.raises(OSError, match="No space"):
        Vectors(["a", "b"], np.eye(2)).save(path)
    assert load(path) == OLD


def test_a_missing_codec_module_raises_import_error(tmp_path, python):
    script = """import sys
sys.modules.update(lzma=None, bz2=None)
import fastcbow
fastcbow.fit, fastcbow.Vectors(["a"], [[1]]).save(sys.argv[1] + ".gz")
for name in (".gz", ".xz", ".bz2"):
    try:
        print(fastcbow.load(sys.argv[1] + name))
    except ImportError as error:
        print(error)"""
    gz, xz, bz2 = python("-c", script, tmp_path / "a.bin").splitlines()
    assert "1 words" in gz and "without its lzma module" in xz and "without its bz2 module" in bz2


def test_a_tilde_expands_to_the_home_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    OLD.save("~/a.npz")
    assert load("~/a.npz") == load(tmp_path / "a.npz") == OLD


def test_check_writable_raises_early_and_leaves_no_file(tmp_path):
    check_writable(tmp_path / "a.npz")
    assert not os.listdir(tmp_path)
    for path, error in [
        (tmp_path / "no" / "a.npz", FileNotFoundError),
        (tmp_path, IsADirectoryError),
        (f"{tmp_path}/new/", IsADirectoryError),
        (tmp_path / ("a" * 300), OSError),
    ]:
        with pytest.raises(error, match="cannot save") as caught:
            check_writable(path)
        assert caught.value.filename == str(path)


def test_ctrl_c_during_a_bind_mount_overwrite_leaves_a_complete_file(tmp_path, monkeypatch):
    def interrupt_copy(*files, original=shutil.copyfileobj):
        monkeypatch.setattr(shutil, "copyfileobj", original)
        raise KeyboardInterrupt

    OLD.save(path := tmp_path / "a.npz")
    monkeypatch.setattr(os, "replace", create_failing_call(errno.EBUSY))
    monkeypatch.setattr(shutil, "copyfileobj", interrupt_copy)
    with pytest.raises(KeyboardInterrupt):
        Vectors(["a", "b"], np.eye(2)).save(path)
    assert load(path).words == ["a", "b"]


@pytest.mark.parametrize(
    ("platform", "error_code"), [("win32", errno.EACCES), ("win32", errno.EINVAL), ("linux", errno.EACCES)]
)
def test_a_file_that_a_reader_has_locked_is_not_overwritten(tmp_path, monkeypatch, platform, error_code):
    OLD.save(path := tmp_path / "a.npz")
    mapped = load(path, mmap=True)
    with monkeypatch.context() as patch, pytest.raises(PermissionError, match="open or memory-mapped"):
        patch.setattr(sys, "platform", platform)
        patch.setattr(os, "replace", create_failing_call(error_code))
        Vectors(["b"], [[2.0]]).save(path)
    assert load(path) == mapped == OLD and os.listdir(tmp_path) == ["a.npz"]
