"""A `ProxyCommand` that delays a connection, and counts its round trips.

    slow_line.py HOST PORT SECONDS FILE

What the client sends is one round trip deeper than the last answer that it has got. So FILE always
has the length of the longest chain of questions and answers so far, however busy the machine is.
"""

from __future__ import annotations

import os
import select
import socket
import sys
import time
from collections import deque
from pathlib import Path


def main() -> None:
    host, port, seconds, count = sys.argv[1:]
    server = socket.create_connection((host, int(port)))
    server.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    # Each chunk with the time at which it arrives, whether it is the client's, and its depth.
    on_the_way: deque[tuple[float, bool, int, bytes]] = deque()
    asked = answered = 0
    while True:
        wait = max(0.0, on_the_way[0][0] - time.monotonic()) if on_the_way else None
        for end in select.select([0, server.fileno()], [], [], wait)[0]:
            chunk = os.read(end, 1 << 20)
            if not chunk:
                return
            depth = answered + 1 if end == 0 else asked
            on_the_way.append((time.monotonic() + float(seconds) / 2, end == 0, depth, chunk))
        while on_the_way and on_the_way[0][0] <= time.monotonic():
            _, is_question, depth, chunk = on_the_way.popleft()
            if is_question:
                asked = depth
                server.sendall(chunk)
            else:
                answered = depth
                Path(f"{count}.new").write_text(str(answered))
                os.replace(f"{count}.new", count)
                sys.stdout.buffer.write(chunk)
                sys.stdout.buffer.flush()


if __name__ == "__main__":
    main()
