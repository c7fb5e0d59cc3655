// The panel that shows a thread beside its conversation.

/** @import { Self } from "../view/describe.js" */

import { conversationLink, navigate } from "../app/route.js";
import { client } from "../app/state.js";
import { iconButton } from "../ui/controls.js";
import { component, h } from "../view/describe.js";
import { afterDraw } from "../view/draw.js";
import { Chat } from "./chat.js";
import { pane } from "./pane.js";

export const threadPanel = component((/** @type {Self<{ id: string, parent: Chat }>} */ self) => {
  const { id, parent } = self.props;
  // A thread's first message gives it the title that its chip shows.
  const chat = new Chat({
    signal: self.signal,
    isThread: true,
    onEvent: ({ type }) => type === "started" && parent.loadThreads(),
  });
  chat.follow(id);

  /** Closes the panel, and stops the thread's turns. */
  async function close() {
    const focusComposer = () =>
      /** @type {HTMLElement | null} */ (document.querySelector(".composer textarea"))?.focus();
    self.signal.addEventListener("abort", () => afterDraw(focusComposer));
    navigate(conversationLink(parent.id ?? ""));
    parent.loadThreads();
    if (!chat.conversation || !chat.mayWrite) return;
    for (const turn of [...chat.conversation.queued]) await client.cancel(id, turn.id);
    if (chat.runningTurn) await chat.stop();
  }

  const mounted = (/** @type {HTMLElement} */ element) => element.querySelector("textarea")?.focus();

  return () =>
    h(
      "section",
      { class: "thread", "aria-label": "Detail thread", mounted },
      h("header", "top-bar", h("h1", {}, "Thread"), iconButton("close", "Close thread", close)),
      pane({ chat }),
    );
});
