// The real binary on a free port, and a model whose words a test supplies.

import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { json } from "node:stream/consumers";
import { fileURLToPath } from "node:url";

export const TOKEN = "test-owner-token";
const BINARY = process.env.GREENROOM ?? fileURLToPath(new URL("../../target/debug/greenroom", import.meta.url));

/** Runs the binary, and resolves once it has printed its address. @param {string[]} args @param {string} home */
async function start(args, home) {
  const env = { HOME: home, GREENROOM_ADMIN_TOKEN: TOKEN };
  const child = spawn(BINARY, args, { cwd: home, env, stdio: ["ignore", "pipe", "pipe"] });
  let log = "";
  child.stderr.on("data", (more) => (log += more));
  for await (const line of createInterface(child.stdout)) {
    const url = line.match(/http:\/\/[\d.:]+/)?.[0];
    if (url) return { child, url };
  }
  throw new Error(`greenroom did not start: ${log}`);
}

/** A server in a temporary folder, and the simulated agent if its config needs one. */
export class Greenroom {
  #home = mkdtempSync(join(tmpdir(), "greenroom-"));
  /** @type {import("node:child_process").ChildProcess[]} */
  #children = [];
  url = "http://127.0.0.1:0";

  /** @param {string} config `AGENT` stands for the simulated agent's address. */
  async start(config) {
    const agent = config.includes("AGENT") && (await start(["sim", "--listen", "127.0.0.1:0"], this.#home));
    if (agent) this.#children.push(agent.child);
    writeFileSync(join(this.#home, "greenroom.toml"), config.replaceAll("AGENT", agent ? agent.url : ""));
    await this.restart();
    return this;
  }

  /** Starts the server, with the address and data that it had before if it has run. */
  async restart() {
    const args = ["serve", "--config", "greenroom.toml", "--data-dir", "data", "--listen", new URL(this.url).host];
    const { child, url } = await start(args, this.#home);
    this.#children.push(child);
    this.url = url;
  }

  /** Ends the process that started last, which is the server while it runs. */
  async kill(signal = "SIGKILL") {
    const child = this.#children.pop();
    child.kill(signal);
    await once(child, "exit");
  }

  async stop() {
    while (this.#children.length) await this.kill();
    rmSync(this.#home, { recursive: true });
  }

  /** @param {string} method @param {string} path @param {object} [body] */
  async api(method, path, body, token = TOKEN) {
    const headers = { authorization: `Bearer ${token}` };
    const response = await fetch(`${this.url}/api/${path}`, { method, headers, body: JSON.stringify(body) });
    const text = await response.text();
    if (!response.ok) throw new Error(text);
    return text && JSON.parse(text);
  }

  /** Runs one turn to its end. @param {string} id @param {string | object} message */
  async runTurn(id, message, token = TOKEN) {
    const headers = { authorization: `Bearer ${token}`, accept: "text/event-stream" };
    const body = JSON.stringify(typeof message === "string" ? { text: message } : message);
    await (await fetch(`${this.url}/api/conversations/${id}/messages`, { method: "POST", headers, body })).text();
  }
}

/** A chat completions server. It answers "Noted." unless the test has scripted an answer. */
export class Model {
  /** Every request's body. @type {any[]} */
  requests = [];
  /** @type {((response: import("node:http").ServerResponse) => void)[]} */
  #script = [];
  #server = createServer(async (request, response) => {
    if (request.method === "GET") return response.end('{"data": [{"id": "large"}, {"id": "small"}]}');
    this.requests.push(await json(request));
    response.setHeader("content-type", "text/event-stream");
    const scripted = this.#script.shift();
    if (scripted) scripted(response);
    else new Answer(response).end("Noted.");
  });

  async start() {
    await once(this.#server.listen(0, "127.0.0.1"), "listening");
    this.url = `http://127.0.0.1:${this.#server.address().port}/v1`;
    return this;
  }

  stop() {
    this.#server.close().closeAllConnections();
  }

  /** The next request's answer, for the test to write. @returns {Promise<Answer>} */
  next() {
    return new Promise((asked) => this.#script.push((response) => asked(new Answer(response))));
  }

  /** @param {...string} texts The next answers. */
  say(...texts) {
    for (const text of texts) this.next().then((answer) => answer.end(text));
  }
}

/** One streamed response of the model. */
class Answer {
  /** @param {import("node:http").ServerResponse} response */
  constructor(response) {
    this.response = response;
  }

  /** @param {object} delta @param {object} [choice] @param {object} [usage] */
  #chunk(delta, choice, usage) {
    this.response.write(`data: ${JSON.stringify({ choices: [{ index: 0, delta, ...choice }], usage })}\n\n`);
  }

  /** @param {string} text */
  think(text) {
    this.#chunk({ reasoning_content: text });
  }

  /** @param {string} content */
  write(content) {
    this.#chunk({ content });
  }

  end(content = "") {
    this.#chunk({ content }, { finish_reason: "stop" }, { prompt_tokens: 1200, completion_tokens: 340 });
    this.response.end("data: [DONE]\n\n");
  }
}
