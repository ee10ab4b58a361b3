"""The first import of a fork server, which then imports a framework on behalf of the workers that it will fork."""

import os

from fuzzgrad.campaign.child import limit_threads

limit_threads()
# What a framework says as it loads would reach the terminal. Each worker then opens a log of its own.
for stream in (1, 2):
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
