import pytest

from tests.pretrained.conftest import flags, language_flags, tiny  # noqa: F401


@pytest.fixture
def counts(monkeypatch):
    """Makes `gpu:0` the stand-in, and gives what it counts."""
    if pytest.importorskip("torch").cuda.is_available():
        pytest.skip("needs a machine without a GPU")
    from tests.gpu import stand_in

    return stand_in.install(monkeypatch)


@pytest.fixture
def gpu(request):
    """`gpu:0` is a real GPU if there is one, and else the stand-in."""
    if not pytest.importorskip("torch").cuda.is_available():
        request.getfixturevalue("counts")
