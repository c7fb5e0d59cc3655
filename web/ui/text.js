// Formats numbers, times and untrusted text for display.

import { h } from "../view/describe.js";

/**
 * Matches an invisible or direction-changing character: a control other than newline and tab, a separator other than
 * the space, a format or ignorable character, or the blank Braille pattern. The selector that turns a symbol into an
 * emoji is exempt.
 */
export const HIDDEN_CHARACTER =
  /(?!(?<=\p{Extended_Pictographic})\ufe0f)([^\P{Cc}\n\t]|[^\P{Z} ]|[\p{Cf}\p{Default_Ignorable_Code_Point}\u2800])/u;

/** Shows each hidden character by its code, so that a command cannot look like another. @param {string} text */
export function revealHidden(text) {
  // The pattern has one group, so the odd pieces are its matches.
  return text.split(HIDDEN_CHARACTER).map((piece, index) => {
    if (index % 2 === 0) return piece;
    const code = (piece.codePointAt(0) ?? 0).toString(16).toUpperCase().padStart(4, "0");
    return h("mark", { class: "hidden-character", title: "A hidden character", "data-character": piece }, `U+${code}`);
  });
}

/** Gives a message a capital letter and a full stop, and shows what it has in backticks as code. @param {string} message */
export function formatSentence(message) {
  const text = message.charAt(0).toUpperCase() + message.slice(1) + (/[.!?]$/.test(message) ? "" : ".");
  return text.split(/`([^`]+)`/).map((piece, index) => (index % 2 ? h("code", {}, piece) : piece));
}

/** Formats 1200 as "1,200". @param {number} number */
export const formatCount = (number) => number.toLocaleString("en");

/** Formats 1200 as "1.2K". @param {number} number */
export const formatCompact = (number) => number.toLocaleString("en", { notation: "compact", maximumFractionDigits: 1 });

/** Formats a date and time in the reader's locale. @param {number} at Milliseconds since 1970. */
export const formatTime = (at) => new Date(at).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short" });

/** Formats 65,000 as "1:05". @param {number} milliseconds */
export function formatDuration(milliseconds) {
  const seconds = Math.max(0, Math.floor(milliseconds / 1000));
  return `${Math.floor(seconds / 60)}:${String(seconds % 60).padStart(2, "0")}`;
}

/** Names a provider and its model, leaving out a model that adds nothing. @param {{ provider?: string | null, model?: string | null }} choice */
export function modelName({ provider, model }) {
  const name = provider ?? "";
  return !model || model === name || model === "default" ? name : `${name} · ${model}`;
}
