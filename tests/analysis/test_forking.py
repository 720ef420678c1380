"""Jobs shared between processes give what the plain loop gives."""

import os
import select
import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import emlab as em
from emlab.analysis.forking import each_forked

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks")


def in_a_copy(action):
    """Two jobs, of which a copy takes the first and does `action`. Who delivered each?"""
    em.set_threads(2)
    parent, (begun, begin) = os.getpid(), os.pipe()

    def job(number):
        os.write(begin, b".")
        if number == 0:
            action(os.getpid() != parent)
        return number, "here" if os.getpid() == parent else "copy"

    try:
        return each_forked(job, [0, 1], meanwhile=lambda: select.select([begun], [], [], 60))
    finally:
        os.close(begun)
        os.close(begin)


def test_a_copy_delivers_in_the_order_of_the_jobs():
    first, second = in_a_copy(lambda _: None)
    assert (first, second[0]) == ((0, "copy"), 1)


def test_the_jobs_of_a_copy_that_dies_are_done_here():
    assert in_a_copy(lambda is_copy: is_copy and os._exit(9))[0] == (0, "here")


def test_errors_and_warnings_reach_the_caller():
    with pytest.raises(ValueError, match="invalid literal"):
        in_a_copy(lambda _: int("x"))
    with pytest.warns(UserWarning, match="take care"):
        in_a_copy(lambda _: warnings.warn("take care", stacklevel=1))


def test_the_error_is_that_of_the_first_job_that_fails():
    em.set_threads(2)
    begun, begin = os.pipe()

    def job(text):
        os.write(begin, b".")
        return int(text)

    with pytest.raises(ValueError, match="first"):
        each_forked(job, ["first", "second"], meanwhile=lambda: select.select([begun], [], [], 60))
    os.close(begun)
    os.close(begin)


def test_ctrl_c_leaves_no_copy_behind():
    em.set_threads(2)
    begun, begin = os.pipe()
    copies = []

    def job(_):
        os.write(begin, str(os.getpid()).encode())
        select.select([], [], [], 60)

    def interrupt():
        copies.append(int(os.read(begun, 20)))
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        each_forked(job, [0, 1], meanwhile=interrupt)
    os.close(begun)
    os.close(begin)
    assert not Path("/proc", str(copies[0])).exists()


def test_the_results_do_not_depend_on_the_number_of_processes(emlab):
    rng = np.random.default_rng(0)
    y = rng.normal(size=90) + np.repeat([0, 5, 0], 30)
    pd.DataFrame({"y": y}).to_csv("data.csv", index=False)
    for threads in 1, 2:
        em.set_threads(threads)
        emlab(f"fit data.csv --columns y --states 1-2 --starts 2 --out {threads}", draws=True)
    for name in "model.json", "states.csv", "report.html":
        assert Path("1", name).read_bytes() == Path("2", name).read_bytes()
