#!/usr/bin/env python3
"""Measures first tokens from a provider behind TLS and HTTP/2, against the same provider over plain HTTP.

    benches/hosted.py target/release/greenroom YARDSTICK

nginx stands in front of the mock provider with 100 streams on a connection, as hosted vendors do. Its plain port
shows what nginx itself adds. Every answer lasts 10 s, so that all are streaming once the last has started. Each run
has a fresh process with no connection open. greenroom has core 0; the mock, nginx and the driver share core 1.
Each figure is the median of the repeats. It needs nginx and openssl.
"""

import argparse
import contextlib
import json
import os
import socket
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from race import PORT, TOKEN, UPSTREAM, pinned, table

PLAIN_PORT, TLS_PORT = "19001", "19002"
ROUTES = {
    "plain HTTP": f"http://127.0.0.1:{UPSTREAM}",
    "plain HTTP, nginx": f"http://127.0.0.1:{PLAIN_PORT}",
    "TLS and HTTP/2, nginx": f"https://127.0.0.1:{TLS_PORT}",
}
CALLERS = {"conversation API": "native", "gateway": "chat", "bench": None}
TOKENS, FIRST_TOKEN_MS, GAP_MS = 100, 100, 100
NGINX_CONFIG = f"""
daemon off; master_process off; pid nginx.pid; error_log stderr crit;
events {{ worker_connections 16384; }}
http {{
  access_log off; keepalive_requests 1000000; http2_max_concurrent_streams 100;
  client_body_temp_path tmp; proxy_temp_path tmp; fastcgi_temp_path tmp; scgi_temp_path tmp; uwsgi_temp_path tmp;
  server {{
    listen 127.0.0.1:{PLAIN_PORT} backlog=4096;
    listen 127.0.0.1:{TLS_PORT} ssl http2 backlog=4096;
    ssl_certificate cert.pem; ssl_certificate_key key.pem; ssl_protocols TLSv1.3;
    location / {{ proxy_pass http://127.0.0.1:{UPSTREAM}; proxy_http_version 1.1; proxy_buffering off; }}
  }}
}}
"""


def wait_for_port(port: str) -> None:
    for _ in range(600):
        with contextlib.suppress(ConnectionRefusedError), socket.create_connection(("127.0.0.1", int(port))):
            return
        time.sleep(0.05)
    raise SystemExit(f"nothing began to listen on port {port}")


@contextlib.contextmanager
def provider(yardstick: Path, folder: Path) -> Iterator[dict[str, str]]:
    """Runs the mock and nginx, and yields the environment in which greenroom trusts them."""
    make_certificate = (
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1 -keyout key.pem -out cert.pem"
        " -subj /CN=localhost -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=critical,CA:FALSE"
    )
    subprocess.run(make_certificate.split(), cwd=folder, check=True, capture_output=True)
    (folder / "nginx.conf").write_text(NGINX_CONFIG)
    nginx = ["nginx", "-e", "stderr", "-p", folder, "-c", "nginx.conf"]
    with pinned(1, yardstick, "upstream", UPSTREAM), pinned(1, *nginx):
        wait_for_port(UPSTREAM)
        wait_for_port(TLS_PORT)
        yield os.environ | {"SSL_CERT_FILE": str(folder / "cert.pem"), "GREENROOM_ADMIN_TOKEN": TOKEN}


def through_server(given: argparse.Namespace, api: str, url: str, folder: Path, env: dict[str, str]) -> dict:
    config = folder / "greenroom.toml"
    config.write_text(f'providers.mock = {{ api = "chat", base_url = "{url}", models = ["mock"] }}')
    serve = ["serve", "--config", config, "--data-dir", folder / "data", "--listen", f"127.0.0.1:{PORT}", "--workers=1"]
    with pinned(0, given.binary, *serve, env=env) as server:
        wait_for_port(PORT)
        flags = (
            f"--url http://127.0.0.1:{PORT} --api {api} --pid {server.pid} --streams {given.streams}"
            f" --ramp-ms {given.ramp_ms} --tokens {TOKENS} --ttft-ms {FIRST_TOKEN_MS} --itl-ms {GAP_MS}"
        )
        drive = [given.yardstick, "drive", *flags.split(), "--header", f"authorization: Bearer {TOKEN}"]
        report = json.loads(subprocess.run(["taskset", "-c", "1", *drive], capture_output=True).stdout)
    cost = {"CPU µs/token": report["process"]["cpu_us_per_token"], "streams at once": report["peak_streams"]}
    return figures(report["added_ttft_ms"], 0, report["failed"]) | cost


def through_bench(given: argparse.Namespace, url: str, folder: Path, env: dict[str, str]) -> dict:
    flags = f"--url {url} --model mock --users {given.streams} --turns 1"
    if given.ramp_ms:
        flags += f" --rate {given.streams * 1000 / given.ramp_ms} --duration {given.ramp_ms}ms"
    prompt = f"tokens={TOKENS} ttft_ms={FIRST_TOKEN_MS} itl_ms={GAP_MS}"
    bench = [given.binary, "bench", *flags.split(), "--prompt", prompt, "--json", folder / "report.json"]
    with pinned(0, *bench, env=env) as child:
        child.wait()
    report = json.loads((folder / "report.json").read_text())
    return figures(report["ttft_ms"], FIRST_TOKEN_MS, report["turns"]["failed"])


def figures(first_token_ms: dict, mock_delay_ms: int, failed: int) -> dict:
    added = {key: (first_token_ms[key] or float("nan")) - mock_delay_ms for key in ["p50", "p99"]}
    return {f"added first token {key} ms": value for key, value in added.items()} | {"failed turns": failed}


def measure(given: argparse.Namespace, api: str | None, url: str) -> dict:
    with tempfile.TemporaryDirectory() as scratch, provider(given.yardstick, Path(scratch)) as env:
        if api is None:
            return through_bench(given, url, Path(scratch), env)
        return through_server(given, api, url, Path(scratch), env)


def summary(runs: list[dict]) -> dict:
    medians = {key: statistics.median(run[key] for run in runs) for key in runs[0]}
    return medians | {"failed turns": max(run["failed turns"] for run in runs)}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("binary", type=Path)
    parser.add_argument("yardstick", type=Path)
    parser.add_argument("--streams", type=int, default=2000)
    parser.add_argument("--ramp-ms", type=int, default=4000, help="the streams start evenly over this time")
    parser.add_argument("--repeats", type=int, default=3)
    given = parser.parse_args()
    for caller, api in CALLERS.items():
        # The routes take turns, so that a noisy minute falls on all of them.
        rounds = [{route: measure(given, api, url) for route, url in ROUTES.items()} for _ in range(given.repeats)]
        print(table(caller, {route: summary([each[route] for each in rounds]) for route in ROUTES}), flush=True)
