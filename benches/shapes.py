#!/usr/bin/env python3
"""Measures the shapes of load that the race leaves out, each at two sizes. It needs aiohttp.

    benches/shapes.py BINARY [SHAPE...]

The server has core 0. The simulator and this script share core 1. `soak` runs only when it is named.
"""

import asyncio
import base64
import json
import os
import random
import re
import resource
import statistics
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any

import aiohttp

BINARY = os.path.abspath(sys.argv[1])
APIS = ["chat", "responses", "anthropic", "runs", "opencode", "squilla", "bridge"]
STREAM = {"accept": "text/event-stream"}
PACED = "tokens=300 itl_ms=20"


class Server:
    def __init__(self, pid: int, url: str, http: aiohttp.ClientSession, start_ms: float) -> None:
        self.pid, self.url, self.http, self.start_ms = pid, url, http, start_ms

    def cpu(self) -> float:
        """In seconds, of all threads, living and dead."""
        return time.clock_gettime((~self.pid << 3) | 2)

    def mib(self) -> float:
        return int(re.findall(r"VmRSS:\s+(\d+)", Path(f"/proc/{self.pid}/status").read_text())[0]) / 1024

    async def call(self, method: str, path: str, body: object = None) -> Any:  # noqa: ANN401
        async with self.http.request(method, f"{self.url}api/{path}", json=body, raise_for_status=True) as reply:
            return json.loads(await reply.read() or "null")

    async def metrics(self) -> str:
        async with self.http.get(f"{self.url}metrics") as reply:
            return await reply.text()

    async def create(self, provider: str = "chat") -> str:
        return (await self.call("POST", "conversations", {"provider": provider}))["id"]

    async def turn(self, conversation: str, text: str, **more: object) -> None:
        path = f"{self.url}api/conversations/{conversation}/messages"
        async with self.http.post(path, json={"text": text, **more}, headers=STREAM, raise_for_status=True) as reply:
            assert b'"type":"done"' in await reply.read()

    async def tab(self, *conversations: str) -> aiohttp.ClientWebSocketResponse:
        socket = await self.http.ws_connect(f"{self.url}api/ws")
        for conversation in conversations:
            await socket.send_json({"type": "subscribe", "conversation_id": conversation})
            await until(socket, "ok")
        return socket

    async def cost(self, work: Awaitable[object]) -> tuple[float, float]:
        """The server's CPU and the time that passed, in seconds."""
        cpu, began = self.cpu(), time.perf_counter()
        await work
        return self.cpu() - cpu, time.perf_counter() - began


async def until(socket: aiohttp.ClientWebSocketResponse, kind: str) -> None:
    while f'"type":"{kind}"' not in await socket.receive_str():
        pass


async def many(work: Callable[[Any], Awaitable[Any]], items: Iterable[Any], at_once: int = 100) -> list[Any]:
    results, left = [], iter(items)

    async def worker() -> None:
        for item in left:
            results.append(await work(item))

    await asyncio.gather(*(worker() for _ in range(at_once)))
    return results


@asynccontextmanager
async def started(cores: str, *arguments: str, home: str) -> AsyncIterator[tuple[int, str]]:
    command = ["taskset", "-c", cores, BINARY, *arguments, "--listen", "127.0.0.1:0"]
    env = {"GREENROOM_ADMIN_TOKEN": "token", "HOME": home, "RUST_LOG": "error", "PATH": os.environ["PATH"]}
    child = await asyncio.create_subprocess_exec(*command, env=env, stdout=asyncio.subprocess.PIPE)
    try:
        yield child.pid, re.findall(r"http://[\d.:]+", (await child.stdout.readline()).decode())[0] + "/"
    finally:
        with suppress(ProcessLookupError):
            child.kill()
        await child.wait()


@asynccontextmanager
async def serving(workers: int = 1, home: str | None = None) -> AsyncIterator[Server]:
    with tempfile.TemporaryDirectory() as scratch:
        home = home or scratch
        async with started("1", "sim", home=home) as (_, sim):
            tables = [f'providers.{api} = {{ api = "{api}", base_url = "{sim}" }}' for api in APIS]
            command = json.dumps(["taskset", "-c", "1", BINARY, "sim", "--acp"])
            acp = f'providers.acp = {{ api = "acp", max_concurrency = 500, command = {command} }}'
            Path(home, "config.toml").write_text("\n".join(["idle_seconds = 5", *tables, acp]))
            serve = ["serve", "--config", f"{home}/config.toml", "--data-dir", f"{home}/data", f"--workers={workers}"]
            options = {"headers": {"authorization": "Bearer token"}, "timeout": aiohttp.ClientTimeout(600)}
            began = time.perf_counter()
            async with (
                started("0" if workers == 1 else "0,1", *serve, home=home) as (pid, url),
                aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0), **options) as http,
            ):
                yield Server(pid, url, http, (time.perf_counter() - began) * 1000)


async def protocols() -> None:
    async def measure(api: str, streams: int, over_socket: bool) -> float:
        async def answer(number: int) -> None:
            await asyncio.sleep(number / streams)
            conversation = await server.create(api)
            if not over_socket:
                return await server.turn(conversation, PACED)
            socket = await server.tab(conversation)
            await socket.send_json({"type": "send", "conversation_id": conversation, "text": PACED})
            await until(socket, "done")
            await socket.close()

        async with serving() as server:
            await server.turn(await server.create(api), "tokens=3")
            return (await server.cost(many(answer, range(streams), streams)))[0] / streams / 300 * 1e6

    for streams in [40, 400]:
        costs = {api: await measure(api, streams, False) for api in [*APIS, "acp"]}
        costs["WebSocket"] = await measure("chat", streams, True)
        ratios = ", ".join(f"{name} {cost / costs['chat']:.2f}" for name, cost in costs.items())
        print(f"{streams} streams: chat takes {costs['chat']:.1f} µs a token; against that, {ratios}")


async def viewers() -> None:
    for count in [1000, 10_000]:
        async with serving() as server:
            conversation = await server.create()
            tabs = await many(server.tab, [conversation] * count)
            watching = asyncio.gather(
                server.turn(conversation, "tokens=100 itl_ms=20"), *(until(t, "done") for t in tabs)
            )
            cpu, seconds = await server.cost(watching)
            print(f"{count} viewers: {cpu / count / 100 * 1e6:.1f} µs a token each, {seconds:.1f} s for a 2 s answer")


async def rendering() -> None:
    """Each client asks for its open block every 80 ms, as the web app does."""
    manual = (Path(__file__).parent.parent / "docs/team.md").read_text()

    async def client(number: int) -> None:
        answering, settled, began = asyncio.create_task(server.turn(await server.create(), PACED)), 0, time.time()
        text = f"{number}\n\n{manual}"
        while not answering.done():
            await asyncio.sleep(0.08)
            grown = {"texts": [text[settled : int((time.time() - began) * 200)]], "growing": True}
            settled += (await server.call("POST", "render", grown))["renderings"][0]["settled"]
        await answering

    for count in [100, 1000]:
        async with serving() as server:
            await server.call("POST", "render", {"texts": [manual]})
            cpu, seconds = await server.cost(many(client, range(count), count))
            print(
                f"{count} answers with rendering: {cpu / count / 300 * 1e6:.0f} µs a token,",
                f"{cpu / seconds:.0%} of a core",
            )


async def tabs() -> None:
    for each in [1, 10]:
        async with serving() as server:
            before, ids = server.mib(), await many(lambda _: server.create(), range(10_000 * each))
            sockets = await many(lambda at: server.tab(*ids[at::10_000]), range(10_000))  # noqa: B023
            await asyncio.sleep(8)
            idle = server.mib()
            await many(lambda socket: socket.close(), sockets)
            await asyncio.sleep(35)
            print(
                f"10,000 sockets, {len(ids)} subscriptions: {idle:.0f} MiB;",
                f"{before:.0f} before, {server.mib():.0f} after",
            )


async def stored() -> None:
    with tempfile.TemporaryDirectory() as home:
        for total, more in [(0, 0), (10_000, 10_000), (100_000, 90_000)]:

            async def converse(_: int) -> None:
                await server.turn(await server.create(), "tokens=20 ttft_ms=0 itl_ms=0")

            async with serving(home=home) as server:
                await many(converse, range(more), 300)
                await asyncio.sleep(2)
            async with serving(home=home) as server:
                print(f"{total} stored conversations: starts in {server.start_ms:.0f} ms, {server.mib():.0f} MiB")


async def depth() -> None:
    async with serving() as server:
        conversation, text = await server.create(), "tokens=20 ttft_ms=0 itl_ms=0 " + "word " * 20
        costs = [(await server.cost(server.turn(conversation, text)))[0] * 1000 for _ in range(3005)]
        print(
            ", ".join(
                f"turn {at}: {statistics.median(costs[at - 5 : at + 5]):.2f} ms of CPU" for at in [10, 100, 1000, 3000]
            )
        )


async def attachments() -> None:
    def images(size: int) -> dict[str, object]:
        png = b"\x89PNG\r\n\x1a\n" + random.randbytes(size * 3 // 4 - 100)
        return {"images": ["data:image/png;base64," + base64.b64encode(png).decode()]}

    def page(size: int) -> dict[str, object]:
        return {"context": [{"title": "Page", "text": "A zebra grazes here.\n" * (size // 21)}]}

    sizes = {"0.3 MiB of images": images((3 << 20) // 10), "3 MiB of images": images(3 << 20)}
    async with serving() as server:
        for name, attached in (sizes | {"a 0.5 MB page": page(500_000), "a 5 MB page": page(5_000_000)}).items():
            turns = [server.turn(await server.create(), "tokens=1 ttft_ms=0", **attached) for _ in range(5)]
            costs = [(await server.cost(turn))[0] for turn in turns]
            print(f"{name}: {statistics.median(costs) * 1000:.0f} ms of CPU a turn")


async def approvals() -> None:
    for count in [1000, 10_000]:
        async with serving() as server:
            inbox = await server.tab()
            await inbox.send_json({"type": "inbox"})

            async def ask(_: int) -> None:
                await server.call(
                    "POST", f"conversations/{await server.create('bridge')}/messages", {"text": "approve=10"}
                )

            async def open_all() -> None:
                await many(ask, range(count // 10))  # noqa: B023
                while len((await server.call("GET", "pending"))["pending"]) < count:  # noqa: B023
                    await asyncio.sleep(0.5)

            opening, _ = await server.cost(open_all())
            listing, _ = await server.cost(server.call("GET", "pending"))
            cards, held = (await server.call("GET", "pending"))["pending"], server.mib()
            answering, _ = await server.cost(
                many(lambda card: server.call("POST", f"pending/{card['id']}", {"decision": "once"}), cards)
            )
            each = f"{opening / count * 1e6:.0f} µs to open and {answering / count * 1e6:.0f} to answer each"
            print(f"{count} pending: {each}, {listing * 1000:.1f} ms to list, {held:.0f} MiB")


async def workers() -> None:
    for count in [1, 2]:
        async with serving(count) as server:
            flags = (
                f"bench --api greenroom --url {server.url} --model chat --users 400 --turns 2 --keep-sessions".split()
            )
            env = {"GREENROOM_TOKEN": "token"}
            bench = await asyncio.create_subprocess_exec(
                BINARY, *flags, "--prompt", PACED, env=env, stdout=-1, stderr=-3
            )
            cpu, _ = await server.cost(bench.wait())
            first = re.findall(r"First token\s+(\S+)\s+\S+\s+(\S+)", (await bench.stdout.read()).decode())[0]
            print(
                f"{count} workers: {cpu / 240_000 * 1e6:.1f} µs a token,",
                f"first token {first[0]} / {first[1]} ms of a true 50",
            )


async def soak() -> None:
    """Twenty minutes of turns on every protocol, with cancels, approvals, faults, viewers, searches and deletions."""
    prompts = ["tokens=60", "tokens=40 reasoning=20", "approve=1 tool=2", "fail=cut after=3", "fail=auth", "truncate=1"]
    end, turns = time.time() + 60 * float(os.environ.get("SOAK_MINUTES", 20)), 0

    async def user(_: int) -> None:
        nonlocal turns
        while time.time() < end:
            conversation = await server.create(random.choice(APIS))
            socket, path = await server.tab(conversation), f"conversations/{conversation}"
            for _ in range(random.randint(1, 4)):
                await server.call("POST", f"{path}/messages", {"text": random.choice(prompts)})
                cancels, turns = random.random() < 0.15, turns + 1
                while (event := await socket.receive_json())["type"] not in ["done", "failed", "cancelled"]:
                    if cancels and event["type"] == "delta":
                        cancels = not await server.call("POST", f"{path}/cancel", {})
                    elif event["type"] == "pending":
                        await server.call("POST", f"pending/{event['pending']['id']}", {"decision": "once"})
                await server.call("POST", "render", {"texts": [event["message"]["text"]]})
                await asyncio.sleep(random.expovariate(1))
            await socket.close()
            await (
                server.call("DELETE", path)
                if random.random() < 0.5
                else server.call("GET", "conversations?q=t37&limit=5")
            )

    async with serving() as server:
        users = asyncio.ensure_future(many(user, range(60), 60))
        while not users.done():
            with suppress(TimeoutError):
                await asyncio.wait_for(asyncio.shield(users), 120)
            tasks = re.findall(r"greenroom_tasks (\d+)", await server.metrics())[0]
            files = len(os.listdir(f"/proc/{server.pid}/fd"))
            print(f"{turns} turns: {server.mib():.0f} MiB, {tasks} tasks, {files} descriptors", flush=True)


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    os.sched_setaffinity(0, [1])
    usual = [protocols, viewers, rendering, tabs, stored, depth, attachments, approvals, workers]
    for shape in [own for own in [*usual, soak] if own.__name__ in sys.argv[2:]] or usual:
        asyncio.run(shape())
        sys.stdout.flush()
