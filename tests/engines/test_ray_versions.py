import os
import sys
import tomllib

import pytest
from packaging.requirements import Requirement

from fedopt.engines.ray import cluster as ray_cluster
from tests.support import ROOT

ray = pytest.importorskip("ray")


def test_the_extra_admits_only_tested_versions():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert project["optional-dependencies"]["ray"] == [ray_cluster.TESTED_VERSIONS]
    admitted = Requirement(ray_cluster.TESTED_VERSIONS).specifier
    assert ray.__version__ in admitted and "2.999" not in admitted


@pytest.mark.parametrize(
    "name", ["node", "node.Node", "node.Node.start_api_server", "ray_constants.ENABLE_RAY_CLUSTER"]
)
def test_ray_is_not_started_without_a_private_name(name, cli, monkeypatch):
    import ray._private.node

    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    monkeypatch.setattr(ray, "init", lambda *_, **__: pytest.fail("Ray was started"))
    monkeypatch.delattr(f"ray._private.{name}")
    if name == "node":
        monkeypatch.setitem(sys.modules, "ray._private.node", None)
    status, _, err = cli("run", "--executor=ray", "--total_rounds=1")
    assert status == 1 and "Traceback" not in err
    assert f"Ray {ray.__version__}" in err and "pip install 'ray>=" in err
    assert "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER" not in os.environ
