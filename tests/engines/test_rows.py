"""Rows that go straight into a block are those that preprocessing would give."""

import dataclasses

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fedopt
from fedopt.data import InMemoryClients
from fedopt.rounds.loader import ClientLoader, Job
from fedopt.rounds.rows import Picked, joined


@given(
    sizes=st.lists(st.integers(1, 40), min_size=1, max_size=4),
    width=st.sampled_from([3, 2000]),
    stride=st.sampled_from([1, 2]),
    epochs=st.integers(1, 2),
    cap=st.sampled_from([None, 7]),
    progress=st.sampled_from([None, 0.5]),
)
def test_picked_rows_equal_preprocessed_ones(sizes, width, stride, epochs, cap, progress):
    draws = np.random.default_rng(0)
    pools = (draws.random((size, width), np.float32)[:, ::stride] for size in sizes)
    clients = InMemoryClients({str(i): {"x": x, "y": x[:, 0]} for i, x in enumerate(pools)})
    direct = ClientLoader(
        clients, fedopt.tasks.get("digits").examples, epochs, cap, None, 1, 1, 4, is_plain=True
    )
    plain = dataclasses.replace(direct, is_plain=False)
    jobs = [Job(client, progress=progress) for client in range(len(sizes))]
    picked, loaded = [direct.pick(1, v) for v in jobs], [plain.load(1, v) for v in jobs]
    assert all(isinstance(work.x, Picked) for work in picked)
    expected = np.concatenate([work.x for work in loaded])
    for works in (picked, loaded):
        np.testing.assert_array_equal(joined([work.x for work in works]), expected)
        np.testing.assert_array_equal(np.concatenate([work.y for work in works]), expected[:, 0])


def test_rows_of_another_shape_are_not_stretched_to_fit():
    wide, narrow = np.ones((10, 2000), np.float32), np.ones((10, 1), np.float32)
    for part in (narrow, Picked(narrow, np.arange(10))):
        with pytest.raises(ValueError, match=r"(?i)shape|does not match"):
            joined([wide, part])
