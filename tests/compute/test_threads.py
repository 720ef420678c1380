"""`each` behaves as the plain loop would, whichever thread takes an item."""

import sys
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


def test_ctrl_c_at_any_call_leaves_the_helper_to_the_next_pass():
    def interrupt(frame, event, argument):
        nonlocal calls
        # Python delivers it when a function of its own begins, or a built-in one has returned.
        if event in ("call", "c_return") and (calls := calls - 1) == 0:
            raise KeyboardInterrupt

    def is_shared():
        def thread(item):
            time.sleep(0.001)
            return threading.get_ident()

        return len(set(each(thread, range(4)))) == 2

    for moment in range(1, 50):
        assert any(is_shared() for _ in range(500))
        calls = moment
        try:
            sys.setprofile(interrupt)
            each(abs, range(2))
            sys.setprofile(None)
        except KeyboardInterrupt:
            pass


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
