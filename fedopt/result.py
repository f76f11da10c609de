"""A run, with all that can be done with it afterwards."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fedopt.records.result import StoredResult

if TYPE_CHECKING:
    import pandas as pd


class Result(StoredResult):
    """A run, read back from its files.

    Args:
        folder: Where its results are, such as `runs/results/NAME`.
        objects: The model's function and the components that it was given from Python, by flag.
            No file holds those, and `predict` and `export` need them.
    """

    def __init__(
        self, folder: str | os.PathLike[str], objects: Mapping[str, Any] | None = None
    ) -> None:
        super().__init__(folder)
        self.objects = dict(objects or {})

    def __getstate__(self) -> dict[str, Any]:
        # A lambda cannot pass to another process.
        return vars(self) | {"objects": {}}

    def _repr_html_(self) -> str:
        from fedopt.analysis.render.display import result_html

        return result_html(self)

    @property
    def _given(self) -> dict[str, Any]:
        return {"training_data" if n == "data" else n: one for n, one in self.objects.items()}

    def predict(self, data: Any, *, client: object = None, **changes: Any) -> "pd.DataFrame":
        """The final model's predictions, as `fedopt predict` gives them.

        Args:
            data: A path, a DataFrame, an array, a list of texts or a dict of arrays.
            client: After a personal method, the client whose model predicts every row.
            **changes: As in `fedopt.prediction.predict`.

        Returns:
            A row for each of the data's, with a DataFrame's own index: `prediction`, and for
            classes `probability/<class>`.
        """
        from fedopt.prediction import predict

        return predict(self.folder, data, client=client, **self._given | changes)

    def export(
        self,
        out: str | os.PathLike[str],
        *,
        client: object = None,
        overwrite: bool = False,
        **changes: Any,
    ) -> Path:
        """Saves the final model, as `fedopt export` does. See `fedopt.prediction.export`."""
        from fedopt.prediction import export

        given = self._given | changes
        return export(self.folder, out, client=client, overwrite=overwrite, **given)
