// What every screen shares: the connection, and what is known of the server.

/** @import { Card, Person, Providers } from "../types.js" */

import { Client } from "../client.js";

/** @typedef {"connection" | "inbox" | "activity" | "people" | "providers" | "outbox" | "route" | "second"} Topic */

const bus = new EventTarget();

export const state = {
  /** @type {"connecting" | "online" | "offline"} */
  connection: "connecting",
  /** @type {Person} */
  me: { id: "", name: "", role: "member", groups: [] },
  /** @type {Person[]} */
  people: [],
  /** Records still name them. @type {Person[]} */
  removed: [],
  /** @type {Card[]} */
  inbox: [],
  /** Absent until they are listed, which can take as long as the slowest does. @type {Providers | undefined} */
  providers: undefined,
};

/** @type {Client} */
export let client;

/** @param {Topic} topic */
export function emit(topic) {
  bus.dispatchEvent(new Event(topic));
}

/** @param {Topic} topic @param {() => unknown} listener @param {AbortSignal} [signal] Ends the listening. */
export function on(topic, listener, signal) {
  bus.addEventListener(topic, listener, { signal });
}

/** @param {string} user The id of the person that this tab acts for. @param {() => void} onSignedOut */
export async function connect(user, onSignedOut) {
  client = new Client({
    user,
    onState(connection) {
      if (connection === "signed-out") return onSignedOut();
      // A server that has restarted may have other providers.
      if (connection === "online" && state.connection === "offline") loadProviders().catch(() => {});
      state.connection = connection;
      emit("connection");
    },
    onInbox(cards) {
      state.inbox = cards;
      emit("inbox");
    },
    onActivity: () => emit("activity"),
  });
  addEventListener("online", () => client.reconnect());
  let ticked = Date.now();
  setInterval(() => {
    // Timers stand still while the machine sleeps, and its socket may have died meanwhile.
    if (Date.now() - ticked > 90_000) client.reconnect();
    ticked = Date.now();
    emit("second");
  }, 1000);
  loadProviders();
  [state.me] = await Promise.all([client.read("me"), loadPeople()]);
}

export async function loadPeople() {
  /** @type {{ users: Person[] }} */
  const { users } = await client.read("users?include_removed=true");
  state.people = users.filter(({ removed_at }) => !removed_at);
  state.removed = users.filter(({ removed_at }) => removed_at);
  emit("people");
}

export async function loadProviders() {
  state.providers = await client.read("providers");
  emit("providers");
}

const sought = new Set();

/** Marks someone who has been removed, since another person may have their name now. @param {string} id */
export function nameOf(id) {
  const removed = state.removed.find((person) => person.id === id);
  if (removed) return `${removed.name} (removed)`;
  const person = state.people.find((person) => person.id === id);
  if (!person && !sought.has(id)) {
    sought.add(id);
    loadPeople().catch(() => sought.delete(id));
  }
  return person?.name ?? id;
}

/** @param {string} id */
export const providerOf = (id) => state.providers?.providers.find((provider) => provider.id === id);

export const isAdmin = () => state.me.role === "admin";

/** On the server's clock. */
export const now = () => Date.now() + client.skew;
