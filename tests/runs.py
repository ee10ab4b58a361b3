"""What the tests of whole runs share."""

import json
import time


def summary(folder):
    return json.loads((folder / "summary.json").read_text())


def eventually(condition):
    deadline = time.monotonic() + 200
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return value
