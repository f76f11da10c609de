import numpy as np
import pandas as pd
import pytest


@pytest.fixture
def clinic():
    """A table in clinic.csv, whose column `part` tells the test rows."""
    draws, rows = np.random.default_rng(0), 120
    table = pd.DataFrame(
        {
            "ward": np.resize(["east", "north", "west"], rows),
            "age": draws.integers(20, 90, rows),
            "smoker": draws.choice(["never", "former", "current"], rows),
            "dose": draws.normal(500, 100, rows).round(1),
            "part": np.where(np.arange(rows) % 4, "train", "test"),
        }
    )
    risk = table.age + 20 * (table.smoker == "current") + 30 * (table.ward == "east")
    table["outcome"] = np.where(risk > 70, "ill", "well")
    table.loc[4, "dose"] = np.nan
    table.to_csv("clinic.csv", index=False)
    return table


@pytest.fixture
def tabular(clinic):
    """Flags that train on it."""
    return {
        "task": "tabular",
        "data_path": "clinic.csv",
        "tabular_label_column": "outcome",
        "tabular_client_column": "ward",
        "tabular_split_column": "part",
        "tabular_model_id": "mlp",
        "total_rounds": 3,
        "experiment_name": "clinic",
    }
