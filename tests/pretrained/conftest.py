import pytest


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """Gives the folder of a tiny model of some architecture, which is made once."""
    pytest.importorskip("peft")
    from tests.pretrained import models

    root = tmp_path_factory.mktemp("models")

    def folder_of(name):
        if not (root / name).exists():
            models.save(name, root / name)
        return str(root / name)

    return folder_of


@pytest.fixture
def flags(tiny):
    """Of a short run that classifies the texts in `texts.csv`."""
    from tests.pretrained.models import texts

    texts().to_csv("texts.csv", index=False)
    return {
        "task": "text",
        "data_path": "texts.csv",
        "text_client_column": "client",
        "text_label_column": "label",
        "text_split_column": "split",
        "pretrained": tiny("bert"),
        "client_batch_size": 4,
        "total_rounds": 2,
    }


@pytest.fixture
def language_flags(flags, tiny):
    changes = {"text_objective": "language_model", "pretrained": tiny("gpt2")}
    return {name: value for name, value in flags.items() if name != "text_label_column"} | changes
