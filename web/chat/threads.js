// Detail threads: starting one from a selection, and showing it beside its conversation.

/** @import { Conversation, Message, Summary } from "../types.js" */

import { button, iconButton } from "../app/controls.js";
import { fill, h } from "../app/dom.js";
import { icon } from "../app/icons.js";
import { client } from "../app/state.js";
import { draftOf } from "./outbox.js";
import { pane } from "./pane.js";
import { runningTurn } from "./transcript.js";

const OPENING = 300;

/** @param {() => string | undefined} parent @param {() => void} changed @param {AbortSignal} signal */
export function threads(parent, changed, signal) {
  const element = h("section", { class: "thread", "aria-label": "Detail thread", hidden: true });
  /** @type {Summary[]} */
  let all = [];
  /** @type {{ id: string, closing: AbortController } | undefined} */
  let open;
  signal.addEventListener("abort", () => open?.closing.abort());

  async function load() {
    const found = await client.request("GET", `conversations/${parent()}/threads`).catch(() => ({ threads: all }));
    all = found.threads.filter((/** @type {Summary} */ thread) => thread.title || draftOf(thread.id).text);
    changed();
  }

  /** With nothing selected in it, the thread is about the answer from its start. @param {Message} answer @param {Element} within */
  async function start(answer, within) {
    const selection = getSelection();
    const quote =
      (within.contains(selection?.anchorNode ?? null) && selection?.toString().trim()) || answer.text.slice(0, OPENING);
    selection?.removeAllRanges();
    const { id } = await client.request("POST", `conversations/${parent()}/threads`, { message: answer.id, quote });

    location.hash = `#/c/${parent()}/${id}`;
  }

  /** @param {string | undefined} id */
  function show(id) {
    if (id === open?.id) return;
    open?.closing.abort();
    open = id ? { id, closing: new AbortController() } : undefined;
    element.hidden = !open;
    if (!id || !open) return fill(element);
    const side = pane(
      { isThread: true, destination: () => ({ id }), changed: (_, { type }) => type === "started" && load() },
      open.closing.signal,
    );
    const close = async () => {
      const conversation = side.conversation();
      location.hash = `#/c/${parent()}`;
      /** @type {HTMLElement | null} */ (document.querySelector(".pane textarea"))?.focus();
      load();
      if (!conversation || !side.mayWrite()) return;
      for (const queued of [...conversation.queued]) await client.cancel(id, queued.id);
      if (runningTurn(conversation)) await side.stop();
    };

    fill(
      element,
      h("header", "top-bar", h("h1", {}, "Thread"), iconButton("close", "Close thread", close)),
      side.element,
    );
    side.follow(id);
    queueMicrotask(side.writing.focus);
  }

  return { element, load, start, show, all: () => all };
}

/**
 * A button that floats by any text selected in a finished answer.
 * @param {HTMLElement} area @param {() => Conversation | false | undefined} writable
 * @param {(answer: Message, within: Element) => unknown} start @param {AbortSignal} signal
 */
export function selectionButton(area, writable, start, signal) {
  let ask = () => /** @type {unknown} */ (undefined);
  const keepSelection = (/** @type {Event} */ event) => event.preventDefault();
  const element = button([icon("thread"), "Ask about this"], () => ask(), {
    class: "floating",
    hidden: true,
    mousedown: keepSelection,
  });
  const place = () => {
    const selection = getSelection();
    const prose = selection?.anchorNode?.parentElement?.closest(".prose");
    const id = prose && area.contains(prose) && prose.closest("article")?.dataset.turn;
    const answer = (writable() || undefined)?.turns.find((turn) => turn.id === id)?.answer;
    element.hidden = true;
    if (!prose || !answer?.id || !selection?.toString().trim()) return;
    ask = () => start(answer, prose);
    element.hidden = false;
    const { bottom, left, width } = selection.getRangeAt(0).getBoundingClientRect();
    const [room, half] = [area.getBoundingClientRect(), element.offsetWidth / 2 + 8];
    element.style.top = `${Math.max(room.top, Math.min(bottom + 8, room.bottom - 48))}px`;
    element.style.left = `${Math.max(half, Math.min(left + width / 2, room.right - half))}px`;
  };
  document.addEventListener("selectionchange", place, { signal });
  area.addEventListener("scroll", () => element.hidden || place(), { capture: true });
  return element;
}
