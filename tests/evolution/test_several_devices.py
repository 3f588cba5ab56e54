"""Islands on four CPU devices: of one process, and of two that join on loopback."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from gesr_jax.kernels import cpu

pytestmark = pytest.mark.skipif(bool(cpu.why_missing()), reason="too slow without the kernel")
PROGRAM = Path(__file__).with_name("on_four_devices.py")


@pytest.fixture(scope="module")
def reports():
    """Of the lone process, and then of each host."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    processes = [
        subprocess.Popen(
            [sys.executable, PROGRAM, *arguments],
            env=os.environ | {"JAX_PLATFORMS": "cpu"},
            stdout=subprocess.PIPE,
            text=True,
        )
        for arguments in ([], [address, "0"], [address, "1"])
    ]
    try:
        outputs = [process.communicate(timeout=400)[0] for process in processes]
    finally:
        for process in processes:
            process.kill()
    assert [process.returncode for process in processes] == [0] * 3
    return [json.loads(output.splitlines()[-1]) for output in outputs]


def test_four_devices_find_the_law_within_their_shared_budget(reports):
    assert reports[0]["exact"] == ["2.5*x0*sin(x1) + 1", "exact", "4 x cpu"]
    assert reports[0]["evaluations"] == 50_001


def test_two_hosts_give_what_one_gives(reports):
    assert len(reports[0]["front"]) > 1
    for key in ("exact", "evaluations", "front"):
        assert reports[0][key] == reports[1][key] == reports[2][key]


def test_migrants_reach_the_next_devices_open_islands(reports):
    for report in reports:
        assert report["arrived from"] == [3, None, 0, None, 1, None, 2, None]


def test_no_migrant_brings_a_column_that_the_view_lacks(reports):
    assert reports[0]["arrived in two columns"] == [None, None, 0, None, 1, None, None, None]


def test_the_editors_guide_on_every_device(reports):
    assert reports[0]["guided share"] > 0.3


def test_sigterm_on_one_host_stops_both(reports):
    assert reports[1]["interrupted"] == reports[2]["interrupted"] == "interrupted"


def test_hosts_with_different_tables_are_refused(reports):
    assert reports[1]["refusal"] == reports[2]["refusal"]
    assert "same table" in reports[1]["refusal"]
