// Brief messages, for the eye and for screen readers.

import { fill, h } from "./dom.js";
import { sentence } from "./text.js";

const spoken = h("div", { class: "spoken", role: "status" });
const shown = h("div", { class: "toasts", role: "alert" });
export const notices = [spoken, shown];

/** @param {string} text */
export function announce(text) {
  fill(spoken, h("p", {}, text));
}

/** It lasts until it is clicked, or has had time to be read. @param {string} message */
export function toast(message) {
  const element = h("p", "toast", sentence(message));
  element.addEventListener("click", () => element.remove());
  // A dialog hides and disables all that is outside it.
  (document.querySelector("dialog[open]") ?? document.body).append(fill(shown, element));
  setTimeout(() => element.remove(), 4000 + 60 * message.length);
}
