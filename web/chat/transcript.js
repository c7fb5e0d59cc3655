// A conversation's turns. The newest come first, and the rest a few at a time, so that no task is long.

/** @import { Conversation, Summary, Turn } from "../types.js" */
/** @import { Stage } from "./turn.js" */

import { button } from "../app/controls.js";
import { arrange, eachFrame, h } from "../app/dom.js";
import { client, on } from "../app/state.js";
import { cardList } from "./cards.js";
import { scroller } from "./scroller.js";
import { TurnView } from "./turn.js";

const TURNS_AT_ONCE = 8;
const PAUSE = 60;

/** @param {Conversation} conversation */
export const runningTurn = ({ turns }) => turns.findLast(({ answer }) => answer?.status === "streaming");

/**
 * @param {Omit<Stage, "follow">} host @param {() => { mayWrite: boolean, named: boolean, threads: Summary[] }} standing
 * @param {string} label @param {AbortSignal} signal
 */
export function transcript(host, standing, label, signal) {
  const [done, queued, cards] = [h("div", "turns"), h("div", "turns"), cardList(signal)];
  const earlier = button("Show earlier turns", loadEarlier, { class: "quiet earlier", hidden: true });
  const column = h("div", "column", earlier, done, cards.element, queued);
  const view = scroller(column, label, signal);
  const stage = { ...host, follow: view.follow };
  /** @type {Map<string, TurnView>} */
  let views = new Map();
  let wanted = TURNS_AT_ONCE;
  let onlyGrown = false;
  /** @type {ReturnType<typeof setTimeout> | undefined} */
  let filling;

  const draw = () => {
    const conversation = host.conversation();
    if (signal.aborted) return;
    const running = runningTurn(conversation);
    const last = conversation.turns.findLast(({ question }) => question.status !== "cancelled");
    const { threads, ...rest } = standing();
    const idle = !running && !conversation.queued.length;
    const update = (/** @type {Turn} */ turn) => {
      const own = views.get(turn.id) ?? new TurnView(turn, stage);
      own.update(turn, {
        ...rest,
        idle,
        last: turn === last,
        threads: threads.filter(({ about }) => about === turn.answer?.id),
      });
      return /** @type {const} */ ([turn.id, own]);
    };
    if (onlyGrown) return running && update(running);
    onlyGrown = true;

    const first = conversation.turns.findIndex(({ id }) => views.has(id));
    wanted = Math.max(wanted, first < 0 ? 0 : conversation.turns.length - first);
    const [shown, waiting] = [conversation.turns.slice(-wanted).map(update), conversation.queued.map(update)];
    views = new Map([...shown, ...waiting]);
    arrange(
      queued,
      waiting.map(([, own]) => own.element),
    );
    view.holding(done.firstElementChild, () => {
      arrange(
        done,
        shown.map(([, own]) => own.element),
      );
      earlier.hidden = shown.length < conversation.turns.length || !conversation.earlier;
    });
    cards.show(conversation.pending);
    clearTimeout(filling);
    if (shown.length === conversation.turns.length) return;
    filling = setTimeout(() => {
      wanted += TURNS_AT_ONCE;
      redraw();
    }, PAUSE);
  };
  const drawSoon = eachFrame(draw);
  function redraw() {
    onlyGrown = false;
    drawSoon();
  }
  async function loadEarlier() {
    await client.loadEarlier(host.conversation());
    redraw();
  }

  const nearTop = new IntersectionObserver(([entry]) => entry.isIntersecting && earlier.click(), {
    root: view.element,
    rootMargin: "1500px",
  });
  nearTop.observe(earlier);
  signal.addEventListener("abort", () => nearTop.disconnect());
  on("second", () => views.size && drawSoon(), signal);
  on("people", () => views.size && redraw(), signal);
  return { ...view, column, redraw, grown: drawSoon };
}
