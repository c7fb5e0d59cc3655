// Drafts, and messages on their way. Both outlive a reload, and a message is sent under one key however often that takes.

/** @import { ModelChoice } from "../types.js" */
/** @import { ApiError } from "../client.js" */
/** @import { Held } from "./files.js" */

import { toast } from "../app/notices.js";
import { keysFrom, recall, remember } from "../app/saved.js";
import { client, emit, state } from "../app/state.js";
import { newKey } from "../client.js";
import { contents, release } from "./files.js";

/** @typedef {{ text: string, files: Held[] }} Draft */
/** @typedef {{ id: string } | { id?: undefined, key: string, choice?: ModelChoice }} Destination A conversation, or one that is yet to be made. */
/** @typedef {Draft & { key: string, at: number, to: Destination }} Letter */

const draftKey = (/** @type {string | undefined} */ id) => `${state.me.id}:draft:${id ?? "new"}`;
const letterKey = (/** @type {string} */ key) => `${state.me.id}:unsent:${key}`;
const lineOf = (/** @type {Destination} */ to) => (to.id === undefined ? to.key : to.id);

/** The last send to each conversation, so that they arrive in order. @type {Map<string, Promise<unknown>>} */
const lines = new Map();
/** Each open composer, to be told that its draft has changed. @type {Map<string | undefined, () => void>} */
export const composers = new Map();
/** Hears of each conversation that a letter has made. @type {Set<(key: string, id: string) => void>} */
export const founders = new Set();

// Tabs share a draft, so each follows what the others type and send.
addEventListener("storage", ({ key }) => {
  for (const [id, restore] of composers) if (key === draftKey(id)) restore();
});

/** @param {string | undefined} id @returns {Draft} */
export const draftOf = (id) => recall(draftKey(id)) ?? { text: "", files: [] };

/** @param {string | undefined} id @param {Draft} [draft] */
export function keepDraft(id, draft) {
  remember(draftKey(id), draft?.text || draft?.files.length ? draft : undefined);
}

/** Oldest first. @returns {Letter[]} */
export function unsent() {
  return keysFrom(letterKey(""))
    .map(recall)
    .filter(Boolean)
    .sort((one, other) => one.at - other.at);
}

/** @param {Destination} to @param {Draft} draft */
export function post(to, draft) {
  const letter = { ...draft, to, key: newKey(), at: Date.now() };
  remember(letterKey(letter.key), letter);
  enqueue(letter);
}

export function resumeOutbox() {
  unsent().forEach(enqueue);
}

/** @param {Letter} letter */
function enqueue(letter) {
  const line = lineOf(letter.to);
  lines.set(
    line,
    Promise.resolve(lines.get(line)).then(() => deliver(letter)),
  );
  emit("outbox");
}

/** @param {Letter} letter */
async function deliver({ key, to, text, files }) {
  const isStillOurs = () => recall(letterKey(key)) !== undefined;
  let id = to.id;
  try {
    if (to.id === undefined) {
      id = (await client.open({ key: to.key, ...to.choice })).id;
      lines.set(id, Promise.resolve(lines.get(to.key)));
      for (const founded of founders) founded(to.key, id);
    }
    if (id && isStillOurs()) await client.send(id, { text, ...(await contents(files)) }, key);
    remember(letterKey(key));
    await Promise.all(files.map(release));
  } catch (error) {
    const { kind, message } = /** @type {ApiError} */ (error);
    // After signing in again, it is sent. And another tab may have sent it meanwhile.
    if (kind === "auth" || !isStillOurs()) return;
    const home = kind === "not_found" ? undefined : id;
    const draft = draftOf(home);
    keepDraft(home, { text: [text, draft.text].filter(Boolean).join("\n\n"), files: [...files, ...draft.files] });
    remember(letterKey(key));
    composers.get(home)?.();
    toast(`Not sent: ${message}${home === id ? "" : ". Your text is in the draft of a new conversation"}`);
  } finally {
    emit("outbox");
  }
}
