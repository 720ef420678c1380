"""`each` behaves as the plain loop would, whichever thread takes an item."""

import threading
import time

import numpy as np
import pytest

import emlab as em
from emlab.chain.independent import weighted_total
from emlab.compute.threads import each
from emlab.compute.turns import in_python


@pytest.fixture(autouse=True)
def two_threads():
    em.set_threads(2)
    yield
    em.set_threads(None)


def test_the_first_items_error_is_raised_even_if_it_comes_last():
    second_failed = threading.Event()

    def fail(item):
        if item == 0:
            assert second_failed.wait(30)
        second_failed.set()
        raise ValueError(f"item {item}")

    for _ in range(20):
        second_failed.clear()
        with pytest.raises(ValueError, match="item 0"):
            each(fail, range(2))


def test_helpers_share_the_callers_handling_of_floating_point_errors():
    both = threading.Barrier(2)

    def handling(item):
        both.wait(30)
        return np.geterr()["divide"]

    with np.errstate(divide="ignore"):
        assert each(handling, range(2)) == ["ignore", "ignore"]


@pytest.mark.parametrize("pause", [0.0, 0.0003, 0.003])
def test_no_task_is_lost_whether_a_helper_is_watching_or_asleep(pause):
    def slow(item):
        time.sleep(pause * (item % 2))
        return -item

    for _ in range(30):
        assert each(slow, range(3)) == [0, -1, -2]
        time.sleep(pause)


def test_a_kernel_does_not_wait_for_ever_for_its_turn():
    """Another thread claims the turn again and again, and never gives it up."""
    values, stop = np.ones((1, 2**20)), threading.Event()

    def claim():
        while not stop.wait(1e-5):
            in_python.value = 1

    other = threading.Thread(target=claim)
    other.start()
    try:
        assert [weighted_total(values, values) for _ in range(20)] == [2**20] * 20
    finally:
        stop.set()
        other.join()
