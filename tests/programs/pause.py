"""Lets a test make a program outlast its Slurm job, however fast the machine is."""

import os
import signal


def pause_if_asked(epoch):
    if os.environ.get("PAUSE_AT") == str(epoch) and os.environ["LABQ_ATTEMPT"] == "1":
        while True:
            signal.pause()
