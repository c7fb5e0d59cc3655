// The inbox: every card that waits for this person, across conversations, and the notifications about them.

/** @import { Card } from "#api" */

import { cardList, cardTitle } from "../chat/cards.js";
import { scrollRegion } from "../ui/controls.js";
import { icon } from "../ui/icons.js";
import { announce, toast } from "../ui/toasts.js";
import { h } from "../view/describe.js";
import { navigate } from "./route.js";
import { on, state } from "./state.js";
import { readStored, writeStored } from "./storage.js";
import { topBar, updateTabTitle } from "./top-bar.js";

/** The storage key of whether the person has turned desktop notifications on. */
const NOTIFY_KEY = "notify";

const notificationsAreOn = () => Boolean(readStored(NOTIFY_KEY)) && globalThis.Notification?.permission === "granted";

/** Keeps the tab's title and the desktop notifications in step with the inbox. */
export function watchInbox() {
  /** The cards that have been announced, by id, each with its notification if it got one. @type {Map<string, Notification | undefined>} */
  const announced = new Map();
  const update = () => {
    updateTabTitle();
    for (const [id, notification] of announced) {
      if (state.inbox.some((card) => card.id === id)) continue;
      notification?.close();
      announced.delete(id);
    }
    for (const card of state.inbox) {
      if (announced.has(card.id)) continue;
      // This is for screen readers.
      announce(cardTitle(card));
      announced.set(card.id, notify(card));
    }
  };
  on("inbox", update);
  update();
}

/** Shows a desktop notification, if they are on and the person is looking elsewhere. @param {Card} card */
function notify(card) {
  if (!notificationsAreOn() || document.hasFocus()) return undefined;
  // The command is left out, because a notification is cut short and shows on a locked screen.
  const notification = new Notification(cardTitle(card), { tag: card.id });
  notification.addEventListener("click", () => {
    window.focus();
    navigate("#/inbox");
  });
  return notification;
}

export function inboxScreen() {
  const content = h(
    "div",
    "column",
    cardList({ cards: state.inbox, linksToConversations: true }),
    state.inbox.length === 0 &&
      h(
        "div",
        "empty",
        icon("inbox"),
        h("h2", {}, "Nothing is waiting for you"),
        h("p", "muted", "When an agent needs an approval or an answer, it shows up here."),
        h("a", { href: "#/settings/decisions" }, "Past decisions"),
      ),
  );
  const checkbox = h("input", { type: "checkbox", checked: notificationsAreOn(), change: switchNotifications });
  const actions = h("label", "check", checkbox, "Desktop notifications");
  return h("div", "screen", topBar({ heading: "Inbox", actions }), scrollRegion("What waits for you", content));
}

/** @param {{ target: HTMLInputElement }} event */
async function switchNotifications({ target }) {
  writeStored(NOTIFY_KEY, target.checked);
  if (!target.checked) return;
  const permission = await globalThis.Notification?.requestPermission();
  if (permission === "granted") return;
  writeStored(NOTIFY_KEY, false);
  toast("this browser blocks notifications here. They need HTTPS, and this site's permission");
}
