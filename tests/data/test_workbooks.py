"""A workbook is read as it looks when it is opened."""

import pytest

from fedopt import InputError
from fedopt.data import DataSettings
from fedopt.data.clients import join
from fedopt.tasks.tabular import Tabular
from tests.data import files


def rows(count, last=lambda n: n * 0.25):
    return [["a", "y", "bmi"], *([n * 1.5, n % 2, last(n)] for n in range(count))]


def load(sheets, hidden=(), is_due=False, **flags):
    files.write("t.xlsx", files.xlsx(sheets, hidden, is_due))
    return Tabular("y", **flags).load(DataSettings("t.xlsx"))


def size_of(data):
    return len(join(data.train)["y"]) + len(join(data.test)["y"])


def test_a_hidden_sheet_is_left_out_with_a_word(caplog):
    assert size_of(load({"old": rows(20), "new": rows(20)}, hidden=["old"])) == 20
    assert "these sheets are hidden, and are not used: old" in caplog.text


def test_a_hidden_sheet_is_read_if_it_is_named():
    assert size_of(load({"old": rows(15), "new": rows(20)}, hidden=["old"], sheet="old")) == 15


def test_a_table_that_is_only_on_a_hidden_sheet_is_pointed_to():
    with pytest.raises(InputError, match=r"hidden sheet 'old'.*--tabular_sheet=old"):
        load({"notes": [["Ask", "Ann"]], "old": rows(20)}, hidden=["old"])


@pytest.mark.parametrize(("result", "is_due"), [("", False), ("", True), (0, True)])
def test_formulas_without_results_are_refused_unless_dropped(result, is_due):
    sheets = {"data": rows(20, lambda n: (f"A{n + 2}*2", result))}
    with pytest.raises(InputError, match=r"row 2, column bmi .* never calculated"):
        load(sheets, is_due=is_due)
    assert list(load(sheets, is_due=is_due, drop_columns=("bmi",)).input_names) == ["a"]


@pytest.mark.parametrize("is_due", [False, True])
def test_a_formula_is_read_as_its_result(is_due):
    calculated = load({"data": rows(20, lambda n: (f"A{n + 2}/6", n * 0.25))}, is_due=is_due)
    assert calculated.fingerprint == load({"data": rows(20)}).fingerprint
