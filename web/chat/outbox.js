// Messages on their way to the server. Each outlives a reload, and keeps one idempotency key however often it is sent.
//
// This outbox is in the browser's storage, and is unrelated to a subscriber's `Outbox` on the server.

/** @import { ModelChoice } from "#api" */
/** @import { ApiError } from "../client.js" */
/** @import { Draft } from "./drafts.js" */

import { client, userStorageKey } from "../app/state.js";
import { readStored, removeStored, storedKeys, writeStored } from "../app/storage.js";
import { newKey } from "../client.js";
import { toast } from "../ui/toasts.js";
import { redraw } from "../view/draw.js";
import { draftOf, updateDraft } from "./drafts.js";
import { deleteContent, loadAttachments } from "./files.js";

/** @typedef {{ id: string } | { id?: undefined, key: string, choice?: ModelChoice }} Destination A conversation's id, or the unique name and the model of one to create. */
/** @typedef {Draft & { key: string, at: number, to: Destination }} Unsent `key` is its idempotency key, and `at` is when it was queued. */

const storageKey = (/** @type {string} */ key) => userStorageKey(`unsent:${key}`);

/** The latest send to each conversation, by id or key. The next waits for it, to keep the order. @type {Map<string, Promise<unknown>>} */
const latestSends = new Map();
/** Told when a send has created a conversation. @type {Set<(key: string, id: string) => void>} */
const creationListeners = new Set();
/** The stored messages, until this tab or another changes them. @type {Unsent[] | undefined} */
let cache;

function invalidateCache() {
  cache = undefined;
  redraw();
}
addEventListener("storage", invalidateCache);

/** Lists the messages that the server has not acknowledged, oldest first. @returns {Unsent[]} */
export function unsentMessages() {
  cache ??= storedKeys(storageKey("")).flatMap((key) => readStored(key) ?? []);
  return cache.toSorted((first, second) => first.at - second.at);
}

/** @param {(key: string, id: string) => void} listener @param {AbortSignal} signal Removes the listener. */
export function onConversationCreated(listener, signal) {
  creationListeners.add(listener);
  signal.addEventListener("abort", () => creationListeners.delete(listener));
}

/** Saves a message, and sends it in the background. @param {Destination} to @param {Draft} draft */
export function queueMessage(to, draft) {
  const message = { ...draft, to, key: newKey(), at: Date.now() };
  writeStored(storageKey(message.key), message);
  enqueue(message);
}

/** Sends what an earlier page left unsent. */
export function resumeOutbox() {
  for (const message of unsentMessages()) enqueue(message);
}

/** @param {Unsent} message */
function enqueue(message) {
  const queue = message.to.id === undefined ? message.to.key : message.to.id;
  const previous = Promise.resolve(latestSends.get(queue));
  const send = previous.then(() => deliver(message));
  latestSends.set(queue, send);
  invalidateCache();
}

/** Sends a message, creating its conversation first if need be. A refused message goes back to the draft. @param {Unsent} message */
async function deliver({ key, to, text, files }) {
  // Another tab may send the same message first.
  const isStillUnsent = () => readStored(storageKey(key)) !== undefined;
  let id = to.id;
  try {
    if (to.id === undefined) {
      id = (await client.open({ key: to.key, ...to.choice })).id;
      // Later messages name the conversation by its id, and must wait behind those that named it by its key.
      latestSends.set(id, Promise.resolve(latestSends.get(to.key)));
      for (const listener of creationListeners) listener(to.key, id);
    }
    if (id && isStillUnsent()) await client.send(id, { text, ...(await loadAttachments(files)) }, key);
    removeStored(storageKey(key));
    await Promise.all(files.map(deleteContent));
  } catch (error) {
    const { kind, message } = /** @type {ApiError} */ (error);
    // A message that failed for want of a session stays, and is sent after the next sign-in.
    if (kind === "auth" || !isStillUnsent()) return;
    // If the conversation is gone, the text goes to the draft of a new one, which has no id.
    const draftId = kind === "not_found" ? undefined : id;
    const draft = draftOf(draftId);
    updateDraft(draftId, { text: [text, draft.text].filter(Boolean).join("\n\n"), files: [...files, ...draft.files] });
    removeStored(storageKey(key));
    toast(`Not sent: ${message}${draftId === id ? "" : ". Your text is in the draft of a new conversation"}`);
  } finally {
    invalidateCache();
  }
}
