"""The shards leave the host a core, and take turns on the others."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from gesr_jax.evolution.cores import CoreSemaphore

PATIENCE = 60  # seconds, after which a deadlock is a failure


def until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.001)


def test_a_thread_waits_for_the_core_that_the_host_has():
    cores, entered = CoreSemaphore(2), threading.Event()

    def enter():
        with cores.acquired():
            entered.set()

    with ThreadPoolExecutor(1) as pool, cores.acquired():
        with cores.reserved_for_host():
            pool.submit(enter)
            until(lambda: cores._waiting)
            assert not entered.is_set()
        assert entered.wait(PATIENCE)


def test_a_thread_that_asks_again_goes_behind_one_that_waits():
    cores, order = CoreSemaphore(1), []

    def enter(name):
        with cores.acquired():
            order.append(name)

    with ThreadPoolExecutor(1) as pool:
        with cores.acquired():
            pool.submit(enter, "waited")
            until(lambda: cores._waiting)
        enter("asked again")
    assert order == ["waited", "asked again"]


def test_the_host_never_waits_and_an_error_gives_the_cores_back():
    cores = CoreSemaphore(1)
    with pytest.raises(ZeroDivisionError), cores.acquired(), cores.reserved_for_host():
        raise ZeroDivisionError
    assert cores._free == 1
