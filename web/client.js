// A client for greenroom's API, with no dependencies. It keeps one WebSocket open, resumes each
// conversation from its cursor, and repeats a send under the same idempotency key until it is stored.

/** @import { Card, ConversationView, Envelope, MessageView, NewConversation, NewMessage, PartView, Reply, StepView } from "#api" */

/** A socket that is silent for this long is taken for dead. The server sends a heartbeat every 15 s. */
const SILENCE_LIMIT_MS = 40_000;
const REQUEST_TIMEOUT_MS = 120_000;
const RESUBSCRIBE_DELAY_MS = 2000;
const FIRST_RETRY_MS = 250;
const MAX_RETRY_MS = 4000;
/** The `Date` header has whole seconds and takes time to arrive, so a smaller difference between clocks is noise. */
const MIN_SKEW_MS = 3000;

/**
 * An answer, which always has `parts`. Each event replaces the object, so a view can compare it by identity. Its `id`
 * may be empty until the turn ends.
 * @typedef {MessageView & { parts: PartView[] }} Answer
 */

/**
 * A user message and its answer.
 * @typedef {object} Turn
 * @property {string} id
 * @property {MessageView} userMessage
 * @property {Answer} [answer] Absent while the turn is queued.
 * @property {string[]} notices Passing remarks, which are gone after a reload. Stored notices are parts of the answer.
 * @property {string} [waiting] What the answer waits for, if the server has said.
 */

/** @typedef {Omit<ConversationView, "messages"> & { turns: Turn[], queued: Turn[] }} Conversation Kept current from its events. */

/** A request that the server refused, or that did not reach it. */
export class ApiError extends Error {
  /** @param {string} kind The API's kind of error, or `network`. @param {string} message */
  constructor(kind, message) {
    super(message);
    this.kind = kind;
  }

  /** Whether the same request may succeed later. */
  get isTransient() {
    return ["network", "unavailable", "timeout"].includes(this.kind);
  }
}

/**
 * @typedef {object} Follower
 * @property {(conversation: Conversation, event: Envelope) => void} onChange The conversation is changed in place.
 * @property {() => void} [onGone] The conversation was deleted or unshared, or never existed.
 */

/**
 * @typedef {object} Options
 * @property {string} [url] Default: this page's server.
 * @property {string} [token] Default: the browser's cookie.
 * @property {string} [user] With a cookie: the id of the person to act for. If another tab signs the browser in as
 *   someone else, the server refuses this client, which is then signed out.
 * @property {(state: "online" | "offline" | "signed-out") => void} [onState]
 * @property {(pending: Card[]) => void} [onInbox] Gets the cards that wait for this person, whenever they change.
 * @property {() => void} [onActivity] This person's list of conversations may have changed.
 */

export class Client {
  /** How far the server's clock is ahead of this machine's, in milliseconds. */
  skew = 0;
  #options;
  #closed = false;
  /** How many connections in a row have failed. */
  #failures = 0;
  /** @type {WebSocket | undefined} */
  #socket;
  /** Times either the open socket's silence, or the wait before the next connection. @type {ReturnType<typeof setTimeout> | undefined} */
  #timer;
  /** The followed conversations, by id. @type {Map<string, { followers: Set<Follower>, cursor?: number, conversation?: Conversation }>} */
  #followed = new Map();

  /** @param {Options} [options] */
  constructor(options = {}) {
    this.#options = options;
    this.#connect();
  }

  /**
   * Makes one request, and throws an `ApiError` if it fails.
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
        // `toWellFormed` replaces half of a surrogate pair, which the server's JSON parser would refuse.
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
    this.skew = Math.abs(skew) > MIN_SKEW_MS ? skew : 0;
    const json = text && response.headers.get("content-type")?.includes("json") ? JSON.parse(text) : undefined;
    if (response.ok) return json;
    if (response.status === 401 && !this.#closed) {
      this.close();
      this.#options.onState?.("signed-out");
    }
    // An error without the API's shape comes from a proxy.
    const kind = json?.error?.kind ?? (response.status >= 500 ? "unavailable" : "bad_request");
    throw new ApiError(kind, json?.error?.message ?? `the server answered with status ${response.status}`);
  }

  /** A `GET` that is repeated until the server answers. @param {string} path */
  read(path) {
    return this.#requestWithRetries("GET", path);
  }

  /**
   * Starts a conversation, or gets the one that has this `key`.
   * @param {NewConversation & { key: string }} settings
   * @returns {Promise<ConversationView>}
   */
  open(settings) {
    return this.#requestWithRetries("POST", "conversations", settings);
  }

  /**
   * Resolves to the turn's id once the message is stored. To be safe across a reload, keep `key` and send again.
   * @param {string} id @param {NewMessage} message
   * @returns {Promise<string>}
   */
  async send(id, message, key = newKey()) {
    return (await this.#requestWithRetries("POST", `conversations/${id}/messages`, message, { "idempotency-key": key }))
      .turn;
  }

  /** Stops or withdraws a turn. @param {string} id @param {string} [turn] Default: the running one. */
  async cancel(id, turn) {
    await this.request("POST", `conversations/${id}/cancel`, { turn });
  }

  /** Decides an approval, or replies to a question. @param {string} card @param {Reply} reply */
  async answer(card, reply) {
    await this.request("POST", `pending/${card}`, reply);
  }

  /**
   * Tells `follower` of the conversation's state, and then of each change.
   * @param {string} id @param {Follower} follower
   * @returns {() => void} Stops following.
   */
  follow(id, follower) {
    const followers = (this.#followed.get(id)?.followers ?? new Set()).add(follower);
    // Dropping the cursor makes the server send a snapshot, which the new follower needs.
    this.#followed.set(id, { followers });
    this.#subscribe(id);
    return () => {
      const wasLast = followers.delete(follower) && followers.size === 0;
      if (!wasLast || this.#followed.get(id)?.followers !== followers) return;
      this.#followed.delete(id);
      this.#command({ type: "unsubscribe", conversation_id: id });
    };
  }

  /** Loads one more page of earlier turns into `conversation`. @param {Conversation} conversation */
  async loadEarlier(conversation) {
    // `earlier` is the message id that the next older page ends before. It is null once all turns are loaded.
    const before = conversation.earlier;
    if (!before) return;
    const page = fromPage(await this.request("GET", `conversations/${conversation.id}?before=${before}`));
    if (conversation.earlier !== before) return;
    conversation.turns.unshift(...page.turns);
    conversation.earlier = page.earlier;
  }

  /** Opens a new connection now. Call it when the machine has woken, or its network has changed. */
  reconnect() {
    if (!this.#closed) this.#connect();
  }

  close() {
    this.#closed = true;
    this.#closeSocket();
  }

  /** @param {string} path */
  #url(path) {
    return new URL(`/api/${path}`, this.#options.url ?? location.origin);
  }

  /**
   * Repeats a request until it succeeds, or fails for a reason that will not pass.
   * @param {string} method @param {string} path @param {object} [body] @param {Record<string, string>} [headers]
   */
  async #requestWithRetries(method, path, body, headers) {
    for (let failures = 0; ; failures++) {
      try {
        return await this.request(method, path, body, { headers, signal: AbortSignal.timeout(REQUEST_TIMEOUT_MS) });
      } catch (error) {
        if (this.#closed || !(error instanceof ApiError && error.isTransient)) throw error;
      }
      await new Promise((resume) => setTimeout(resume, backoff(failures)));
    }
  }

  #connect() {
    this.#closeSocket();
    const { token, user, onState, onInbox, onActivity } = this.#options;
    const url = this.#url("ws").href.replace(/^http/, "ws");
    // A browser cannot set a WebSocket's headers, so the credentials travel as subprotocols.
    const protocols = ["greenroom"];
    if (token) protocols.push(`bearer.${token}`);
    if (user) protocols.push(`user.${user}`);
    const socket = new WebSocket(url, protocols);
    this.#socket = socket;
    const restartSilenceTimer = () => {
      clearTimeout(this.#timer);
      this.#timer = setTimeout(() => this.#onConnectionLost(), SILENCE_LIMIT_MS);
    };
    restartSilenceTimer();
    socket.onclose = () => this.#onConnectionLost();
    socket.onopen = () => {
      this.#failures = 0;
      for (const id of this.#followed.keys()) this.#subscribe(id);
      if (onInbox) this.#command({ type: "inbox" });
      if (onActivity) this.#command({ type: "activity" });
      onState?.("online");
    };
    socket.onmessage = ({ data }) => {
      restartSilenceTimer();
      const frame = JSON.parse(data);
      if (frame.type === "inbox") onInbox?.(frame.pending);
      else if (frame.type === "activity") onActivity?.();
      else if (frame.type === "error" && frame.ref) this.#onSubscribeRefused(frame.ref, frame.error.kind);
      else if (frame.type === "deleted" || frame.type === "unshared") this.#dropFollowers(frame.conversation_id);
      else if (frame.conversation_id) this.#deliver(frame);
    };
  }

  #closeSocket() {
    clearTimeout(this.#timer);
    if (!this.#socket) return;
    this.#socket.onopen = null;
    this.#socket.onmessage = null;
    this.#socket.onclose = null;
    this.#socket.close();
  }

  #onConnectionLost() {
    this.#closeSocket();
    this.#options.onState?.("offline");
    this.#timer = setTimeout(() => this.#connect(), backoff(this.#failures++));
    // A socket never says why it was refused. If the session has ended, this request gets a 401 and signs out.
    this.request("GET", "me").catch(() => {});
  }

  /** Sends a command if the socket is open. A new socket subscribes afresh, so none is queued. @param {object} command */
  #command(command) {
    if (this.#socket?.readyState === WebSocket.OPEN) this.#socket.send(JSON.stringify(command));
  }

  /** @param {string} id */
  #subscribe(id) {
    const followed = this.#followed.get(id);
    if (followed) this.#command({ type: "subscribe", conversation_id: id, cursor: followed.cursor, ref: id });
  }

  /** @param {string} id @param {string} kind */
  #onSubscribeRefused(id, kind) {
    if (["not_found", "bad_request"].includes(kind)) this.#dropFollowers(id);
    else setTimeout(() => this.#subscribe(id), RESUBSCRIBE_DELAY_MS);
  }

  /** @param {string} id */
  #dropFollowers(id) {
    const followers = this.#followed.get(id)?.followers ?? [];
    this.#followed.delete(id);
    for (const follower of followers) follower.onGone?.();
  }

  /** Applies an event unless it is a repeat, and tells the followers. @param {Envelope} event */
  #deliver(event) {
    const followed = this.#followed.get(event.conversation_id);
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

/** Makes a random key. `crypto.randomUUID` is missing on a page that is not served over HTTPS. */
export function newKey() {
  return crypto.getRandomValues(new BigUint64Array(2)).join("-");
}

/** The milliseconds to wait before a retry. They double up to a limit, with jitter. @param {number} failures */
function backoff(failures) {
  return Math.min(FIRST_RETRY_MS * 2 ** failures, MAX_RETRY_MS) * (0.5 + Math.random() / 2);
}

/** Pairs a page's messages into turns. @param {ConversationView} page @returns {Conversation} */
function fromPage({ messages, ...rest }) {
  /** @type {Conversation} */
  const conversation = { ...rest, turns: [], queued: [] };
  for (const message of messages) {
    const lastTurn = conversation.turns.at(-1);
    if (message.role === "user") {
      const list = message.status === "queued" ? conversation.queued : conversation.turns;
      list.push(newTurn(message));
    } else if (lastTurn) {
      lastTurn.answer = withParts(message);
    }
  }
  // A page can begin with an answer. That answer was skipped above, so the earlier page must include it.
  if (conversation.earlier) conversation.earlier = conversation.turns[0]?.userMessage.id ?? null;
  return conversation;
}

/** Adds to a new snapshot the earlier turns that were already loaded. @param {Conversation} conversation @param {Conversation} [old] */
function withEarlierTurns(conversation, old) {
  const overlap = old?.turns.findIndex((turn) => turn.id === conversation.turns[0]?.id) ?? 0;
  if (!old || overlap < 1) return conversation;
  return { ...conversation, earlier: old.earlier, turns: [...old.turns.slice(0, overlap), ...conversation.turns] };
}

/** @param {MessageView} userMessage @returns {Turn} */
function newTurn(userMessage) {
  return { id: userMessage.turn, userMessage, notices: [] };
}

/** Fills in `parts`, which the API leaves out of an answer that is only reasoning and then text. @param {MessageView} message @returns {Answer} */
function withParts(message) {
  if (message.parts?.length) return { ...message, parts: message.parts };
  /** @type {PartView[]} */
  const parts = [];
  if (message.reasoning) parts.push({ type: "reasoning", text: message.reasoning });
  if (message.text) parts.push({ type: "text", text: message.text });
  return { ...message, parts };
}

/** Applies an event to a conversation, in place. @param {Conversation} conversation @param {Envelope} event */
function apply(conversation, event) {
  const turn = conversation.turns.findLast(({ id }) => id === event.turn);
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
      // With a message, the turn waits for an earlier turn. Without one, it has started and waits for its provider.
      if (event.message) {
        conversation.queued.push(newTurn(event.message));
        conversation.attached = {};
      } else if (turn) {
        turn.waiting = event.text;
      }
      break;
    case "started":
      startTurn(conversation, event.message);
      break;
    case "retrying":
      if (turn) turn.waiting = event.text;
      break;
    case "done":
    case "cancelled":
    case "failed": {
      const answer = withParts(event.message);
      const withdrawn = takeQueued(conversation, event.turn);
      if (turn) turn.answer = answer;
      if (withdrawn) {
        /** @type {MessageView} */
        const userMessage = { ...withdrawn.userMessage, status: "cancelled" };
        conversation.turns.push({ ...withdrawn, userMessage, answer });
      }
      break;
    }
    default:
      if (event.type === "notice" && !event.stored) turn?.notices.push(event.text);
      else if (turn?.answer) turn.answer = extendAnswer(turn.answer, event);
  }
}

/** Removes a turn from the queue, and returns it if it was there. @param {Conversation} conversation @param {string | null} [id] */
function takeQueued({ queued }, id) {
  const index = queued.findIndex((turn) => turn.id === id);
  return index < 0 ? undefined : queued.splice(index, 1)[0];
}

/** Appends a turn with an empty answer. @param {Conversation} conversation @param {MessageView} userMessage */
function startTurn(conversation, userMessage) {
  const wasQueued = takeQueued(conversation, userMessage.turn) !== undefined;
  // A new message takes the waiting attachments. A queued one has taken its own already, and a new version takes none.
  if (!wasQueued && !userMessage.versions) conversation.attached = {};
  /** @type {Answer} */
  const answer = {
    id: "",
    turn: userMessage.turn,
    role: "assistant",
    status: "streaming",
    author: userMessage.author,
    provider: conversation.provider,
    model: conversation.model,
    text: "",
    parts: [],
    // The event does not say when a turn left the queue.
    created_at: wasQueued ? 0 : userMessage.created_at,
  };
  conversation.turns.push({ ...newTurn(userMessage), answer });
}

/** Returns the answer with what an event adds to it. @param {Answer} answer @param {Envelope} event @returns {Answer} */
function extendAnswer(answer, event) {
  const { parts } = answer;
  switch (event.type) {
    case "delta":
      return { ...answer, text: answer.text + event.text, parts: appendText(parts, "text", event.text) };
    case "reasoning": {
      const reasoning = (answer.reasoning ?? "") + event.text;
      return { ...answer, reasoning, parts: appendText(parts, "reasoning", event.text) };
    }
    case "notice": {
      const notices = [...(answer.notices ?? []), { text: event.text }];
      return { ...answer, notices, parts: [...parts, { type: "notice", text: event.text }] };
    }
    case "image":
      return { ...answer, parts: [...parts, { type: "image", url: event.url }] };
    case "tool": {
      const { type, turn, conversation_id, cursor, ...step } = event;
      return withStep(answer, step);
    }
    default:
      return answer;
  }
}

/** Extends the last part if it has this type, or else starts a part. @param {PartView[]} parts @param {"text" | "reasoning"} type @param {string} text @returns {PartView[]} */
function appendText(parts, type, text) {
  const last = parts.at(-1);
  if (last?.type === type) return parts.with(-1, { type, text: last.text + text });
  return [...parts, { type, text }];
}

/** Replaces the step that has the same id, or else appends this one. @param {Answer} answer @param {StepView} step @returns {Answer} */
function withStep(answer, step) {
  const tools = answer.tools ?? [];
  const index = tools.findLastIndex(({ id }) => id === step.id);
  if (index >= 0) return { ...answer, tools: tools.with(index, step) };
  return { ...answer, tools: [...tools, step], parts: [...answer.parts, { type: "tool", id: step.id }] };
}
