// The state that every screen shares, and the connection that keeps it current.
//
// Each field is replaced, never changed in place, so that a memo can compare it by identity.

/** @import { Card, Person, PersonList, ProviderList } from "#api" */

import { Client } from "../client.js";
import { redraw } from "../view/draw.js";

/** A gap this long between two ticks of the clock means that the machine was asleep. */
const SLEEP_GAP_MS = 90_000;
const TICK_MS = 1000;

export const state = {
  /** @type {"connecting" | "online" | "offline"} */
  connection: "connecting",
  /** @type {Person} */
  me: { id: "", name: "", role: "member", groups: [] },
  /** @type {Person[]} */
  people: [],
  /** People who were removed. Messages and logs still name them. @type {Person[]} */
  removedPeople: [],
  /** The cards that this person may decide or reply to. @type {Card[]} */
  inbox: [],
  /** Absent until the server has listed them, which can be slow. @type {ProviderList | undefined} */
  providers: undefined,
};

/** @type {Client} */
export let client;

/**
 * What code can listen for, when redrawing is not enough. `activity` means that this person's conversations or account
 * may have changed; it also comes with each new connection. `second` is the clock's tick.
 * @typedef {"inbox" | "activity" | "second"} Topic
 */

const topics = new EventTarget();

/** @param {Topic} topic @param {() => unknown} listener @param {AbortSignal} [signal] Removes the listener. */
export function on(topic, listener, signal) {
  topics.addEventListener(topic, listener, { signal });
}

/** @param {Topic} topic */
function emit(topic) {
  topics.dispatchEvent(new Event(topic));
  redraw();
}

/** Connects, and resolves once people are loaded. @param {string} user The id of the person that this tab acts for. @param {() => void} onSignedOut */
export async function connect(user, onSignedOut) {
  client = new Client({
    user,
    onState(connection) {
      if (connection === "signed-out") return onSignedOut();
      // A server that has restarted may have other providers.
      if (connection === "online" && state.connection === "offline") loadProviders().catch(() => {});
      state.connection = connection;
      redraw();
    },
    onInbox(cards) {
      state.inbox = cards;
      emit("inbox");
    },
    onActivity: () => emit("activity"),
  });
  addEventListener("online", () => client.reconnect());
  let lastTick = Date.now();
  setInterval(() => {
    // The socket may have died while the machine slept.
    if (Date.now() - lastTick > SLEEP_GAP_MS) client.reconnect();
    lastTick = Date.now();
    emit("second");
  }, TICK_MS);
  loadProviders();
  const [me] = await Promise.all([client.read("me"), loadPeople()]);
  state.me = me;
}

export async function loadPeople() {
  /** @type {PersonList} */
  const { users } = await client.read("users?include_removed=true");
  state.people = users.filter(({ removed_at }) => !removed_at);
  state.removedPeople = users.filter(({ removed_at }) => removed_at);
  redraw();
}

export async function loadProviders() {
  state.providers = await client.read("providers");
  redraw();
}

/** Unknown ids for which the people have been loaded again. Each causes that only once. @type {Set<string>} */
const lookedUpIds = new Set();

/** Gives a person's name. A removed person is marked, since someone else may have that name now. @param {string} id */
export function nameOf(id) {
  const removed = state.removedPeople.find((person) => person.id === id);
  if (removed) return `${removed.name} (removed)`;
  const person = state.people.find((person) => person.id === id);
  if (!person && !lookedUpIds.has(id)) {
    lookedUpIds.add(id);
    loadPeople().catch(() => lookedUpIds.delete(id));
  }
  return person?.name ?? id;
}

/** @param {string} id */
export const providerOf = (id) => state.providers?.providers.find((provider) => provider.id === id);

/** @param {string} provider */
export const isAgent = (provider) => providerOf(provider)?.agent === true;

export const isAdmin = () => state.me.role === "admin";

/** The time on the server's clock, in milliseconds since 1970. */
export const serverNow = () => Date.now() + client.skew;

/** Prefixes a storage key with this person's id, so that accounts that share a browser stay apart. @param {string} name */
export const userStorageKey = (name) => `${state.me.id}:${name}`;
