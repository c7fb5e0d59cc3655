// The address after `#`, as state: `#/`, `#/c/CONVERSATION/THREAD`, `#/inbox` or `#/settings/SECTION`.

import { redraw } from "../view/draw.js";

/**
 * @typedef {object} Route
 * @property {"chat" | "inbox" | "settings"} screen
 * @property {string} [conversation] Absent on the screen of a new conversation.
 * @property {string} [thread]
 * @property {string} [section]
 * @property {number} visit Counts moves to another screen. It is the screen's key, so a new number gives fresh state.
 */

/** @type {Route} */
export let route = { screen: "chat", visit: 0 };

/** Reads the address. Opening or closing a thread stays within the same visit. @returns {Route} */
export function readRoute() {
  const [, screen, first, second] = location.hash.split("/");
  const visit = route.visit + 1;
  if (screen === "inbox") return { screen, visit };
  if (screen === "settings") return { screen, section: first, visit };
  if (screen !== "c" || !first) return { screen: "chat", visit };
  return {
    screen: "chat",
    conversation: first,
    thread: second,
    visit: first === route.conversation ? route.visit : visit,
  };
}

/** @param {Route} next */
export function setRoute(next) {
  route = next;
  redraw();
}

/** Gives the screen of a new conversation the id that its first message has created. @param {string} conversation */
export function routeToCreated(conversation) {
  history.replaceState(null, "", conversationLink(conversation));
  setRoute({ ...route, conversation });
}

/** @param {string} conversation @param {string} [thread] */
export const conversationLink = (conversation, thread) => `#/c/${conversation}${thread ? `/${thread}` : ""}`;

/** @param {string} link */
export function navigate(link) {
  location.hash = link;
}
