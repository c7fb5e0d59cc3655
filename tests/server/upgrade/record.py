#!/usr/bin/env python3
"""Records the fixtures of `tests/server/upgrade.rs` by using a released greenroom as a small team would.

    tests/server/upgrade/record.py BINARY                 writes sqlite.sql and sqlite.json
    tests/server/upgrade/record.py BINARY POSTGRES_URL    writes postgres.sql and postgres.json

The fixtures here come from a build of commit f410430. POSTGRES_URL must name an empty database, and `pg_dump` must be
on the PATH. Nothing else is needed beyond Python's standard library.

The .sql file is a dump of the store after the server was killed in the middle of some turns. The .json file has the
settings that the test needs, each person's token, and what the released API answered just before those turns began.
"""

import json
import sqlite3
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

HERE = Path(__file__).parent
OWNER_TOKEN = "test-owner-token"
SECRET_KEY = "a-key-that-protects-only-this-fixture"
PNG = (
    "data:image/png;base64,iVBORw0KGgoAAAANSUhEUgAAAAgAAAAICAIAAABLbSncAAAAEklEQVR4nGP4z8CAFWEXHbQSACj/P8Fu7N9hAAAAAElF"
    "TkSuQmCC"
)
# The test replaces AGENT_URL too, with the address of its own simulator.
CONFIG = """
[providers.sim]
api = "sim"

[providers.agent]
api = "opencode"
base_url = "AGENT_URL"
allow = "everyone"
approvals.deny = ["rm scratch-2"]
"""

Json = Any


@dataclass
class Client:
    """One person's use of the API."""

    url: str
    token: str

    def call(self, method: str, path: str, body: Json = None) -> Json:
        """Returns the response's JSON, or its text if it is not JSON."""
        data = None if body is None else json.dumps(body).encode()
        headers = {"authorization": f"Bearer {self.token}", "content-type": "application/json"}
        request = urllib.request.Request(self.url + path, data, headers, method=method)
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=30) as response:
            text = response.read().decode()
            return json.loads(text) if response.headers.get_content_type() == "application/json" else text

    def create(self, path: str = "/api/conversations", **settings: Json) -> str:
        """Returns the path of a new conversation, fork or thread."""
        return f"/api/conversations/{self.call('POST', path, settings)['id']}"

    def send(self, conversation: str, text: str, **fields: Json) -> None:
        self.call("POST", f"{conversation}/messages", {"text": text, **fields})

    def finish(self, conversation: str) -> list[Json]:
        """Waits for the running turn to end, and returns the conversation's messages."""
        until(lambda: self.call("GET", conversation)["messages"][-1]["status"] not in ("queued", "streaming"))
        return list(self.call("GET", conversation)["messages"])

    def turn(self, conversation: str, text: str, **fields: Json) -> list[Json]:
        self.send(conversation, text, **fields)
        return self.finish(conversation)

    def settle(self, **reply: Json) -> None:
        """Waits for a card in this person's inbox, and replies to it."""
        card = until(lambda: self.call("GET", "/api/pending")["pending"])[0]
        self.call("POST", f"/api/pending/{card['id']}", reply)


def until(probe: Callable[[], Json]) -> Json:
    deadline = time.monotonic() + 30
    while not (found := probe()):
        assert time.monotonic() < deadline, "the awaited state never came"
        time.sleep(0.05)
    return found


@contextmanager
def running(home: Path, command: list[str], variables: dict[str, str]) -> Iterator[str]:
    """Runs a server on a free port and yields its URL. On leaving, it is killed as by `kill -9`."""
    environment = {"HOME": str(home), **variables}
    command = [*command, "--listen", "127.0.0.1:0"]
    with subprocess.Popen(command, cwd=home, env=environment, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert server.stdout
            words = (word for line in server.stdout for word in line.split())
            yield next(word for word in words if word.startswith("http://")).rstrip("/")
        finally:
            server.kill()


def talk_to_model(ana: Client, ben: Client) -> dict[str, str]:
    """Makes a shared conversation with attachments, versions, a fork and a thread. Returns their paths by name."""
    chat = ana.create(provider="sim", key="tab-1", instructions="Be brief.")
    document = {"title": "Harbour plan", "url": "https://example.com/plan", "text": "Dredge in May."}
    first = ana.turn(chat, "reasoning=3 tokens=4 Zürich 東京 'quoted' \0", context=[document], images=[PNG])
    second = ana.turn(chat, "tokens=2 an abandoned wording")
    ana.turn(chat, "tokens=2 a better wording", replaces=second[2]["id"])
    ana.call("POST", f"{chat}/regenerate", {})
    ana.finish(chat)
    ana.turn(chat, "tokens=5 fail=cut after=2")
    ana.call("PATCH", chat, {"title": "Lighthouse"})
    ana.call("PUT", f"{chat}/members/ben", {"role": "writer"})
    ben.turn(chat, "tokens=1 from a member")
    fork = ana.create(f"{chat}/fork", message=first[1]["id"])
    ana.turn(fork, "tokens=1 only in the fork")
    thread = ana.create(f"{chat}/threads", message=first[1]["id"], quote="t2")
    ana.turn(thread, "tokens=1 only in the thread")
    ana.call("POST", f"{chat}/attachments", {"context": [{"title": "Waiting", "text": "For the next message."}]})
    inline = ana.create(provider="sim", thinking="inline")
    ana.turn(inline, "reasoning=2 tokens=4 truncate=2")
    return {"chat": chat, "fork": fork, "thread": thread, "inline": inline}


def talk_to_agent(ana: Client, ben: Client) -> dict[str, str]:
    """Makes an agent's conversation with steps, and with decisions by two people, a rule and a grant."""
    agent = ana.create(provider="agent")
    ana.call("PUT", f"{agent}/members/ben", {"role": "approver"})
    ana.turn(agent, "tool=2 tokens=2")
    ana.send(agent, "approve=2 tokens=1")
    ben.settle(decision="once")
    ana.finish(agent)
    ana.send(agent, "ask=1 tokens=1")
    ana.settle(answer="blue \0")
    ana.finish(agent)
    ana.send(agent, "approve=1 tokens=1")
    ana.settle(decision="always")
    ana.finish(agent)
    ana.turn(agent, "approve=1 tokens=1")
    return {"agent": agent}


def leave_unfinished(cy: Client) -> dict[str, str]:
    """Leaves an answer that is half written, a queued message behind it, and an open card."""
    cut = cy.create(provider="sim")
    cy.send(cut, "reasoning=2 tokens=9 fail=stall after=3")
    cy.send(cut, "tokens=2 queued")
    asking = cy.create(provider="agent")
    cy.send(asking, "approve=1 tokens=1")
    until(lambda: cy.call("GET", "/api/pending")["pending"])
    # No route shows that a checkpoint or a search entry is stored. Each takes about a second.
    time.sleep(3)
    return {"cut": cut, "asking": asking}


def readings(conversations: dict[str, str], ana: Client) -> Iterator[tuple[str, str]]:
    """Yields who reads which path, for each response that must stay the same."""
    today = datetime.now(UTC).date()
    for path in ["users", "audit"]:
        yield "owner", f"/api/{path}"
    for person in ["ana", "ben"]:
        for path in ["me", "me/preferences", "tokens", "grants", "conversations", f"usage?from={today}&to={today}"]:
            yield person, f"/api/{path}"
        for text in ["zurich", "%E6%9D%B1", "harbour", "lighthouse", "abandoned", "only+in+the", "t1+t2", "absent"]:
            yield person, f"/api/conversations?q={text}"
    yield "ana", "/api/decisions"
    for conversation in conversations.values():
        yield "ana", conversation
    chat = conversations["chat"]
    for path in ["members", "threads", "export?format=json"]:
        yield "ana", f"{chat}/{path}"
    for conversation in [chat, conversations["fork"]]:
        document = ana.call("GET", conversation)["messages"][0]["context"][0]
        yield "ana", f"{conversation}/attachments/{document['id']}"
    yield "ben", conversations["thread"]


def use(url: str) -> Json:
    """Fills the store of the server at `url`, and returns the content of the .json file."""
    owner = Client(url, OWNER_TOKEN)
    people = {"owner": owner}
    for name in ["ana", "ben", "cy", "gone"]:
        people[name] = Client(url, owner.call("POST", "/api/users", {"name": name, "groups": ["crew"]})["token"])
    owner.call("DELETE", "/api/users/gone")
    owner.call("PATCH", "/api/users/ben", {"limits": {"turns_per_minute": 100}})
    added = {"api": "chat", "base_url": "https://added.invalid/v1", "api_key": "not-a-key", "models": ["kept"]}
    owner.call("PUT", "/api/providers/added", added)
    ana = people["ana"]
    ana.call("POST", "/api/tokens", {"name": "laptop"})
    ana.call("PUT", "/api/me/preferences", {"instructions": "Use metric units.", "reply_language": "French"})
    conversations = talk_to_model(ana, people["ben"]) | talk_to_agent(ana, people["ben"])
    # Lets the indexer catch up.
    time.sleep(2)
    responses = [
        {"as": person, "path": path, "body": people[person].call("GET", path)}
        for person, path in readings(conversations, ana)
    ]
    return {
        "config": CONFIG,
        "secret_key": SECRET_KEY,
        "tokens": {name: client.token for name, client in people.items()},
        "conversations": conversations | leave_unfinished(people["cy"]),
        "responses": responses,
    }


def dump_sqlite(path: Path) -> Iterator[str]:
    """Yields the statements that rebuild the store, with its search index exactly as it is."""
    with closing(sqlite3.connect(path)) as database:
        schema = database.execute("SELECT type, name, sql FROM sqlite_schema WHERE sql NOT NULL").fetchall()
        for kind, name, sql in schema:
            # SQLite creates its own tables, and FTS5 the ones that hold its index.
            if name.startswith(("sqlite_", "search_terms_")):
                yield f"DELETE FROM {name};"
            else:
                yield f"{sql};"
            if kind == "table" and name != "search_terms":
                columns = [column[1] for column in database.execute(f"PRAGMA table_info({name})")]
                quoted = " || ',' || ".join(f"quote({column})" for column in columns)
                for (values,) in database.execute(f"SELECT {quoted} FROM {name}"):
                    yield f"INSERT INTO {name} VALUES ({values});"


def dump_postgres(url: str) -> Iterator[str]:
    """Yields the lines of a dump, without comments and without what only psql or one version understands."""
    command = ["pg_dump", "--inserts", "--no-owner", "--no-privileges", url]
    for line in subprocess.check_output(command, text=True).splitlines():
        if line and not line.startswith(("--", "\\", "SET ")):
            yield line


def as_json(fixture: Json) -> str:
    """Formats the fixture with one line for each response."""
    responses = ",\n".join(json.dumps(response, ensure_ascii=False) for response in fixture.pop("responses"))
    return f'{json.dumps(fixture)[:-1]}, "responses": [\n{responses}\n]}}\n'


def main(binary: str, postgres_url: str | None = None) -> None:
    binary = str(Path(binary).resolve())
    variables = {"GREENROOM_ADMIN_TOKEN": OWNER_TOKEN, "GREENROOM_SECRET_KEY": SECRET_KEY}
    if postgres_url:
        variables["GREENROOM_STORE__URL"] = postgres_url
    with tempfile.TemporaryDirectory() as folder:
        home = Path(folder)
        with running(home, [binary, "sim"], {}) as agent_url:
            (home / "greenroom.toml").write_text(CONFIG.replace("AGENT_URL", agent_url))
            with running(home, [binary, "serve", "--config", "greenroom.toml", "--data-dir", "."], variables) as url:
                fixture = use(url)
        name = "postgres" if postgres_url else "sqlite"
        lines = dump_postgres(postgres_url) if postgres_url else dump_sqlite(home / "greenroom.db")
        (HERE / f"{name}.sql").write_text("".join(f"{line}\n" for line in lines))
        (HERE / f"{name}.json").write_text(as_json(fixture))


if __name__ == "__main__":
    main(*sys.argv[1:])
