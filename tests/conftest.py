import random
import sys

import pytest
from absl import flags
from hypothesis import settings

from fedopt import plugins, xp
from fedopt.cli.main import call
from fedopt.engines import runtime
from fedopt.experiment.storage import secret
from fedopt.flags.sections import CHOICES
from tests.support import Finished, needs

runtime.claim_process()

settings.register_profile("quick", max_examples=30, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def scratch_folder(tmp_path, tmp_path_factory, monkeypatch):
    """Each test runs in a folder of its own, and never sees the user's caches."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("FEDOPT_CACHE_DIR", str(tmp_path_factory.getbasetemp() / "cache"))
    monkeypatch.setenv("FEDOPT_TFF_CACHE_DIR", str(tmp_path / ".tff"))
    monkeypatch.setenv("FEDOPT_DATA_URL", "")  # Turns downloads off.


@pytest.fixture(autouse=True)
def repeatable_secrets(monkeypatch):
    """Each private run gets another secret, but the same one whenever its test is run."""
    monkeypatch.setattr(secret, "randbits", random.Random(0).getrandbits)


@pytest.fixture(autouse=True)
def forget_plugins(monkeypatch):
    """What a test registers or defines is gone for the next."""
    for choice in CHOICES:
        monkeypatch.setattr(choice.registry, "_classes", dict(choice.registry._all()))
    monkeypatch.setattr(plugins, "_loaded", {})
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setitem(vars(flags.FLAGS), "__flags_parsed", False)
    before = set(flags.FLAGS)
    yield
    libraries = ("absl", "tensorflow")
    for name in set(flags.FLAGS) - before:
        if not flags.FLAGS.find_module_defining_flag(name, "").startswith(libraries):
            delattr(flags.FLAGS, name)


@pytest.fixture(params=[pytest.param(name, marks=needs(name)) for name in ("tensorflow", "torch")])
def backend(request):
    """Each framework's name in turn, for `fedopt.run(backend=...)`."""
    return request.param


@pytest.fixture
def each_xp(backend):
    """Makes `xp` use each framework in turn."""
    runtime.of(backend).configure()
    with xp.using(backend):
        yield backend


@pytest.fixture
def cli(capsys):
    """Runs a `fedopt` command line in this process."""

    def run(*arguments):
        capsys.readouterr()
        status = call([str(argument) for argument in arguments])
        return Finished(status, *capsys.readouterr())

    return run
