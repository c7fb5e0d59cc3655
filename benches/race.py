#!/usr/bin/env python3
"""Runs the same workloads through greenroom and other LLM proxies, and prints a table for each.

    benches/race.py DIR nginx tensorzero greenroom greenroom-v1 --binary target/release/greenroom

DIR holds `yardstick/release/yardstick` and a folder per peer (see `peers install`). Each entrant gets
one core and a fresh, warmed-up process; the mock provider and the driver share the other core.
`greenroom` is driven through its conversation API, `greenroom-v1` through its OpenAI gateway.
Each figure is the median of the repeats. A turn that loses, repeats or reorders a token fails.
"""

import argparse
import contextlib
import json
import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

PEERS = Path(__file__).with_name("peers")
UPSTREAM, PORT, TOKEN = "19000", "19010", "race-owner-token-0123456789abcdef"
WORKLOADS = {
    "lone": "--streams 1 --turns 60 --tokens 10 --ttft-ms 10 --itl-ms 5",
    "paced": "--streams 500 --tokens 300 --ttft-ms 50 --itl-ms 20",
    "fast": "--streams 400 --tokens 800 --ttft-ms 50 --itl-ms 5",
    "burst": "--streams 32 --turns 2 --tokens 2000 --ramp-ms 0",
    "turns": "--streams 200 --turns 10 --tokens 20 --ramp-ms 200",
    "crowd": "--streams 4000 --tokens 30 --ttft-ms 500 --itl-ms 300 --ramp-ms 4000",
}
COLUMNS = {
    "CPU µs/token": lambda r: r["process"]["cpu_us_per_token"],
    "CPU µs/turn": lambda r: r["process"]["cpu_us_per_turn"],
    "added first token p50 ms": lambda r: r["added_ttft_ms"]["p50"],
    "added first token p99 ms": lambda r: r["added_ttft_ms"]["p99"],
    "token delay p99 ms": lambda r: r["token_delay_ms"]["p99"],
    "KiB/stream": lambda r: r["process"]["kib_per_stream"],
    "peak MiB": lambda r: r["process"]["rss_peak_kib"] / 1024,
}


@contextlib.contextmanager
def pinned(core: int, *argv: str | Path, env: dict[str, str] | None = None) -> Iterator[subprocess.Popen]:
    child = subprocess.Popen(
        ["taskset", "-c", str(core), *argv], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, env=env
    )
    try:
        yield child
    finally:
        child.kill()
        child.wait()


def entrant(name: str, folder: Path, binary: str, scratch: Path) -> tuple[list, list[str]]:
    """Returns the command that starts it and the driver's arguments."""
    if not name.startswith("greenroom"):
        arguments = subprocess.check_output([PEERS, "args", name, UPSTREAM], text=True).split()
        return [PEERS, "run", name, folder / name, PORT, UPSTREAM], arguments
    config = scratch / "greenroom.toml"
    config.write_text(
        f'[providers.mock]\napi = "chat"\nbase_url = "http://127.0.0.1:{UPSTREAM}/v1"\nmodels = ["mock"]\n'
    )
    command = [
        binary,
        "serve",
        "--config",
        config,
        "--listen",
        f"127.0.0.1:{PORT}",
        "--data-dir",
        scratch / "data",
        "--workers",
        "1",
    ]
    api = "chat" if name == "greenroom-v1" else "native"
    return command, ["--model", "mock", "--api", api, "--header", f"authorization: Bearer {TOKEN}"]


def measure(name: str, workload: str, folder: Path, binary: str) -> dict:
    yardstick = folder / "yardstick/release/yardstick"
    with tempfile.TemporaryDirectory() as scratch, pinned(1, yardstick, "upstream", UPSTREAM):
        command, arguments = entrant(name, folder, binary, Path(scratch))
        drive = [
            "taskset",
            "-c",
            "1",
            yardstick,
            "drive",
            "--url",
            f"http://127.0.0.1:{PORT}",
            "--timeout-s",
            "60",
            *arguments,
        ]
        time.sleep(0.2)
        with pinned(0, *command, env=os.environ | {"GREENROOM_ADMIN_TOKEN": TOKEN}) as child:
            warm_up = [*drive, *"--streams 4 --turns 10 --tokens 20 --ramp-ms 0".split()]
            deadline = time.time() + 90
            while (tried := subprocess.run(warm_up, capture_output=True, text=True)).returncode:
                if time.time() > deadline or child.poll() is not None:
                    raise SystemExit(f"{name} did not start: {tried.stdout}")
                time.sleep(0.3)
            return json.loads(
                subprocess.run([*drive, "--pid", str(child.pid), *workload.split()], capture_output=True).stdout
            )


def race(names: list[str], workload: str, folder: Path, binary: str, repeats: int) -> dict[str, dict[str, float]]:
    """Takes turns between the entrants, so that a noisy minute falls on all of them."""
    rounds = [{name: measure(name, workload, folder, binary) for name in names} for _ in range(repeats)]
    return {
        name: {
            title: statistics.median(read(r[name]) or float("nan") for r in rounds) for title, read in COLUMNS.items()
        }
        | {"failed turns": max(r[name]["failed"] for r in rounds)}
        for name in names
    }


def table(title: str, results: dict[str, dict[str, float]]) -> str:
    head = [title, *next(iter(results.values()))]
    rows = [[name, *(f"{v:.0f}" if v >= 100 else f"{v:.3g}" for v in row.values())] for name, row in results.items()]
    return "".join(f"| {' | '.join(cells)} |\n" for cells in [head, ["---"] * len(head), *rows])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=lambda path: Path(path).resolve())
    parser.add_argument("names", nargs="+")
    parser.add_argument("--binary", default="target/release/greenroom")
    parser.add_argument(
        "--workload", action="append", help=f"{', '.join(WORKLOADS)}, or arguments for `yardstick drive`"
    )
    parser.add_argument("--repeats", type=int, default=3)
    given = parser.parse_args()
    for chosen in given.workload or WORKLOADS:
        print(
            table(chosen, race(given.names, WORKLOADS.get(chosen, chosen), given.folder, given.binary, given.repeats)),
            flush=True,
        )
