// One turn: a person's message, and the answer with all that surrounds it.

/** @import { Message, Summary, ToolStep, Turn } from "../types.js" */

import { button, copyButton, form, iconButton, isPlainEnter } from "../app/controls.js";
import { fill, h, refill } from "../app/dom.js";
import { icon } from "../app/icons.js";
import { recall, remember } from "../app/saved.js";
import { client, isAdmin, nameOf, now, providerOf, state } from "../app/state.js";
import { clock, compact, count, reveal, sentence, when } from "../app/text.js";
import { newKey } from "../client.js";
import { storedChips } from "./files.js";
import { Prose } from "./prose.js";

/**
 * What a turn needs of the pane that shows it.
 * @typedef {object} Stage
 * @property {() => import("../types.js").Conversation} conversation
 * @property {(text: string) => void} send
 * @property {() => void} follow Scrolls to the end and stays there.
 * @property {(answer: Message, within: Element) => unknown} [startThread]
 */

/** @typedef {{ mayWrite: boolean, idle: boolean, last: boolean, named: boolean, threads: Summary[] }} Situation */

const FAULTS_OF_SETUP = ["auth", "quota", "not_found", "network", "protocol", "bad_request"];

export class TurnView {
  element = h("article", "turn");
  #stage;
  #turn;
  #question = h("div", "question");
  #editing = false;
  #thought = h("div", { class: "plain", dir: "auto" });
  #thinking = h("details", "thinking", h("summary"), this.#thought);
  #tools = h("div", "tools");
  #prose = new Prose(() => this.#video());
  #waiting = h("p", "waiting");
  #ending = h("div", "ending");
  #actions = h("div", "actions");
  #answer = h(
    "div",
    "answer",
    this.#thinking,
    this.#tools,
    this.#prose.element,
    this.#waiting,
    this.#ending,
    this.#actions,
  );
  #firstSeen = 0;
  #redraw = () => {};

  /** @param {Turn} turn @param {Stage} stage */
  constructor(turn, stage) {
    this.#turn = turn;
    this.#stage = stage;
    this.#editing = recall(this.#wordingKey()) !== undefined;
    this.element.dataset.turn = turn.id;
    this.element.append(this.#question, this.#answer);
  }

  /** @param {Turn} turn @param {Situation} situation */
  update(turn, situation) {
    this.#turn = turn;
    this.#redraw = () => this.update(turn, situation);
    const { question, answer } = turn;
    const { mayWrite, idle, named } = situation;
    const author = (named || question.author !== state.me.id) && nameOf(question.author);
    const input = this.#editing || [question.id, question.status, question.versions, author, mayWrite, idle];
    refill(this.#question, input, () => (this.#editing ? this.#editor() : this.#asked(author, situation)));
    this.#answer.hidden = !answer || question.status === "cancelled";
    if (!answer) return;

    const growing = answer.status === "streaming";
    const { reasoning, text } = splitThinking(answer, this.#stage.conversation().thinking === "inline");
    this.#showThinking(reasoning, growing && !text);
    this.#showTools(answer.tools ?? []);
    this.#prose.set(text, growing);
    this.#firstSeen ||= answer.created_at || now();
    const isAsking = this.#stage.conversation().pending.length > 0;
    const waits = growing && !isAsking && (!text || answer.tools?.at(-1)?.status === "running");
    const doing = reasoning || answer.tools ? "Working" : (turn.waiting ?? `Waiting for ${answer.provider}`);
    const status = waits && [doing, clock(now() - this.#firstSeen)];
    refill(
      this.#waiting,
      status,
      () => status && [h("span", "dot running"), status[0], h("span", { role: "timer" }, status[1])],
    );
    refill(this.#ending, [answer.status, answer.id, turn.notices, situation], () => this.#outcome(answer, situation));
    refill(
      this.#actions,
      [answer.status, answer.id, mayWrite, idle],
      () => !growing && this.#answerActions(answer, text, situation),
    );
    this.element.classList.toggle("last", situation.last);
  }

  /** @param {string | false} author @param {Situation} situation */
  #asked(author, { mayWrite, idle }) {
    const { question, id } = this.#turn;
    const conversation = this.#stage.conversation().id;
    const chips = storedChips(conversation, question);
    const edit = () => this.#setEditing(true);
    const isQueued = question.status === "queued";
    return [
      h("span", author ? "author" : "spoken", author || "You"),
      chips.length > 0 && h("ul", "chips", chips),
      question.text &&
        h(
          "p",
          { class: `bubble plain ${question.status}`, dir: "auto", title: when(question.created_at) },
          question.text,
        ),
      ...(question.left_out ?? []).map((why) => h("small", {}, sentence(why))),
      h(
        "div",
        `actions ${question.status}`,
        isQueued && [
          h("small", {}, "Queued"),
          mayWrite && button("Withdraw", () => client.cancel(conversation, id), { class: "quiet small" }),
        ],
        question.status === "cancelled" && h("small", {}, "Withdrawn"),
        question.versions && this.#versions(question.versions, mayWrite && idle),
        question.status === "done" && [
          copyButton("Copy text", () => question.text),
          mayWrite && idle && iconButton("edit", "Edit", edit),
        ],
      ),
    ];
  }

  /** @param {string[]} versions @param {boolean} enabled */
  #versions(versions, enabled) {
    const index = versions.indexOf(this.#turn.question.id);
    const step = (
      /** @type {"left" | "right"} */ side,
      /** @type {string} */ label,
      /** @type {string | undefined} */ head,
    ) =>
      iconButton(side, label, () => this.#call("PATCH", "", { head }), {
        disabled: !head || !enabled,
        "data-repeatable": label,
      });
    const [previous, next] = [
      step("left", "Previous version", versions[index - 1]),
      step("right", "Next version", versions[index + 1]),
    ];
    return h("span", "versions", previous, `${index + 1} / ${versions.length}`, next);
  }

  /** @param {boolean} editing */
  #setEditing(editing) {
    this.#editing = editing;
    if (!editing) remember(this.#wordingKey());
    this.#redraw();
    /** @type {HTMLElement | null} */ (this.#question.querySelector("textarea, [aria-label=Edit]"))?.focus();
  }

  #wordingKey() {
    return `${state.me.id}:wording:${this.#turn.id}`;
  }

  #editor() {
    const { question } = this.#turn;
    const text = h(
      "textarea",
      { "aria-label": "New wording", dir: "auto", enterkeyhint: "send" },
      recall(this.#wordingKey()) ?? question.text,
    );
    text.addEventListener("input", () => remember(this.#wordingKey(), text.value));
    const [key, conversation] = [newKey(), this.#stage.conversation().id];
    const send = async () => {
      await client.send(conversation, { text: text.value, replaces: question.id, backfill: this.#backfill() }, key);
      remember(this.#wordingKey());
      this.#stage.follow();
    };
    const element = form([text], "Save and send", send, [button("Cancel", () => this.#setEditing(false))]);
    text.addEventListener("keydown", (event) => {
      if (event.key === "Escape" && !event.isComposing) this.#setEditing(false);
      if (!isPlainEnter(event)) return;
      event.preventDefault();
      element.requestSubmit();
    });
    return element;
  }

  /** @param {string} reasoning @param {boolean} active */
  #showThinking(reasoning, active) {
    this.#thinking.hidden = !reasoning;
    refill(/** @type {Element} */ (this.#thinking.firstElementChild), active, () =>
      active ? "Thinking…" : "Thinking",
    );
    const shown = /** @type {Text | null} */ (this.#thought.firstChild);
    if (shown && reasoning.startsWith(shown.data)) shown.appendData(reasoning.slice(shown.length));
    else fill(this.#thought, reasoning);
  }

  /** @param {ToolStep[]} steps */
  #showTools(steps) {
    for (const [index, { name, status, preview }] of steps.entries()) {
      const row = this.#tools.children[index] ?? this.#tools.appendChild(h("div", "tool"));
      refill(row, [name, status, preview], () => {
        const mark = status === "running" ? h("span", "dot running") : icon(status === "completed" ? "check" : "close");
        return [
          h("span", { class: status, role: "img", "aria-label": status, title: status }, mark),
          h("b", {}, reveal(name)),
          h("code", {}, reveal(preview)),
        ];
      });
    }
    while (this.#tools.childElementCount > steps.length) this.#tools.lastElementChild?.remove();
  }

  /** @param {Message} answer @param {Situation} situation */
  #outcome(answer, { mayWrite, idle, last, threads }) {
    const mayGoOn = mayWrite && idle && last;
    const again = mayGoOn && button("Try again", () => this.#regenerate());
    const resume = () => this.#call("POST", "/continue").then(this.#stage.follow);
    const onward = answer.text ? mayGoOn && button("Continue", resume) : again;
    const { error, status, choices } = answer;
    const why = { cancelled: "Stopped.", interrupted: "The server stopped during this answer." }[
      /** @type {string} */ (status)
    ];
    const cut = why ?? (answer.truncated && "This answer was cut short.");
    const setup = error && mayGoOn && isAdmin() && FAULTS_OF_SETUP.includes(error.kind);
    const offer = (/** @type {string} */ choice) =>
      button(reveal(choice), () => this.#stage.send(choice), { disabled: !mayGoOn });
    const { id } = this.#stage.conversation();
    return [
      ...this.#turn.notices.map((notice) => h("p", "notice", reveal(notice))),
      error &&
        h(
          "div",
          "banner failure",
          icon("alert"),
          h("p", {}, sentence(error.message)),
          setup && h("a", { class: "button", href: "#/settings/providers" }, "Check providers"),
          answer.text && onward,
          again,
        ),
      cut && !error && h("div", "banner", h("p", {}, cut), onward),
      choices &&
        h(
          "div",
          { class: "choices", role: "group", "aria-label": choices.question },
          h("p", {}, choices.question),
          choices.choices.map(offer),
        ),
      ...threads.map((thread) =>
        h(
          "a",
          { class: "chip", href: `#/c/${id}/${thread.id}` },
          icon("thread"),
          h("span", "clipped", thread.title || "Unsent question"),
        ),
      ),
    ];
  }

  /** @param {Message} answer @param {string} text @param {Situation} situation */
  #answerActions(answer, text, { mayWrite, idle }) {
    const { startThread } = this.#stage;
    const fork = async () => {
      location.hash = `#/c/${(await this.#call("POST", "/fork", { message: answer.id, backfill: this.#backfill() })).id}`;
    };
    return [
      text && copyButton("Copy answer", () => text),
      mayWrite && idle && iconButton("again", "Regenerate", () => this.#regenerate()),
      startThread && iconButton("fork", "Fork from here", fork),
      startThread &&
        text &&
        mayWrite &&
        iconButton("thread", "Open a thread", () => startThread(answer, this.#prose.element)),
      h("small", "clipped", modelName(answer)),
      answer.usage && usageChip(answer.usage),
    ];
  }

  async #regenerate() {
    await this.#call("POST", "/regenerate", { message: this.#turn.question.id, backfill: this.#backfill() });
    this.#stage.follow();
  }

  /** A new branch gets a new session with an agent, which should know what came before. */
  #backfill() {
    return providerOf(this.#stage.conversation().provider)?.agent === true;
  }

  /** @param {string} method @param {string} path @param {object} [body] */
  #call(method, path, body) {
    return client.request(method, `conversations/${this.#stage.conversation().id}${path}`, body);
  }

  /** The latest video that was attached up to this turn. */
  #video() {
    const { turns } = this.#stage.conversation();
    const earlier = turns.slice(0, turns.findLastIndex(({ id }) => id === this.#turn.id) + 1);
    const url = earlier.flatMap(({ question }) => question.context ?? []).findLast(({ kind }) => kind === "video")?.url;
    return url && /^https?:\/\//i.test(url) && URL.canParse(url) ? url : undefined;
  }
}

/** @param {{ provider?: string, model?: string }} choice */
export function modelName({ provider = "", model }) {
  return !model || model === provider || model === "default" ? provider : `${provider} · ${model}`;
}

/** @param {Message} answer @param {boolean} inline Whether its conversation has the reasoning in the text. */
function splitThinking({ text, reasoning = "" }, inline) {
  if (!inline || !text.startsWith("<thinking>")) return { text, reasoning };
  const [thought, ...rest] = text.slice("<thinking>".length).split("</thinking>");
  return { reasoning: thought, text: rest.join("</thinking>") };
}

/** @param {NonNullable<Message["usage"]>} usage */
function usageChip({ input_tokens, output_tokens, cached_tokens }) {
  const counts = Object.entries({ in: input_tokens, out: output_tokens, cached: cached_tokens || undefined });
  const describe = (/** @type {(number: number) => string} */ spell) =>
    counts.flatMap(([name, tokens]) => (tokens === undefined ? [] : `${spell(tokens)} ${name}`)).join(" · ");
  return h(
    "span",
    { class: "usage", title: `Tokens: ${describe(count)}` },
    h("span", "spoken", "Tokens: "),
    describe(compact),
  );
}
