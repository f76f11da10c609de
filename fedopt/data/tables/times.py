"""Puts a table's rows in the order of a column of dates or numbers."""

import warnings

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from fedopt.data.tables.columns import Column
from fedopt.data.tables.numbers import ColumnProfile, NumberReader
from fedopt.errors import InputError

_FORM = "Write numbers, or dates such as 2024-01-31 or 2024-01-31 14:30."


def ranks(profile: ColumnProfile, number_reader: NumberReader) -> np.ndarray:
    """Each row's place among the distinct times, so that their spelling does not count."""
    column = profile.column
    if (absent := ~(profile.numbers | profile.words)).any():
        raise InputError(f"{column.first(absent)}. Every row needs its time.")
    if profile.is_numeric:
        return _ranked(number_reader.values(profile, _FORM))
    return _of_dates(column)[column.codes]


def _ranked(values: np.ndarray) -> np.ndarray:
    return np.unique(values, return_inverse=True)[1].astype(np.int32)


def _formats(text: str) -> list[str]:
    """The ways in which a date can be read. None has the day between the year and the month."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # pandas warns where only the other order fits.
        guesses = {guess_datetime_format(text, dayfirst=first) for first in (False, True)}
    usual = (
        guess for guess in guesses if guess and not guess.startswith(("%Y-%d", "%Y/%d", "%Y.%d"))
    )
    return ["ISO8601", *sorted(usual)]


def _of_dates(column: Column) -> np.ndarray:
    texts = column.texts.to_pylist()
    readings = [
        pd.to_datetime(texts, format=form, utc=True, errors="coerce") for form in _formats(texts[0])
    ]
    orders = [_ranked(dates.asi8) for dates in readings if not dates.hasnans]
    if not orders:
        unread = min((dates.isna() for dates in readings), key=np.sum)
        raise InputError(f"{column.first(unread)}, which is no time like the others. {_FORM}")
    for other in orders[1:]:
        if (differs := other != orders[0]).any():
            raise InputError(f"{column.first(differs)}, whose day or month may come first. {_FORM}")
    return orders[0]
