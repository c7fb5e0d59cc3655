#!/usr/bin/env python3
"""Measures how long a second member waits while one member does each costly thing. It needs aiohttp.

    benches/isolation.py BINARY [MB]

The first member has MB megabytes of text (default 39), once as a few large turns and once as many small ones.
The server and this script share both cores.
"""

import asyncio
import base64
import sys
import tempfile
import time
import zlib
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from pathlib import Path

import aiohttp
from scale import prose
from shapes import Server, started

MEGABYTES = int(sys.argv[2]) if len(sys.argv) > 2 else 39
QUICK = "tokens=1 ttft_ms=0"

Action = Callable[[], Awaitable[object]]


def pdf(pages: int) -> dict[str, object]:
    """A request that attaches a PDF with this many pages of text."""
    content = zlib.compress(b"BT /F 9 Tf 10 50 Td (Some ordinary words) Tj ET\n" * 200)
    font = b"/Resources << /Font << /F << /Type /Font /Subtype /Type1 /BaseFont /Helvetica >> >> >>"
    kids = b" ".join(b"%d 0 R" % (4 + page) for page in range(pages))
    objects = [
        b"<< /Type /Catalog /Pages 2 0 R >>",
        b"<< /Type /Pages /Kids [%s] /Count %d >>" % (kids, pages),
        b"<< /Length %d /Filter /FlateDecode >>\nstream\n%s\nendstream" % (len(content), content),
        *[b"<< /Type /Page /Parent 2 0 R /MediaBox [0 0 300 100] /Contents 3 0 R %s >>" % font] * pages,
    ]
    file, table = b"%PDF-1.4\n", b"xref\n0 %d\n0000000000 65535 f \n" % (len(objects) + 1)
    for number, body in enumerate(objects, 1):
        table += b"%010d 00000 n \n" % len(file)
        file += b"%d 0 obj\n%s\nendobj\n" % (number, body)
    file += table + b"trailer\n<< /Size %d /Root 1 0 R >>\nstartxref\n%d\n%%%%EOF\n" % (len(objects) + 1, len(file))
    return {"context": [{"pdf": base64.b64encode(file).decode()}]}


async def repeat(count: int, action: Action) -> None:
    await asyncio.gather(*(action() for _ in range(count)))


async def measure(name: str, costly: Awaitable[object], other: Server, data: Path) -> None:
    conversation = await other.create("sim")

    async def check_health() -> None:
        async with other.http.get(f"{other.url}healthz", raise_for_status=True) as reply:
            await reply.read()

    probes: dict[str, Action] = {
        "health": check_health,
        "turn": lambda: other.turn(conversation, QUICK),
        "search": lambda: other.call("GET", "conversations?q=tokens"),
        "render": lambda: other.call("POST", "render", {"texts": ["*Hello*"]}),
        "pdf": lambda: other.call("POST", f"conversations/{conversation}/prompt", pdf(1)),
    }
    slowest = dict.fromkeys(probes, 0.0)
    memory = peak = other.mib()
    disk = database_mb(data)
    began = time.perf_counter()
    work = asyncio.ensure_future(costly)

    async def keep_probing(kind: str) -> None:
        nonlocal peak
        while not work.done():
            asked = time.perf_counter()
            await probes[kind]()
            slowest[kind] = max(slowest[kind], time.perf_counter() - asked)
            peak = max(peak, other.mib())
            await asyncio.sleep(0.05)

    await asyncio.gather(work, *map(keep_probing, probes))
    waits = ", ".join(f"{kind} {seconds * 1000:.0f}" for kind, seconds in slowest.items())
    took = time.perf_counter() - began
    print(f"  {name}: {took:.1f} s, {peak - memory:+.0f} MiB, {database_mb(data) - disk:+.0f} MB; slowest ms: {waits}")


def database_mb(data: Path) -> float:
    return sum(file.stat().st_size for file in data.glob("greenroom.db*") if file.suffix != ".reserve") / 1e6


async def run(turn_bytes: int) -> None:
    async with AsyncExitStack() as stack:
        home = stack.enter_context(tempfile.TemporaryDirectory())
        data = Path(home, "data")
        pid, url = await stack.enter_async_context(started("0,1", "serve", "--data-dir", str(data), home=home))

        async def client(token: str) -> Server:
            http = aiohttp.ClientSession(headers={"authorization": f"Bearer {token}"})
            return Server(pid, url, await stack.enter_async_context(http), 0)

        owner = await client("token")
        first, second = [await client((await owner.call("POST", "users", {"name": n}))["token"]) for n in "ab"]
        await owner.call("PATCH", "users/a", {"limits": {"storage_mib": 1_000_000}})
        conversation = await first.create("sim")
        path = f"conversations/{conversation}"
        turns = MEGABYTES * 1_000_000 // turn_bytes
        for _ in range(turns):
            await first.turn(conversation, f"{QUICK} {prose(turn_bytes // 6)[:turn_bytes]}")
        await first.turn(conversation, f"{QUICK} the marker")
        while not (await first.call("GET", "conversations?q=the+marker"))["conversations"]:
            await asyncio.sleep(0.5)
        earlier = (await first.call("GET", path))["earlier"]
        forks: list[str] = []

        async def leave_unread(route: str) -> None:
            async with first.http.get(f"{url}api/{route}", raise_for_status=True):
                await asyncio.sleep(4)

        async def fork() -> None:
            async with first.http.post(f"{url}api/{path}/fork", raise_for_status=True) as reply:
                forks.append((await reply.content.readexactly(33)).decode().split('"')[3])

        async def delete_all() -> None:
            await asyncio.gather(*(first.call("DELETE", f"conversations/{one}") for one in [conversation, *forks]))

        async def render() -> None:
            code = "\n".join(f"let {word} = [{word}, {word!r}];" for word in prose(20_000).split())
            await first.call("POST", "render", {"texts": [f"```js\n{code}\n```"]})

        empty, long_pdf = await first.create("sim"), pdf(1000)
        cases: dict[str, Action] = {
            "nothing": lambda: asyncio.sleep(2),
            "4 searches for ~": lambda: repeat(4, lambda: first.call("GET", "conversations?q=~")),
            "20 unread exports": lambda: repeat(20, lambda: leave_unread(f"{path}/export?format=json")),
            "20 unread pages": lambda: repeat(20, lambda: leave_unread(f"{path}?before={earlier}")),
            "10 forks": lambda: repeat(10, fork),
            "8 costly renderings": lambda: repeat(8, render),
            "2 long PDFs": lambda: repeat(2, lambda: first.call("POST", f"conversations/{empty}/prompt", long_pdf)),
            "deleting all of it": delete_all,
        }
        print(f"{turns} turns of {turn_bytes} bytes")
        for name, case in cases.items():
            await measure(name, case(), second, data)


if __name__ == "__main__":
    for size in [1_500_000, 8_000]:
        asyncio.run(run(size))
