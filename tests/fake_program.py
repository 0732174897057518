"""Stands in for an engine's program. The variable FAKE holds the options of its server, as JSON.

Given the router's arguments it stands in for that, with the options in FAKE_ROUTER.

Tests start it some hundred times, so it imports little, and `fake_forks` forks its server.
"""

import json
import os
import signal
import socket
import sys
import time

FORKS_VARIABLE = "FAKE_FORKS"  # the address of `fake_forks`


def misbehave(options):
    if options.pop("detached_worker", False):  # as far from its parent as a process can get
        import subprocess

        worker = "import os, signal, time; signal.signal(15, signal.SIG_IGN); os.fork() or time.sleep(300)"
        subprocess.run([sys.executable, "-c", worker, *sys.argv], start_new_session=True, env={}, check=True)
    if megabytes := options.pop("floods_mb", 0):
        text = options["last_words"]
        for _ in range(megabytes):
            sys.stdout.write(text * (1_000_000 // len(text)))
        print("the last line", flush=True)
        time.sleep(300)
    if file := options.pop("writes_cpus", None):
        from pathlib import Path

        Path(file).write_text(json.dumps(sorted(os.sched_getaffinity(0))))
    if options.pop("logs_environment", False):
        print(*os.environ.values(), *sys.argv, sep="\n", flush=True)


def serve(options, port):
    signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
    with socket.socket(socket.AF_UNIX) as server:
        server.connect(os.environ[FORKS_VARIABLE])
        server.sendall(json.dumps([options, port]).encode() + b"\n")
        while printed := server.recv(1 << 16):
            os.write(1, printed)
    os._exit(1)  # the server has died


def main():
    port = int(sys.argv[sys.argv.index("--port") + 1])
    if "--worker-urls" in sys.argv:
        serve(
            {"router": {"arguments": sys.argv[1:], **json.loads(os.environ.get("FAKE_ROUTER", "{}"))}}, port
        )
    options = json.loads(os.environ.get("FAKE", "{}"))
    print(f"GPU KV cache size: 12,345 tokens; token {os.environ.get('HF_TOKEN')}", flush=True)
    gpus = f"GPU {os.environ.get('CUDA_VISIBLE_DEVICES')}"
    for word in [*sys.argv, gpus]:  # so that its flags can change it, and one replica can differ
        options |= options.get("with", {}).get(word, {})
    options.pop("with", None)
    misbehave(options)
    if options.get("die_after") == -1:
        sys.exit(options["last_words"])
    serve(options, port)


if __name__ == "__main__" and "--port" in sys.argv:
    main()
