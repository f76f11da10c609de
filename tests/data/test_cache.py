import hashlib
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from fedopt.data import cache, fingerprint
from fedopt.data.io import leaf, reading
from fedopt.errors import StorageError
from tests.data import files


@pytest.fixture(autouse=True)
def own_cache(scratch_folder, tmp_path, monkeypatch):
    monkeypatch.setenv("FEDOPT_CACHE_DIR", str(tmp_path / "cache"))


def counted(monkeypatch, module, name):
    calls, function = [], getattr(module, name)
    monkeypatch.setattr(module, name, lambda path: calls.append(path) or function(path))
    return calls


def test_json_is_parsed_again_only_if_it_or_the_cache_has_changed(monkeypatch):
    parsed = counted(monkeypatch, leaf, "_document")

    def labels():
        return reading.read(path).splits["unsplit"][0]["y"].tolist()

    path = files.write("d.json", files.leaf({"a": ([[1]], [3])}))
    assert (labels(), labels(), len(parsed)) == ([3], [3], 1)
    next(cache.folder().rglob("records.arrow")).write_bytes(b"")
    assert (labels(), len(parsed)) == ([3], 2)
    files.write(path, files.leaf({"a": ([[1]], [4])}))
    assert (labels(), len(parsed)) == ([4], 3)


def test_a_large_file_is_read_once_until_it_changes(monkeypatch):
    monkeypatch.setattr(fingerprint, "_ALWAYS_READ_BYTES", 2)
    reads = counted(monkeypatch, fingerprint, "_sha256")
    path = files.write("large", b"one")
    assert {fingerprint.of_file(path) for _ in range(3)} == {hashlib.sha256(b"one").hexdigest()}
    assert len(reads) == 1
    os.utime(files.write(path, b"two"), (1, 1))
    assert fingerprint.of_file(path) == hashlib.sha256(b"two").hexdigest()


def test_an_interrupted_entry_leaves_nothing_and_rivals_build_once():
    def interrupted(folder):
        (folder / "half").touch()
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        cache.made("parsed", "recipe", interrupted)
    assert not list(cache.folder().rglob("half"))
    builds, together = [], threading.Barrier(4)

    def ask(_):
        together.wait()
        return cache.made("parsed", "recipe", builds.append)

    with ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(ask, range(4)))) == len(builds) == 1


def test_a_cache_that_cannot_be_written_names_its_variable():
    files.write("cache", "a file in the way")
    with pytest.raises(StorageError, match="FEDOPT_CACHE_DIR"):
        cache.made("parsed", "recipe", print)
