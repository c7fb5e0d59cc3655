// What has been typed or attached but not sent. Drafts are saved at once, and shared between tabs.

/** @import { DraftFile } from "./files.js" */

import { userStorageKey } from "../app/state.js";
import { readStored, writeStored } from "../app/storage.js";
import { redraw } from "../view/draw.js";

/** @typedef {{ text: string, files: DraftFile[] }} Draft */

/** @type {Draft} */
export const EMPTY_DRAFT = { text: "", files: [] };

/** Drafts by storage key, so that a draw does not read storage. @type {Map<string, Draft>} */
const cache = new Map();

// This event means that another tab has changed the storage.
addEventListener("storage", () => {
  cache.clear();
  redraw();
});

const draftKey = (/** @type {string | undefined} */ conversation) => userStorageKey(`draft:${conversation ?? "new"}`);

/** @param {string | undefined} conversation Absent for a new conversation. @returns {Draft} */
export function draftOf(conversation) {
  const key = draftKey(conversation);
  const draft = cache.get(key) ?? readStored(key) ?? EMPTY_DRAFT;
  cache.set(key, draft);
  return draft;
}

/** Changes the given fields of a draft. @param {string | undefined} conversation @param {Partial<Draft>} change */
export function updateDraft(conversation, change) {
  const key = draftKey(conversation);
  const draft = { ...draftOf(conversation), ...change };
  cache.set(key, draft);
  writeStored(key, draft.text || draft.files.length ? draft : undefined);
  redraw();
}
