// One conversation with its composer: the main one, or a thread beside it.

/** @import { Conversation, Event, Message, Summary } from "../types.js" */
/** @import { Destination } from "./outbox.js" */

import { fill, h } from "../app/dom.js";
import { icon } from "../app/icons.js";
import { announce } from "../app/notices.js";
import { client, on, state } from "../app/state.js";
import { composer } from "./composer.js";
import { draftOf, post } from "./outbox.js";
import { runningTurn, transcript } from "./transcript.js";

/**
 * @typedef {object} Host
 * @property {boolean} isThread
 * @property {() => Destination} destination
 * @property {(conversation: Conversation, event: Event) => void} changed For all but an answer's growth.
 * @property {() => void} [gone]
 * @property {() => Summary[]} [threads]
 * @property {(answer: Message, within: Element) => unknown} [startThread]
 * @property {Element} [picker]
 */

const ENDINGS = { done: "The answer is complete", failed: "The answer failed", cancelled: "The answer was stopped" };

/** @param {Host} host @param {AbortSignal} signal */
export function pane({ isThread, destination, changed, gone, threads, startThread, picker }, signal) {
  /** @type {Conversation | undefined} */
  let conversation;
  /** @type {{ user: string, role: string }[]} */
  let members = [];
  let isGone = false;
  const mayWrite = () => members.find(({ user }) => user === state.me.id)?.role !== "viewer";
  const stop = () => conversation && client.cancel(conversation.id, runningTurn(conversation)?.id);

  const turns = transcript(
    {
      conversation: () => /** @type {Conversation} */ (conversation),
      send(text) {
        post(destination(), { text, files: [] });
        turns.follow();
      },
      startThread,
    },
    () => ({ mayWrite: mayWrite(), named: members.length > 1, threads: threads?.() ?? [] }),
    isThread ? "Thread" : "Conversation",
    signal,
  );
  const words = isThread
    ? { label: "Ask in this thread", placeholder: "Ask about this" }
    : { label: "Message", placeholder: "Ask anything" };
  const writing = composer({ ...words, destination, stop, sent: turns.follow, picker }, signal);
  const readOnly = h("p", { class: "banner", hidden: true }, "You can read this conversation, but not write in it.");
  const element = h("div", "pane", turns.element, h("div", "dock", turns.jump, writing.element, readOnly));

  const redraw = () => {
    if (!conversation) return;
    turns.redraw();
    writing.element.hidden = !mayWrite();
    readOnly.hidden = mayWrite();
    writing.update(!!runningTurn(conversation), conversation.attached);
  };
  const loadMembers = async () => {
    if (!conversation || isGone) return;
    members = (await client.request("GET", `conversations/${conversation.id}/members`).catch(() => ({ members })))
      .members;
    redraw();
  };

  /** @param {string} id */
  const follow = (id) => {
    const unfollow = client.follow(id, {
      onChange(latest, event) {
        conversation = latest;
        if (["delta", "reasoning", "tool"].includes(event.type)) return turns.grown();
        if (event.type === "snapshot" || event.type === "updated") loadMembers();
        if (event.type === "done" || event.type === "failed" || event.type === "cancelled")
          announce(ENDINGS[event.type]);
        redraw();
        changed(latest, event);
      },
      onGone() {
        isGone = true;
        const { text } = draftOf(id);
        const explanation = h("p", "muted", "It was deleted, or is not shared with you.");
        const draft = text && h("p", "bubble plain", text);
        fill(
          element,
          h("div", "empty", icon("alert"), h("h2", {}, "This conversation is not here"), explanation, draft),
        );
        gone?.();
      },
    });
    signal.addEventListener("abort", unfollow);
  };

  // The owner may have changed this person's role.
  on("activity", () => conversation && conversation.owner !== state.me.id && loadMembers(), signal);
  acceptDrops(element, (files) => mayWrite() && writing.attach(files));
  return {
    element,
    column: turns.column,
    follow,
    redraw,
    writing,
    mayWrite,
    stop,
    conversation: () => conversation,
  };
}

/** @param {HTMLElement} element @param {(files: File[]) => void} take */
function acceptDrops(element, take) {
  for (const type of /** @type {const} */ (["dragover", "dragleave", "drop"])) {
    element.addEventListener(type, (event) => {
      if (!event.dataTransfer?.types.includes("Files")) return;
      event.preventDefault();
      element.classList.toggle("dropping", type === "dragover");
      if (type === "drop") take([...event.dataTransfer.files]);
    });
  }
}
