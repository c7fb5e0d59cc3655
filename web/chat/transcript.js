// A conversation's turns and cards. The newest turns are drawn first and the rest a few at a time, so that opening a
// long conversation does not freeze the page.

/** @import { Conversation, Turn } from "../client.js" */
/** @import { Child, Self } from "../view/describe.js" */
/** @import { Chat } from "./chat.js" */

import { client } from "../app/state.js";
import { button, scrollRegion } from "../ui/controls.js";
import { component, h } from "../view/describe.js";
import { cardList } from "./cards.js";
import { turnView } from "./turn.js";

const TURNS_PER_BATCH = 8;
const BATCH_DELAY_MS = 60;
/** Earlier turns are fetched when the reader is this close to the top. */
const PREFETCH_MARGIN = "1500px";

export const transcript = component((/** @type {Self<{ chat: Chat, welcome?: Child }>} */ self) => {
  const { chat } = self.props;
  /** The id of the earliest turn on the page. @type {string | undefined} */
  let firstShownId;
  let isBatchScheduled = false;

  /** Finds the index of the earliest turn to show. @param {Turn[]} turns */
  function firstShownIndex(turns) {
    const index = turns.findIndex(({ id }) => id === firstShownId);
    return index >= 0 ? index : Math.max(0, turns.length - TURNS_PER_BATCH);
  }

  /** Draws a few more of the loaded turns. */
  function showMore() {
    const turns = chat.conversation?.turns ?? [];
    firstShownId = turns[Math.max(0, firstShownIndex(turns) - TURNS_PER_BATCH)]?.id;
    chat.scroll.drawKeepingPosition();
  }

  /** Notes where the page now starts, and schedules the next batch if loaded turns are not yet shown. */
  function drawn() {
    const turns = chat.conversation?.turns ?? [];
    const first = firstShownIndex(turns);
    firstShownId = turns[first]?.id;
    if (first === 0 || isBatchScheduled) return;
    isBatchScheduled = true;
    setTimeout(() => {
      isBatchScheduled = false;
      if (!self.signal.aborted) showMore();
    }, BATCH_DELAY_MS);
  }

  /** @param {Conversation} conversation */
  function content(conversation) {
    const { turns, queued, pending, earlier } = conversation;
    const first = firstShownIndex(turns);
    const isIdle = !chat.runningTurn && !queued.length;
    const lastTurn = turns.findLast(({ userMessage }) => userMessage.status !== "cancelled");
    const view = (/** @type {Turn} */ turn) =>
      turnView({ chat, conversation, turn, isIdle, isLast: turn === lastTurn });
    const loadEarlier = () => client.loadEarlier(conversation).then(showMore);
    const earlierAttributes = { key: earlier, class: "quiet earlier", mounted: clickWhenNear };
    return [
      first === 0 && earlier && button("Show earlier turns", loadEarlier, earlierAttributes),
      h("div", "turns", turns.slice(first).map(view)),
      cardList({ cards: pending }),
      h("div", "turns", queued.map(view)),
    ];
  }

  return ({ welcome }) =>
    scrollRegion(
      chat.isThread ? "Thread" : "Conversation",
      h("div", "column", welcome, chat.conversation && content(chat.conversation)),
      { mounted: (element, signal) => chat.scroll.watch(element, signal), drawn },
    );
});

/** Clicks a button when the reader scrolls near it. @param {HTMLElement} element @param {AbortSignal} signal */
function clickWhenNear(element, signal) {
  const options = { root: element.closest(".scroller"), rootMargin: PREFETCH_MARGIN };
  const observer = new IntersectionObserver(([entry]) => entry.isIntersecting && element.click(), options);
  observer.observe(element);
  signal.addEventListener("abort", () => observer.disconnect());
}
