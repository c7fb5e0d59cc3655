// Everything that waits for this person, across conversations.

import { cardList } from "../chat/cards.js";
import { h } from "./dom.js";
import { icon } from "./icons.js";
import { announce, toast } from "./notices.js";
import { recall, remember } from "./saved.js";
import { on, state } from "./state.js";
import { setTitle, topBar } from "./top-bar.js";

const notifies = () => recall("notify") && globalThis.Notification?.permission === "granted";

/** Keeps the tab's title and any desktop notifications in step with the inbox. */
export function watchInbox() {
  /** @type {Map<string, Notification | undefined>} */
  const known = new Map();
  const update = () => {
    setTitle();
    for (const [id, notification] of known) {
      if (state.inbox.some((card) => card.id === id)) continue;
      notification?.close();
      known.delete(id);
    }
    for (const card of state.inbox.filter(({ id }) => !known.has(id))) {
      const title = `${card.provider} ${card.kind === "approval" ? "needs approval" : "has a question"}`;
      announce(title);
      // The command stays out of it: a notification is cut short, and shows on a locked screen.
      const notification = notifies() && !document.hasFocus() ? new Notification(title, { tag: card.id }) : undefined;
      notification?.addEventListener("click", () => {
        window.focus();
        location.hash = "#/inbox";
      });
      known.set(card.id, notification);
    }
  };
  on("inbox", update);
  update();
}

/** @param {AbortSignal} signal */
export function inboxPage(signal) {
  setTitle("Inbox");
  const cards = cardList(signal, { linked: true });
  const empty = h(
    "div",
    "empty",
    icon("inbox"),
    h("h2", {}, "Nothing is waiting for you"),
    h("p", "muted", "When an agent needs an approval or an answer, it shows up here."),
  );
  const show = () => {
    cards.show(state.inbox);
    empty.hidden = state.inbox.length > 0;
  };
  on("inbox", show, signal);
  show();
  const body = h(
    "div",
    { class: "scroller", tabindex: 0, role: "region", "aria-label": "What waits for you" },
    h("div", "column", cards.element, empty),
  );
  return h("div", "screen", topBar(h("h1", {}, "Inbox"), notificationSwitch()), body);
}

function notificationSwitch() {
  const box = h("input", { type: "checkbox", checked: !!notifies() });
  box.addEventListener("change", async () => {
    const wanted = box.checked;
    box.checked = wanted && (await globalThis.Notification?.requestPermission()) === "granted";
    remember("notify", box.checked);
    if (wanted && !box.checked)
      toast("this browser blocks notifications here. They need HTTPS, and this site's permission");
  });
  return h("label", "check", box, "Desktop notifications");
}
