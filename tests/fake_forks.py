"""Forks a server for each `fake_program` that asks, which saves each of them importing aiohttp.

The program sends its options over a Unix socket, and from then on the two live and die together. The program
prints what its server prints, and each ends when the other's end of the socket closes.
"""

import gc
import json
import os
import select
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from contextlib import contextmanager, suppress
from unittest import mock

from aiohttp import web

from fake_program import FORKS_VARIABLE
from fake_router import FakeRouter
from fake_server import fake_of


@contextmanager
def forking_servers():
    """Any `fake_program` that is started below this process, inside the block, gets its server by a fork."""
    with tempfile.TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX) as listener:
        listener.bind(f"{folder}/forks")
        listener.listen()
        command = [sys.executable, __file__, str(listener.fileno())]
        with (
            subprocess.Popen(command, stdin=subprocess.PIPE, pass_fds=[listener.fileno()]) as forker,
            mock.patch.dict(os.environ, {FORKS_VARIABLE: listener.getsockname()}),
        ):
            listener.close()
            try:
                yield
            finally:
                forker.kill()


def _exit_when_closed(descriptor):
    try:
        os.read(descriptor, 1)
    finally:
        os._exit(0)


def _serve(connection):
    options, port = json.loads(connection.makefile().readline())
    for descriptor in (1, 2):
        os.dup2(connection.fileno(), descriptor)
    threading.Thread(target=_exit_when_closed, args=[connection.fileno()], daemon=True).start()
    sys.stdout.reconfigure(line_buffering=True)
    server = FakeRouter(**options["router"]) if "router" in options else fake_of(options)
    web.run_app(server.app(), host="127.0.0.1", port=port, shutdown_timeout=0.05)


def _reap(*_):
    """If the system reaped them, `time` would leave the servers out."""
    with suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass


def _fork_servers(listener):
    import fake_model  # noqa: F401 (once, for every fork)

    gc.freeze()
    signal.signal(signal.SIGCHLD, _reap)
    # The standard input closes if the tests are killed.
    while sys.stdin not in select.select([sys.stdin, listener], [], [])[0]:
        connection, _ = listener.accept()
        if os.fork() == 0:
            _serve(connection)
            return
        connection.close()


if __name__ == "__main__":
    _fork_servers(socket.socket(fileno=int(sys.argv[1])))
