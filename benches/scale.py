#!/usr/bin/env python3
"""Times opening, listing, searching and sending on a large store.

    benches/scale.py BINARY MESSAGES

It fills a scratch store, through the API, with MESSAGES messages, a hundredth of them in one conversation.
"""

import http.client
import json
import os
import random
import re
import socket
import statistics
import subprocess
import sys
import tempfile
import threading
import time
import urllib.parse
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

RUNS = 7
FILLERS = 32
ORDINARY_TURNS = 50
RANDOM = random.Random(1)
WORDS = ["".join(RANDOM.choices("etaoinshrdlucmfwypvbg", k=RANDOM.randint(2, 9))) for _ in range(20_000)]
WORDS += ["".join(chr(RANDOM.randint(0x4E00, 0x5A00)) for _ in range(4)) for _ in range(2_000)]
RANDOM.shuffle(WORDS)
ZIPF = [word for rank, word in enumerate(WORDS, 1) for _ in range(max(1, 20_000 // rank))]


def prose(words: int) -> str:
    return " ".join(RANDOM.choices(ZIPF, k=words))


class Provider(BaseHTTPRequestHandler):
    """Answers at once."""

    def log_message(self, *_: object) -> None:
        pass

    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["content-length"]))
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps({"choices": [{"message": {"content": prose(60)}}]}).encode())


class Client:
    def __init__(self, port: int) -> None:
        self.connection = http.client.HTTPConnection("127.0.0.1", port)
        self.call("GET", "providers")
        self.connection.sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def call(self, method: str, path: str, body: object = None, accept: str = "*/*") -> bytes:
        headers = {"authorization": "Bearer scale-benchmark-token", "accept": accept}
        self.connection.request(method, f"/api/{path}", None if body is None else json.dumps(body).encode(), headers)
        response = self.connection.getresponse()
        content = response.read()
        assert response.status < 300, content
        return content

    def create(self, provider: str = "p") -> str:
        created = self.call("POST", "conversations", {"provider": provider})
        return f"conversations/{json.loads(created)['id']}"

    def turn(self, conversation: str, text: str) -> None:
        assert b'"type":"done"' in self.call("POST", f"{conversation}/messages", {"text": text}, "text/event-stream")

    def search(self, text: str) -> list[Any]:
        found = self.call("GET", f"conversations?q={urllib.parse.quote(text)}")
        return list(json.loads(found)["conversations"])


@contextmanager
def serving(binary: str, folder: str) -> Iterator[Client]:
    command = [binary, "serve", "--config", f"{folder}/config.toml", "--data-dir", folder, "--listen", "127.0.0.1:0"]
    env = os.environ | {"GREENROOM_ADMIN_TOKEN": "scale-benchmark-token", "RUST_LOG": "error"}
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True) as server:
        try:
            ports = (re.search(r"127\.0\.0\.1:(\d+)", line) for line in server.stdout or [])
            yield Client(int(next(port for port in ports if port)[1]))
        finally:
            server.terminate()


def add_ordinary(port: int) -> None:
    """The simulator answers sooner than the provider here could, so the prompt carries the words of both."""
    client = Client(port)
    conversation = client.create("sim")
    for _ in range(ORDINARY_TURNS):
        client.turn(conversation, f"tokens=1 ttft_ms=0 {prose(75)}")


def fill(client: Client, messages: int) -> str:
    """Returns the long conversation, once everything can be searched."""

    def converse(turns: int, first: str) -> str:
        conversation = client.create()
        for turn in range(turns):
            client.turn(conversation, prose(15) if turn else first)
        return conversation

    long = converse(messages // 200, "the oldest needle 稀有")
    with ThreadPoolExecutor(FILLERS) as fillers:
        list(fillers.map(add_ordinary, [client.connection.port] * (messages * 99 // 100 // (2 * ORDINARY_TURNS))))
    converse(1, "the newest marker")
    while not client.search("newest marker"):
        time.sleep(0.5)
    return long


def main(binary: str, messages: int) -> None:
    provider = ThreadingHTTPServer(("127.0.0.1", 0), Provider)
    threading.Thread(target=provider.serve_forever, daemon=True).start()
    timings: dict[str, list[float]] = {}

    def measure(name: str, action: Callable[..., object], *arguments: str) -> None:
        began = time.perf_counter()
        action(*arguments)
        timings.setdefault(name, []).append((time.perf_counter() - began) * 1000)

    with tempfile.TemporaryDirectory() as folder:
        with open(f"{folder}/config.toml", "w") as config:
            config.write(f'providers.p = {{api="chat", models="m", base_url="http://127.0.0.1:{provider.server_port}"}}')
            config.write('\nproviders.sim.api = "sim"')
        with serving(binary, folder) as client:
            long = fill(client, messages)
        for _ in range(RUNS):
            with serving(binary, folder) as client:
                measure("Open, after a restart", client.call, "GET", long)
                measure("List", client.call, "GET", "conversations")
                measure("Search: a common word", client.search, next(w for w in WORDS if len(w) > 3))
                measure("Search: a rarer word", client.search, next(w for w in WORDS[3000:] if len(w) > 5))
                measure("Search: a phrase in the oldest message", client.search, "oldest needle")
                measure("Search: two Chinese characters, likewise", client.search, "稀有")
                measure("Search: no match", client.search, " ".join(reversed(WORDS[:6])))
                measure("Send a whole turn, the first after a restart", client.turn, long, prose(15))
                measure("Send a whole turn", client.turn, long, prose(15))
    for name, runs in timings.items():
        print(f"{name}: {statistics.median(runs):.1f} ms (slowest {max(runs):.1f})")


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
