"""CSV files that are never seen half written."""

import errno
import os
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fedopt.errors import InputError
from fedopt.records.tables import read_csv

if TYPE_CHECKING:
    import pandas as pd


def atomic_write_to_csv(
    dataframe: "pd.DataFrame", output_file: str | os.PathLike[str], overwrite: bool = True
) -> None:
    """Writes a table with its header and index, compressed as the file's suffix says."""
    import pandas as pd

    if not isinstance(dataframe, pd.DataFrame):
        raise InputError(f"dataframe must be a pandas DataFrame, not {type(dataframe).__name__}.")
    path = Path(output_file).expanduser().absolute()
    if not path.parent.is_dir():
        raise FileNotFoundError(errno.ENOENT, "No such folder; create it first", str(path.parent))
    # The draft has the file's own name, from which pandas takes the compression.
    with tempfile.TemporaryDirectory(prefix=".", suffix=".draft", dir=path.parent) as folder:
        draft = Path(folder, path.name)
        dataframe.to_csv(draft)
        with draft.open("r+b") as file:
            os.fsync(file.fileno())
        if overwrite:
            draft.replace(path)
        else:
            _place_if_absent(draft, path)


def _place_if_absent(draft: Path, path: Path) -> None:
    try:
        # Unlike a check followed by a rename, a link cannot lose a race with another writer.
        path.hardlink_to(draft)
    except OSError:
        if os.path.lexists(path):
            raise FileExistsError(errno.EEXIST, "Exists, and overwrite is off", str(path)) from None
        draft.rename(path)  # The file system has no links.


def atomic_write_series_to_csv(
    series_data: Any, output_file: str | os.PathLike[str], overwrite: bool = True
) -> None:
    """Writes a dict or a sequence in two columns, as `hparams.csv` is."""
    import pandas as pd

    # As objects, whole numbers do not turn into floats for standing beside one.
    atomic_write_to_csv(pd.Series(series_data, dtype=object).to_frame(), output_file, overwrite)


def atomic_read_from_csv(csv_file: str | os.PathLike[str]) -> "pd.DataFrame":
    """Reads a table, indexed by its first column, with every digit of its numbers."""
    return read_csv(Path(csv_file).expanduser().absolute(), index_col=0)
