"""Other tools' results: CSV files with a round column, whose paths name the method and the seed."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from fedopt.analysis import sheets
from fedopt.analysis.dialects import Columns
from fedopt.analysis.runs import Run, in_order
from fedopt.analysis.words import shown
from fedopt.data.spelling import word_of
from fedopt.data.tables import delimited
from fedopt.data.tables.columns import Column, Table, key_of
from fedopt.errors import InputError, SettingError
from fedopt.flags.table import flag_table
from fedopt.metrics import direction, is_share
from fedopt.settings import Setting

ENDINGS = (".csv", ".tsv")
MOST_RUNS_IN_A_FILE = 10_000

_ROUND = re.compile(r"((server|global|comm|communication|fl)_)?rounds?(_(num|number|idx|id))?")
_SPLITS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "eval", "evaluation"), "eval"),
    **dict.fromkeys(("test", "testing"), "test"),
}
_COSTS = {
    "bytes_up": "train/bytes_up",
    "bytes_down": "train/bytes_down",
    "clock_seconds": "clock/seconds",
}
_METHOD_COLUMNS = ("method", "algorithm", "strategy")
_SEED_COLUMNS = ("seed", "run", "trial")
_SEED = re.compile(r"(?i)(?:^|[-_. ,]+)(?:seed|run|trial)[-_= ]?([0-9]{1,18})(?=$|[-_. ,])")
_SETTING = re.compile(r"(?:^|,)(\w+)=([^,]+)")
_GENERIC_NAME = re.compile(r"(?i)(history|histories|metrics|results?|logs?|progress|outputs?)?")
_SAMPLE_BYTES = 4096


def _words(name: str) -> list[str]:
    words = re.findall(r"[^\W_]+", key_of(name))
    return ["accuracy" if word == "acc" else word for word in words]


def standard_column(name: str) -> str:
    """Our name for a column such as `Val Acc`, or "" if it is no metric."""
    words = _words(name)
    if "_".join(words) in _COSTS:
        return _COSTS["_".join(words)]
    splits = [_SPLITS[word] for word in words if word in _SPLITS]
    metric = "_".join(word for word in words if word not in _SPLITS)
    if metric and splits:
        return f"{splits[0]}/{metric}"
    return f"eval/{metric}" if direction(metric) else ""


def first_cells(path: Path) -> set[str]:
    """The ASCII of a file's first cells. It is enough to know a history, and spares a data set."""
    try:
        if not path.is_file():
            return set()
        with path.open("rb") as file:
            start = re.sub(rb"[^\t\n\r -~]", b"", file.read(_SAMPLE_BYTES)).decode()
    except OSError:
        return set()
    return set(map(_key, re.split(r"""[,;|\t\n\r"']""", start)))


def is_history(cells: set[str]) -> bool:
    return any(map(_ROUND.fullmatch, cells)) and any(map(standard_column, cells))


def _without_ending(parts: Sequence[str]) -> list[str]:
    return [*parts[:-1], Path(parts[-1]).stem]


def _method_in(part: str, flags: Mapping[str, Any]) -> str:
    """What is left of a file's or folder's name without its seed and its settings."""
    part = _SETTING.sub(lambda found: "" if found[1] in flags else found[0], part)
    name = _SEED.sub("", part).strip("-_. ,")
    return "" if _GENERIC_NAME.fullmatch(name) else name


def naming_parts(parts: Sequence[str], inner: int) -> list[str]:
    """The last `inner` parts of a path, and as many more as it takes to name a method."""
    flags, names = flag_table(), _without_ending(parts)
    while inner < len(names) and not any(_method_in(name, flags) for name in names[-inner:]):
        inner += 1
    return [name for name in names[-inner:] if not _GENERIC_NAME.fullmatch(name)] or names[-1:]


def _typed(spec: Setting, text: str) -> Any:
    if spec.kind is tuple:
        return text
    if spec.kind is bool:
        return {"true": True, "false": False}.get(text.lower(), text)
    is_decimal = spec.kind is not str and re.fullmatch(r"0,\d+|\d+,\d\d?", text)
    try:
        return spec.check(spec.parse(text.replace(",", ".") if is_decimal else text))
    except SettingError:
        return text


def read(
    name: str, path: Path, parts: Sequence[str], keep: Callable[[str], bool], compared: str | None
) -> list[Run]:
    """One run, or one for each method and seed if the file has such columns."""
    flags = flag_table()
    table = delimited.read(path, ["round", "rounds", "round_num"])
    columns = _numbers(path, table)
    settings: dict[str, Any] = {}
    for part in _without_ending(parts):
        for flag, text in _SETTING.findall(part):
            if flag in flags:
                settings[flag] = _typed(flags[flag].spec, text)
    if seeds := _SEED.findall(name.replace("/", " ")):
        settings["seed"] = int(seeds[-1])
    method = "/".join(filter(None, (_method_in(part, flags) for part in name.split("/"))))
    runs = []
    for cells, rows in _rows_by_run(table, compared).items():
        stated = dict(cells)
        label = stated.pop("method", method or name)
        full_name = "/".join([name, *(shown(cell) for _, cell in cells)])
        runs.append(run := _run(full_name, table, columns, rows, keep))
        run.settings, run.labels = settings | stated, (label,)
    return runs


def _key(name: str) -> str:
    return key_of(name).replace(" ", "_")


def _numbers(path: Path, table: Table) -> Columns:
    """The rounds, and the metrics under the file's own names."""
    keys = [key for key in map(_key, table.names) if _ROUND.fullmatch(key)]
    if len(keys) != 1:
        found = f"several: {', '.join(keys)}" if keys else "none"
        raise InputError(f"{path} needs one column of rounds, such as `round`, and has {found}.")
    columns = sheets.read_numbers(path, keys[0], lambda name: bool(standard_column(name)))
    if len(columns[keys[0]]) != len(table.rows):
        raise InputError(f"{path} is still being written, or its last line is cut short.")
    return {"round": columns.pop(keys[0]), **columns}


def _rows_by_run(table: Table, compared: str | None) -> dict[tuple, list[int]]:
    """The rows that share their method, seed, task and value of the compared flag."""
    names = {_key(name): name for name in table.names}
    choices = {"method": _METHOD_COLUMNS, "seed": _SEED_COLUMNS, "task": ("task",)}
    choices |= {compared: (compared,)} if compared else {}
    values = {}
    for setting, keys in choices.items():
        if key := next((key for key in keys if key in names), None):
            column = table.column(names[key])
            if (blank := column.matching("")).any() and setting != compared:
                raise InputError(f"{column.first(blank)}. Fill the cell, or remove the row.")
            # Runs with names may be of different methods, and must not be averaged as seeds.
            if setting == "seed" and (named := ~column.matching(r"\d+([.,]0*)?")).any():
                raise InputError(
                    f"{column.first(named)}, which is no seed. If the column names methods, call "
                    "it `method`."
                )
            values[setting] = _values_of(column, setting)
    rows = defaultdict(list)
    for row in range(len(table.rows)):
        cells = ((setting, column[row]) for setting, column in values.items())
        rows[tuple(cell for cell in cells if cell[1] != "")].append(row)
    if len(rows) > MOST_RUNS_IN_A_FILE:
        raise InputError(f"{table.path} holds more than {MOST_RUNS_IN_A_FILE:,} runs.")
    return rows


def _values_of(column: Column, setting: str) -> list[Any]:
    """Each row's value. Spellings of one word, as a table's labels have them, take the first."""
    spellings: dict[str, str] = {}
    values = [spellings.setdefault(word_of(text), text) for text in column.texts.to_pylist()]
    if flag := flag_table().get(setting):
        values = [text and _typed(flag.spec, text) for text in values]
    return [values[code] for code in column.codes]


def _run(
    name: str, table: Table, numbers: Columns, rows: list[int], keep: Callable[[str], bool]
) -> Run:
    own = {column: values[rows] for column, values in numbers.items()}
    own = in_order(table.path, own, "round", allow_gaps=True)
    rounds = own.pop("round").astype(np.int64)
    columns, eval_split = _standardized(table.path, own)
    notes = tuple(_read_percentages(columns))
    status, reason = "done", ""
    if _ends_without_a_loss(table, max(rows, key=numbers["round"].__getitem__)):
        status, reason = "diverged", "its last loss is not finite"
    metrics = {column: values for column, values in columns.items() if keep(column)}
    run = Run(name, table.path.parent, status, {}, rounds, metrics, tuple(columns), reason)
    run.data, run.is_imported, run.notes = {"eval_split": eval_split}, True, notes
    return run


def _standardized(path: Path, own: Columns) -> tuple[Columns, str | None]:
    """The columns under our names, and what those that become `eval/*` were measured on."""
    columns: Columns = {}
    sources: dict[str, str] = {}
    named_splits = {standard_column(name) for name in own if _SPLITS.keys() & set(_words(name))}
    for name, values in own.items():
        column = standard_column(name)
        # Keras writes `loss` beside `val_loss`.
        if column in named_splits and not _SPLITS.keys() & set(_words(name)):
            column = column.replace("eval/", "train/")
        if column in sources:
            raise InputError(f"In {path}, {sources[column]} and {name} both mean {column}.")
        columns[column], sources[column] = values, name
    evaluated = [name for column, name in sources.items() if column.startswith("eval/")]
    if evaluated:
        is_validation = all(any(w.startswith("val") for w in _words(name)) for name in evaluated)
        return columns, "validation" if is_validation else None
    # A test in every round is also the learning curve.
    for column in [column for column in columns if column.startswith("test/")]:
        if np.isfinite(columns[column]).sum() > 1:
            columns[column.replace("test/", "eval/", 1)] = columns[column]
    return columns, "test"


def _read_percentages(columns: Columns) -> Iterator[str]:
    """Turns accuracies from 0 to 100 into shares, and says so."""
    for column, values in columns.items():
        if is_share(column) and 1 < np.nanmax(values, initial=0) <= 100:
            columns[column] = values / 100
            yield f"its {column} goes above 1, and is read as a percentage."


def _ends_without_a_loss(table: Table, last_row: int) -> bool:
    """A blank cell is a round that was not measured, so this takes the cell's text."""
    losses = (table.column(name) for name in table.names if "loss" in _words(name))
    return any(one.matching("(?i)[-+]?(nan|inf|infinity)")[one.codes[last_row]] for one in losses)
