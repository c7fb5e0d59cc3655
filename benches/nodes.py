#!/usr/bin/env python3
"""Measures what a cluster adds to a token and a turn, and how long a takeover takes.

    benches/nodes.py BINARY

It needs aiohttp, and what tests/cluster/run installs. The two nodes have core 0, and all else has core 1.
"""

import asyncio
import os
import re
import resource
import signal
import socket
import statistics
import subprocess
import tempfile
import time
from collections.abc import AsyncIterator, Awaitable, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from pathlib import Path

import aiohttp
from shapes import PACED, Server, many, started

SERVICE = Path(__file__).parent.parent / "tests/cluster/service"
SHORT = "tokens=20 ttft_ms=0 itl_ms=0"


@contextmanager
def service(kind: str, ready: str) -> Iterator[tuple[int, int, str]]:
    """Its process, its port and its folder."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with tempfile.TemporaryDirectory() as folder, tempfile.NamedTemporaryFile("w+") as log:
        child = subprocess.Popen([SERVICE, kind, folder, str(port)], stdout=log, stderr=log)
        try:
            while ready not in Path(log.name).read_text() and child.poll() is None:
                time.sleep(0.1)
            yield child.pid, port, folder
        finally:
            child.send_signal(signal.SIGINT)
            child.wait()


def cpu(pid: int) -> float:
    """In seconds, with its living children."""
    children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    return sum(time.clock_gettime((~int(own) << 3) | 2) for own in [pid, *children])


@asynccontextmanager
async def cluster() -> AsyncIterator[tuple[Server, Server, list[int]]]:
    async with AsyncExitStack() as stack:
        home = stack.enter_context(tempfile.TemporaryDirectory())
        postgres, store, _ = stack.enter_context(service("postgres", "ready to accept"))
        nats, bus, folder = stack.enter_context(service("nats", "Server is ready"))
        _, sim = await stack.enter_async_context(started("1", "sim", home=home))
        Path(home, "config.toml").write_text(
            f'store.url = "postgres://greenroom:store%2Fsecret@127.0.0.1:{store}/postgres?sslmode=require"\n'
            f'cluster.nats_url = "tls://greenroom:bus%2Fsecret@127.0.0.1:{bus}"\n'
            f'cluster.nats_ca_file = "{folder}/ca.pem"\n'
            f'providers.chat = {{ api = "chat", base_url = "{sim}" }}'
        )
        headers, connector = {"authorization": "Bearer token"}, aiohttp.TCPConnector(limit=0)
        http = await stack.enter_async_context(aiohttp.ClientSession(connector=connector, headers=headers))
        serve = ["serve", "--config", f"{home}/config.toml", "--workers=1"]
        nodes = [await stack.enter_async_context(started("0", *serve, home=home)) for _ in range(2)]
        yield *(Server(pid, url, http, 0) for pid, url in nodes), [nodes[0][0], nodes[1][0], nats, postgres]


async def costs() -> None:
    async def report(name: str, count: int, work: Awaitable[object]) -> None:
        before = [cpu(pid) for pid in processes]
        await work
        await asyncio.sleep(2)  # for the search index
        each = [f"{(cpu(pid) - old) / count * 1e6:.1f}" for pid, old in zip(processes, before, strict=True)]
        print(f"{name}: µs on the host, the other node, NATS and PostgreSQL: {', '.join(each)}", flush=True)

    async def converse(door: Server, conversation: str, text: str, turns: int, pause: float) -> None:
        await asyncio.sleep(pause)
        for _ in range(turns):
            await door.turn(conversation, text)

    async with cluster() as (host, other, processes):
        await other.turn(await host.create(), SHORT)
        for door, way in [(host, "at the host"), (other, "through another node")]:
            for name, text, streams, turns, count in [("token", PACED, 400, 1, 300), ("turn", SHORT, 200, 10, 10)]:
                ids = await many(lambda _: host.create(), range(streams))
                work = asyncio.gather(*(converse(door, own, text, turns, at / streams) for at, own in enumerate(ids)))
                await report(f"a {name} {way}", streams * count, work)
            conversation = await host.create()
            waits = [(await door.cost(door.turn(conversation, SHORT)))[1] for _ in range(100)]
            print(f"a lone turn {way}: {statistics.median(waits) * 1000:.1f} ms")


async def takeover() -> None:
    async def left_open(conversation: str) -> bool:
        return (await other.call("GET", f"conversations/{conversation}"))["messages"][1]["status"] != "interrupted"

    for count in [500, 5000]:
        async with cluster() as (host, other, _):
            before, ids = host.mib(), await many(lambda _: host.create(), range(count))
            await asyncio.sleep(6)
            idle = host.mib()
            await many(lambda own: host.call("POST", f"conversations/{own}/messages", {"text": "fail=stall"}), ids)
            await asyncio.sleep(6)
            each = [(size - before) * 1024 / count for size in [idle, host.mib()]]
            os.kill(host.pid, signal.SIGKILL)
            began = time.perf_counter()
            while not re.search(rf'status="interrupted"}} {count}\b', await other.metrics()):
                await asyncio.sleep(0.1)
            seconds = time.perf_counter() - began
            assert not any(await many(left_open, ids))
            print(f"{count} conversations: {each[0]:.0f} KiB each idle, {each[1]:.0f} in a turn;", end=" ")
            print(f"all taken over in {seconds:.1f} s")


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    os.sched_setaffinity(0, [1])
    asyncio.run(costs())
    asyncio.run(takeover())
