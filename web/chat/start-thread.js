// Starts a thread about an answer, or about the text that is selected in it.

/** @import { Answer } from "../client.js" */
/** @import { Self } from "../view/describe.js" */
/** @import { Chat } from "./chat.js" */

import { conversationLink, navigate } from "../app/route.js";
import { button } from "../ui/controls.js";
import { icon } from "../ui/icons.js";
import { component } from "../view/describe.js";

/** With no selection, a thread quotes this many characters from the start of the answer. */
const DEFAULT_QUOTE_LENGTH = 300;
/** The room that the floating button needs, in pixels: half of its width, and its height. */
const BUTTON_ROOM = { halfWidth: 88, height: 48 };
/** The pixels between the selection and the button. */
const BUTTON_GAP = 8;

/** @param {Chat} chat @param {Answer} answer @param {Element | null} element A selection counts only inside this. */
export async function startThread(chat, answer, element) {
  const selection = getSelection();
  const selected = element?.contains(selection?.anchorNode ?? null) && selection?.toString().trim();
  const quote = selected || answer.text.slice(0, DEFAULT_QUOTE_LENGTH);
  selection?.removeAllRanges();
  const thread = await chat.request("POST", "/threads", { message: answer.id, quote });
  navigate(conversationLink(thread.parent, thread.id));
}

/** A button that floats below any text that is selected in one of `chat`'s answers. */
export const askAboutSelection = component((/** @type {Self<{ chat: Chat }>} */ self) => {
  const { chat } = self.props;
  const { signal } = self;
  /** @type {ReturnType<typeof findSelection>} */
  let selected;

  function update() {
    const before = selected;
    selected = findSelection(chat);
    if (before || selected) self.redraw();
  }
  document.addEventListener("selectionchange", update, { signal });
  document.addEventListener("scroll", () => selected && update(), { capture: true, signal });

  return () => {
    if (!selected) return undefined;
    const { answer, element, style } = selected;
    // By default a press on the button would clear the selection.
    const mousedown = (/** @type {Event} */ event) => event.preventDefault();
    const ask = () => startThread(chat, answer, element);
    return button([icon("thread"), "Ask about this"], ask, { class: "floating", style, mousedown });
  };
});

/** Finds the answer in which text is selected, and the place for the button. @param {Chat} chat */
function findSelection(chat) {
  const selection = getSelection();
  const element = selection?.anchorNode?.parentElement?.closest(".prose");
  const region = element?.closest(".scroller");
  if (!element || !region || !chat.mayWrite || !selection?.toString().trim()) return undefined;
  const turnId = element.closest("article")?.dataset.turn;
  const answer = chat.conversation?.turns.find(({ id }) => id === turnId)?.answer;
  if (!answer?.id) return undefined;

  const text = selection.getRangeAt(0).getBoundingClientRect();
  const bounds = region.getBoundingClientRect();
  const { halfWidth, height } = BUTTON_ROOM;
  const top = Math.max(bounds.top, Math.min(text.bottom + BUTTON_GAP, bounds.bottom - height));
  const left = Math.max(halfWidth, Math.min(text.left + text.width / 2, bounds.right - halfWidth));
  return { answer, element, style: { top: `${top}px`, left: `${left}px` } };
}
