// A client for greenroom's API, with no dependencies. It keeps one WebSocket open, resumes each
// conversation from its cursor, and repeats a send under the same idempotency key until it is stored.

/** @import { Card, Conversation, Event, Message, NewMessage, Page, Reply, Turn } from "./types.js" */

/** The server sends a heartbeat every 15 s. */
const SILENCE = 40_000;
const SEND_TIMEOUT = 120_000;

export class ApiError extends Error {
  /** @param {string} kind The API's, or `network`. @param {string} message */
  constructor(kind, message) {
    super(message);
    this.kind = kind;
  }

  /** Whether the same request may succeed later. */
  get passing() {
    return ["network", "unavailable", "timeout"].includes(this.kind);
  }
}

/**
 * @typedef {object} Follower
 * @property {(conversation: Conversation, event: Event) => void} onChange The conversation is changed in place.
 * @property {() => void} [onGone] It was deleted or unshared, or never existed.
 */

/**
 * @typedef {object} Options
 * @property {string} [url] Default: this page's server.
 * @property {string} [token] Default: the browser's cookie.
 * @property {string} [user] With a cookie: the id of the person to act for. If another tab signs the browser in as
 *   someone else, the server refuses this client, which is then signed out.
 * @property {(state: "online" | "offline" | "signed-out") => void} [onState]
 * @property {(pending: Card[]) => void} [onInbox] All that waits for this person, whenever it changes.
 * @property {() => void} [onActivity] This person's list of conversations may have changed.
 */

export class Client {
  /** The server's clock less this machine's, in milliseconds. */
  skew = 0;
  #options;
  #closed = false;
  #failures = 0;
  /** @type {WebSocket | undefined} */
  #socket;
  /** @type {ReturnType<typeof setTimeout> | undefined} */
  #timer;
  /** @type {Map<string, { followers: Set<Follower>, cursor?: number, conversation?: Conversation }>} */
  #followed = new Map();

  /** @param {Options} [options] */
  constructor(options = {}) {
    this.#options = options;
    this.#connect();
  }

  /**
   * @param {string} method @param {string} path What follows `/api/`. @param {object} [body]
   * @param {{ headers?: Record<string, string>, signal?: AbortSignal }} [more]
   * @returns {Promise<any>} The route's JSON.
   */
  async request(method, path, body, { headers, signal } = {}) {
    const { token, user } = this.#options;
    let response;
    let text;
    try {
      response = await fetch(this.#url(path), {
        method,
        signal,
        body: body && JSON.stringify(body, (_, value) => (typeof value === "string" ? value.toWellFormed() : value)),
        headers: {
          ...headers,
          ...(token && { authorization: `Bearer ${token}` }),
          ...(user && { "greenroom-user": user }),
        },
      });
      text = await response.text();
    } catch {
      throw new ApiError("network", "the server cannot be reached. Check your connection");
    }
    const skew = Date.parse(response.headers.get("date") ?? "") - Date.now();
    this.skew = Math.abs(skew) > 3000 ? skew : 0;
    const json = text && response.headers.get("content-type")?.includes("json") ? JSON.parse(text) : undefined;
    if (response.ok) return json;
    if (response.status === 401 && !this.#closed) {
      this.close();
      this.#options.onState?.("signed-out");
    }
    // Without the API's shape, the reply is a proxy's.
    const kind = json?.error?.kind ?? (response.status >= 500 ? "unavailable" : "bad_request");
    throw new ApiError(kind, json?.error?.message ?? `the server answered with status ${response.status}`);
  }

  /** A `GET` that is repeated until the server answers. @param {string} path */
  read(path) {
    return this.#insist("GET", path);
  }

  /**
   * Starts a conversation, or gets the one that has this `key`.
   * @param {{ key: string, provider?: string, model?: string, instructions?: string }} settings
   * @returns {Promise<Page>}
   */
  open(settings) {
    return this.#insist("POST", "conversations", settings);
  }

  /**
   * Resolves to the turn's id once the message is stored. To be safe across a reload, keep `key` and send again.
   * @param {string} id @param {NewMessage} message
   * @returns {Promise<string>}
   */
  async send(id, message, key = newKey()) {
    return (await this.#insist("POST", `conversations/${id}/messages`, message, { "idempotency-key": key })).turn;
  }

  /** @param {string} id @param {string} [turn] Default: the running one. */
  async cancel(id, turn) {
    await this.request("POST", `conversations/${id}/cancel`, { turn });
  }

  /** @param {string} card @param {Reply} reply */
  async answer(card, reply) {
    await this.request("POST", `pending/${card}`, reply);
  }

  /**
   * @param {string} id @param {Follower} follower
   * @returns {() => void} Stops following.
   */
  follow(id, follower) {
    const followers = (this.#followed.get(id)?.followers ?? new Set()).add(follower);
    // With no cursor, the newcomer gets a snapshot.
    this.#followed.set(id, { followers });
    this.#subscribe(id);
    return () => {
      if (!followers.delete(follower) || followers.size || this.#followed.get(id)?.followers !== followers) return;
      this.#followed.delete(id);
      this.#command({ type: "unsubscribe", conversation_id: id });
    };
  }

  /** Puts the page of turns before the loaded ones in `conversation`. @param {Conversation} conversation */
  async loadEarlier(conversation) {
    const before = conversation.earlier;
    if (!before) return;
    const page = fromPage(await this.request("GET", `conversations/${conversation.id}?before=${before}`));
    if (conversation.earlier !== before) return;
    conversation.turns.unshift(...page.turns);
    conversation.earlier = page.earlier;
  }

  /** Tries a new connection now. For when the machine has woken, or its network has changed. */
  reconnect() {
    if (!this.#closed) this.#connect();
  }

  close() {
    this.#closed = true;
    this.#hangUp();
  }

  /** @param {string} path */
  #url(path) {
    return new URL(`/api/${path}`, this.#options.url ?? location.origin);
  }

  /** @param {string} method @param {string} path @param {object} [body] @param {Record<string, string>} [headers] */
  async #insist(method, path, body, headers) {
    for (let failures = 0; ; failures++) {
      try {
        return await this.request(method, path, body, { headers, signal: AbortSignal.timeout(SEND_TIMEOUT) });
      } catch (error) {
        if (this.#closed || !(error instanceof ApiError && error.passing)) throw error;
      }
      await new Promise((resume) => setTimeout(resume, backoff(failures)));
    }
  }

  #connect() {
    this.#hangUp();
    const { token, user, onState, onInbox, onActivity } = this.#options;
    const url = this.#url("ws").href.replace(/^http/, "ws");
    const offers = [token && `bearer.${token}`, user && `user.${user}`].flatMap((offer) => offer || []);
    const socket = new WebSocket(url, ["greenroom", ...offers]);
    this.#socket = socket;
    const heard = () => {
      clearTimeout(this.#timer);
      this.#timer = setTimeout(() => this.#lost(), SILENCE);
    };
    heard();
    socket.onclose = () => this.#lost();
    socket.onopen = () => {
      this.#failures = 0;
      for (const id of this.#followed.keys()) this.#subscribe(id);
      if (onInbox) this.#command({ type: "inbox" });
      if (onActivity) this.#command({ type: "activity" });
      onState?.("online");
    };
    socket.onmessage = ({ data }) => {
      heard();
      const frame = JSON.parse(data);
      if (frame.type === "inbox") onInbox?.(frame.pending);
      else if (frame.type === "activity") onActivity?.();
      else if (frame.type === "error" && frame.ref) this.#refused(frame.ref, frame.error.kind);
      else if (frame.conversation_id) this.#deliver(frame);
    };
  }

  #hangUp() {
    clearTimeout(this.#timer);
    if (!this.#socket) return;
    this.#socket.onclose = this.#socket.onmessage = this.#socket.onopen = null;
    this.#socket.close();
  }

  #lost() {
    this.#hangUp();
    this.#options.onState?.("offline");
    this.#timer = setTimeout(() => this.#connect(), backoff(this.#failures++));
    // A socket never says why it was refused. A request does, and signs out.
    this.request("GET", "me").catch(() => {});
  }

  /** @param {object} command */
  #command(command) {
    if (this.#socket?.readyState === WebSocket.OPEN) this.#socket.send(JSON.stringify(command));
  }

  /** @param {string} id */
  #subscribe(id) {
    const followed = this.#followed.get(id);
    if (followed) this.#command({ type: "subscribe", conversation_id: id, cursor: followed.cursor, ref: id });
  }

  /** @param {string} id @param {string} kind */
  #refused(id, kind) {
    if (["not_found", "bad_request"].includes(kind)) this.#end(id);
    else setTimeout(() => this.#subscribe(id), 2000);
  }

  /** @param {string} id */
  #end(id) {
    const followers = this.#followed.get(id)?.followers ?? [];
    this.#followed.delete(id);
    for (const follower of followers) follower.onGone?.();
  }

  /** @param {Event} event */
  #deliver(event) {
    const followed = this.#followed.get(event.conversation_id);
    if (event.type === "deleted" || event.type === "unshared") return this.#end(event.conversation_id);
    if (!followed) return;
    if (event.type === "snapshot") {
      followed.conversation = withEarlierTurns(fromPage(event.conversation), followed.conversation);
    } else if (followed.conversation && event.cursor > (followed.cursor ?? 0)) {
      apply(followed.conversation, event);
    } else {
      return;
    }
    followed.cursor = event.cursor;
    for (const follower of followed.followers) follower.onChange(followed.conversation, event);
  }
}

/** `crypto.randomUUID` is missing on a page that is not served over HTTPS. */
export function newKey() {
  return crypto.getRandomValues(new BigUint64Array(2)).join("-");
}

/** @param {number} failures */
function backoff(failures) {
  return Math.min(250 * 2 ** failures, 4000) * (0.5 + Math.random() / 2);
}

/** @param {Page} page @returns {Conversation} */
function fromPage({ messages, ...rest }) {
  /** @type {Conversation} */
  const conversation = { ...rest, turns: [], queued: [] };
  for (const message of messages) {
    const last = conversation.turns.at(-1);
    if (message.role === "user") conversation[message.status === "queued" ? "queued" : "turns"].push(newTurn(message));
    else if (last) last.answer = message;
  }
  // A page can begin with an answer, which then comes with the page before.
  conversation.earlier &&= conversation.turns[0]?.question.id ?? null;
  return conversation;
}

/** @param {Conversation} conversation @param {Conversation} [old] */
function withEarlierTurns(conversation, old) {
  const overlap = old?.turns.findIndex((turn) => turn.id === conversation.turns[0]?.id) ?? 0;
  if (!old || overlap < 1) return conversation;
  return { ...conversation, earlier: old.earlier, turns: [...old.turns.slice(0, overlap), ...conversation.turns] };
}

/** @param {Message} question @returns {Turn} */
function newTurn(question) {
  return { id: question.turn, question, notices: [] };
}

/** @param {Conversation} conversation @param {Event} event */
function apply(conversation, event) {
  const dequeue = () => {
    const index = conversation.queued.findIndex((turn) => turn.id === event.turn);
    return index < 0 ? undefined : conversation.queued.splice(index, 1)[0];
  };
  const turn = conversation.turns.findLast(({ id }) => id === event.turn);
  const answer = turn?.answer;
  switch (event.type) {
    case "updated":
      if (conversation.provider !== event.conversation.provider) conversation.agent_session = null;
      Object.assign(conversation, event.conversation);
      break;
    case "attached":
      conversation.attached = event.attached;
      break;
    case "pending":
      conversation.pending = [...conversation.pending.filter(({ id }) => id !== event.pending.id), event.pending];
      break;
    case "settled":
      conversation.pending = conversation.pending.filter(({ id }) => id !== event.id);
      break;
    case "queued":
      if (event.message) {
        conversation.queued.push(newTurn(event.message));
        conversation.attached = {};
      } else if (turn) turn.waiting = event.text;
      break;
    case "started": {
      const { provider, model } = conversation;
      const { turn, author, created_at, versions } = event.message;
      const wasQueued = dequeue();
      if (!wasQueued && !versions) conversation.attached = {};
      const empty = { id: "", turn, author, provider, model, text: "", created_at: wasQueued ? 0 : created_at };
      conversation.turns.push({
        ...newTurn(event.message),
        answer: { ...empty, role: "assistant", status: "streaming" },
      });
      break;
    }
    case "retrying":
      if (turn) turn.waiting = event.text;
      break;
    case "notice":
      turn?.notices.push(event.text);
      break;
    case "delta":
      if (answer) answer.text += event.text;
      break;
    case "reasoning":
      if (answer) answer.reasoning = (answer.reasoning ?? "") + event.text;
      break;
    case "tool": {
      if (!answer) break;
      const { id, name, status, preview } = event;
      answer.tools ??= [];
      const index = answer.tools.findLastIndex((step) => step.id === id);
      answer.tools[index < 0 ? answer.tools.length : index] = { id, name, status, preview };
      break;
    }
    case "done":
    case "cancelled":
    case "failed": {
      const withdrawn = dequeue();
      if (turn) turn.answer = event.message;
      if (!withdrawn) break;
      withdrawn.question.status = "cancelled";
      conversation.turns.push({ ...withdrawn, answer: event.message });
    }
  }
}
