"""What a worker process must do on every system. Windows runs these, unlike the tests of whole runs."""

import os

import pytest

from fuzzgrad.campaign import child
from fuzzgrad.campaign.sandbox import Died, Sandbox


def test_the_journal_keeps_bytes_that_look_like_line_endings():
    awkward = b"\n\r\n\x1a" * 3

    with Sandbox(timeout=100) as box:
        box.call("numpy", child.note, awkward)
        with pytest.raises(Died) as caught:
            box.call("numpy", os._exit, 0)

    assert (caught.value.kind, caught.value.recent) == ("crash", [awkward])


@pytest.mark.parametrize("supports_fd", [os.supports_fd, set()], ids=["here", "as on Windows"])
def test_each_call_of_the_back_end_is_a_heartbeat(supports_fd, tmp_path, monkeypatch):
    monkeypatch.setattr(os, "supports_fd", supports_fd)
    monkeypatch.setattr(child, "_journal", [])
    monkeypatch.setattr(child, "_heartbeat_file", [])
    child.open_journal(str(tmp_path))
    for file in tmp_path.iterdir():
        os.utime(file, (0, 0))

    child.beat()

    for file in child._journal:
        os.close(file)
    assert child.heartbeat(tmp_path) > 0


def test_a_worker_limits_each_math_library_to_one_thread_unless_told_otherwise(monkeypatch):
    monkeypatch.delenv("VECLIB_MAXIMUM_THREADS", raising=False)
    monkeypatch.setenv("MKL_NUM_THREADS", "3")

    with Sandbox(timeout=100) as box:
        limits = [box.call("numpy", os.getenv, name) for name in ("VECLIB_MAXIMUM_THREADS", "MKL_NUM_THREADS")]

    assert limits == ["1", "3"]
