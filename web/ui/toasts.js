// Brief messages: toasts for everyone, and announcements for screen readers alone.

import { h } from "../view/describe.js";
import { redraw } from "../view/draw.js";
import { formatSentence } from "./text.js";

/** A toast lasts for a base time, plus the time to read it. */
const TOAST_MS = { base: 4000, perCharacter: 60 };

/** Each message has a new key, so that a screen reader speaks it even if its text is the same as the last. */
let messageCount = 0;
/** @type {{ key: string, text: string } | undefined} */
let announcement;
/** @type {{ key: string, text: string } | undefined} */
let currentToast;

/** Has a screen reader speak `text`. @param {string} text */
export function announce(text) {
  announcement = { key: String(++messageCount), text };
  redraw();
}

/** Shows a message until it is clicked, replaced, or has had time to be read. @param {string} text */
export function toast(text) {
  const thisToast = { key: String(++messageCount), text };
  currentToast = thisToast;
  redraw();
  const expire = () => {
    if (currentToast === thisToast) currentToast = undefined;
    redraw();
  };
  setTimeout(expire, TOAST_MS.base + TOAST_MS.perCharacter * text.length);
}

export const hasToast = () => currentToast !== undefined;

export function announcementRegion() {
  const message = announcement && h("p", { key: announcement.key }, announcement.text);
  return h("div", { class: "visually-hidden", role: "status" }, message);
}

export function toastRegion() {
  const click = () => (currentToast = undefined);
  const message =
    currentToast && h("p", { key: currentToast.key, class: "toast", click }, formatSentence(currentToast.text));
  return h("div", { class: "toasts", role: "alert" }, message);
}
