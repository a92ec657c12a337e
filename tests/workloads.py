"""Programs that use a machine in one way each. `python3 workloads.py KIND COUNT` goes on until
$MARKS/gate exists."""

import hashlib
import mmap
import os
import sys
import threading
import time

GATE = os.path.join(os.environ["MARKS"], "gate")
BLOCK = bytes(1 << 20)


def compute():
    # Hashing lets go of the interpreter's lock.
    while not os.path.exists(GATE):
        hashlib.sha256(BLOCK).digest()


def interpret():
    while not os.path.exists(GATE):
        sum(1 for _ in range(1_000_000))


def sleep():
    while not os.path.exists(GATE):
        time.sleep(0.1)


def read_past_the_cache():
    path = sys.argv[3]
    size = os.path.getsize(path)
    file, buffer = os.open(path, os.O_RDONLY | os.O_DIRECT), mmap.mmap(-1, size)
    while not os.path.exists(GATE):
        os.preadv(file, [buffer], 0)


def flush():
    path, buffer = os.path.join(os.environ["LABQ_OUT"], "flushed"), mmap.mmap(-1, 16 * len(BLOCK))
    file = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_DIRECT)
    while not os.path.exists(GATE):
        os.pwrite(file, buffer, 0)
        os.fsync(file)


def flush_small_pieces():
    file = os.open(os.path.join(os.environ["LABQ_OUT"], "flushed"), os.O_WRONLY | os.O_CREAT)
    while not os.path.exists(GATE):
        os.pwrite(file, BLOCK[:4096], 0)
        os.fsync(file)


def start_short_programs():
    while not os.path.exists(GATE):
        os.system("i=0; while [ $i -lt 9999 ]; do i=$((i + 1)); done")


def in_processes(work, count):
    for _ in range(count):
        if os.fork() == 0:
            work()
            os._exit(0)
    for _ in range(count):
        os.wait()


def in_threads(work, count):
    # Threads that are already busy would slow the start of the others.
    ready = threading.Barrier(count)
    for _ in range(count):
        threading.Thread(target=lambda: (ready.wait(), work())).start()


KINDS = {
    "processes": (in_processes, compute),
    "launchers": (in_processes, start_short_programs),
    "threads": (in_threads, compute),
    "interpreters": (in_threads, interpret),
    "sleepers": (in_threads, sleep),
    "readers": (in_threads, read_past_the_cache),
    "flushers": (in_threads, flush),
    "small-flushers": (in_threads, flush_small_pieces),
}

if __name__ == "__main__":
    start, work = KINDS[sys.argv[1]]
    start(work, int(sys.argv[2]))
