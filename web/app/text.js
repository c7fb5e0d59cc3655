// Puts numbers, times and untrusted text into words.

import { h } from "./dom.js";

/** Invisible and direction-changing characters, other than the one that makes a symbol an emoji. */
export const UNSEEN =
  /(?!(?<=\p{Extended_Pictographic})\ufe0f)([^\P{Cc}\n\t]|[^\P{Z} ]|[\p{Cf}\p{Default_Ignorable_Code_Point}\u2800])/u;

/** Shows each of those by its code. @param {string} text */
export function reveal(text) {
  return text.split(UNSEEN).map((part, index) => {
    if (index % 2 === 0) return part;
    const code = (part.codePointAt(0) ?? 0).toString(16).toUpperCase().padStart(4, "0");
    return h("mark", { class: "unseen", title: "A hidden character", "data-character": part }, `U+${code}`);
  });
}

/** One of the server's messages, which mark names with backticks. @param {string} message */
export function sentence(message) {
  const text = message.charAt(0).toUpperCase() + message.slice(1) + (/[.!?]$/.test(message) ? "" : ".");
  return text.split(/`([^`]+)`/).map((part, index) => (index % 2 ? h("code", {}, part) : part));
}

/** @param {number} number */
export const count = (number) => number.toLocaleString("en");

/** @param {number} number */
export const compact = (number) => number.toLocaleString("en", { notation: "compact", maximumFractionDigits: 1 });

/** @param {number} at */
export const when = (at) => new Date(at).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short" });

/** @param {number} milliseconds */
export function clock(milliseconds) {
  const seconds = Math.max(0, Math.floor(milliseconds / 1000));
  return `${Math.floor(seconds / 60)}:${String(seconds % 60).padStart(2, "0")}`;
}

/** @param {string} list */
export function commaList(list) {
  return list
    .split(",")
    .map((item) => item.trim())
    .filter(Boolean);
}
