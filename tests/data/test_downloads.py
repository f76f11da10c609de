"""Against a server on loopback. The real host is never contacted."""

import hashlib
import http.server
import lzma
import os
import threading
import types
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from fedopt import InputError
from fedopt.data.io import downloads
from fedopt.data.io.downloads import Hosted
from fedopt.data.io.sources import companion_file, open_dataset
from tests.data import files
from tests.support import real_data

CONTENT = bytes(range(256)) * 4
FILE = Hosted("file.bin", hashlib.sha256(CONTENT).hexdigest())
EMNIST = lzma.compress(files.TINY.read_bytes(), preset=0)


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        server, start = self.server, 0
        server.requests.append((self.path, self.headers["Range"]))
        tag = f'"{hashlib.sha256(server.content).hexdigest()}"'
        if server.ranges and self.headers["Range"] and self.headers["If-Range"] == tag:
            start = int(self.headers["Range"].removeprefix("bytes=").rstrip("-"))
        size = len(server.content)
        if start >= size:
            self.send_error(416 if size else 404)
            return
        self.send_response(206 if start else 200)
        self.send_header("ETag", tag)
        self.send_header("Content-Length", size - start)
        if start:
            self.send_header("Content-Range", f"bytes {start}-{size - 1}/{size}")
        self.end_headers()
        self.wfile.write(server.content[start:][: server.cuts.pop(0) if server.cuts else None])

    def log_message(self, *arguments):
        pass


@pytest.fixture(autouse=True)
def own_cache(scratch_folder, tmp_path, monkeypatch):
    monkeypatch.setenv("FEDOPT_CACHE_DIR", str(tmp_path / "cache"))


@pytest.fixture(autouse=True)
def pauses(monkeypatch):
    """The seconds that a download would have slept."""
    slept = []
    monkeypatch.setattr(downloads, "time", types.SimpleNamespace(sleep=slept.append))
    return slept


@pytest.fixture
def server(own_cache, monkeypatch):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.content, server.ranges, server.cuts, server.requests = CONTENT, True, [], []
        monkeypatch.setenv("FEDOPT_DATA_URL", f"http://127.0.0.1:{server.server_port}/sets")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def ranges(server):
    return [wanted for _, wanted in server.requests]


def test_tests_cannot_download_and_the_error_says_what_to_fetch_and_where(cli, tmp_path):
    assert os.environ["FEDOPT_DATA_URL"] == ""
    done = cli("run", "--task=emnist_character")
    place = tmp_path / "cache" / "downloads" / "emnist_all.sqlite.lzma"
    assert done.status == 2
    assert f"{downloads.HOST}emnist_all.sqlite.lzma" in done.err and str(place) in done.err
    files.write(place, EMNIST)
    assert len(open_dataset("emnist", None).train) == 3


def test_rivals_download_once(server):
    server.content = EMNIST
    with ThreadPoolExecutor(3) as pool:
        assert set(pool.map(lambda _: len(open_dataset("emnist", None).train), range(3))) == {3}
    assert server.requests == [("/sets/emnist_all.sqlite.lzma", None)]


def test_the_real_shakespeare_archive_has_the_checksum_that_we_expect(server):
    server.content = real_data("tff_shakespeare/shakespeare.tar.bz2").read_bytes()
    assert len(open_dataset("shakespeare", None).test) == 715


def test_a_dropped_connection_is_resumed(server):
    server.cuts = [100, 300]
    assert downloads.fetch(FILE).read_bytes() == CONTENT
    assert ranges(server) == [None, "bytes=100-", "bytes=400-"]


def test_pauses_grow_while_retries_bring_nothing(server, pauses):
    server.cuts = [100, 0, 0, 300, 0]
    assert downloads.fetch(FILE).read_bytes() == CONTENT
    assert pauses == [1, 3, 9, 1, 3]


@pytest.mark.parametrize("change", ["nothing", "no ranges", "new file", "all was there"])
def test_a_later_command_goes_on_from_a_failed_download(server, change):
    server.content = CONTENT[::-1] if change == "new file" else CONTENT
    server.cuts = [100, 0, 0, 0]
    with pytest.raises(InputError, match="ended after 100 of 1,024 bytes"):
        downloads.fetch(FILE)
    assert not downloads.place_of(FILE).exists()
    if change == "all was there":
        files.write(f"{downloads.place_of(FILE)}.partial", CONTENT)
    server.content, server.ranges, server.requests = CONTENT, change != "no ranges", []
    assert downloads.fetch(FILE).read_bytes() == CONTENT
    assert ranges(server) == (
        ["bytes=1024-", None] if change == "all was there" else ["bytes=100-"]
    )


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        (FILE, CONTENT[::-1], "checksum is wrong"),
        (Hosted("db.lzma"), b"<html>Please log in</html>", "sent no data set"),
        (FILE, b"", "404"),
    ],
    ids=["checksum", "login", "absent"],
)
def test_a_wrong_download_is_not_kept(server, file, content, message):
    server.content = content
    with pytest.raises(InputError, match=message):
        downloads.fetch(file)
    assert not list(downloads.place_of(file).parent.glob(f"{file.name}*"))


def test_a_file_that_the_user_put_there_is_checked_too():
    files.write(downloads.place_of(FILE), CONTENT[:-1])
    with pytest.raises(InputError, match=r"file\.bin is damaged"):
        downloads.fetch(FILE)


@pytest.mark.parametrize("name", ["emnist_all.sqlite", "emnist_all.sqlite.lzma"])
@pytest.mark.parametrize("is_whole", [True, False])
def test_tffs_copy_is_used_if_it_is_whole(server, name, is_whole):
    server.content = EMNIST
    content = EMNIST if name.endswith("lzma") else files.TINY.read_bytes()
    copy = Path(os.environ["FEDOPT_TFF_CACHE_DIR"], name)
    files.write(copy, content if is_whole else content[:-50])
    assert len(open_dataset("emnist", None).train) == 3
    assert len(server.requests) == (0 if is_whole else 1)


WORDS = "stackoverflow.word_count"


@pytest.mark.parametrize(
    ("place", "data_path"),
    [(WORDS, "d"), (WORDS, "d/db"), (f"{WORDS}.tar.bz2", "d/db"), (f"{WORDS}.tar.bz2", "d")],
)
def test_word_counts_are_found_near_the_data(place, data_path):
    files.write("d/db", files.TINY.read_bytes())
    words = b"the 9\n"
    files.write(f"d/{place}", words if place == WORDS else files.tar({WORDS: words}, "w:bz2"))
    assert companion_file(WORDS, Path(data_path)).read_bytes() == words
    with pytest.raises(InputError, match=r"Cannot download stackoverflow\.tag_count\.tar\.bz2"):
        companion_file("stackoverflow.tag_count", Path(data_path))
