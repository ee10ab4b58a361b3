"""The switch of the modules in this folder. It is in the environment, so that workers and scripts see it."""

import os


def wrong():
    return "MENDED" not in os.environ
