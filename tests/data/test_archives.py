"""A file may unpack only to a stated multiple of its size."""

import gzip
import io
import zipfile

import pytest

from fedopt import InputError
from fedopt.data.io import archives
from tests.data import files

ZEROS = bytes(2**20)


def deflated(content):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("t", content)
    return file.getvalue()


@pytest.mark.parametrize("name", ["t.gz", "t.zip", "t.tar.gz"])
def test_what_grows_too_much_is_refused(monkeypatch, name):
    pack = {"t.gz": gzip.compress, "t.zip": deflated}.get(name)
    path = files.write(name, pack(ZEROS) if pack else files.tar({"t": ZEROS}, "w:gz"))
    unpack = archives.decompressed if name == "t.gz" else lambda p: archives.extracted(p) / "t"
    monkeypatch.setattr(archives, "ALWAYS_ALLOWED_BYTES", len(ZEROS) - 1)
    with pytest.raises(InputError, match=f"{name} unpacks to over .* unpack it yourself"):
        unpack(path)
    monkeypatch.setattr(archives, "ALWAYS_ALLOWED_BYTES", 2 * len(ZEROS))
    assert unpack(path).read_bytes() == ZEROS
