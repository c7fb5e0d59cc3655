// Signing in and out. A token is exchanged for a cookie at once, and no script keeps it.

/** @import { Child } from "../view/describe.js" */

import { button } from "../ui/controls.js";
import { field, form } from "../ui/forms.js";
import { logo } from "../ui/icons.js";
import { formatSentence } from "../ui/text.js";
import { h } from "../view/describe.js";
import { drawNow, redraw } from "../view/draw.js";
import { client, state, userStorageKey } from "./state.js";
import { readStored, removeStored, storedKeys, withFileStore, writeStored } from "./storage.js";

/** The `sessionStorage` key of the address to return to after single sign-on. */
const RETURN_TO = "return-to";
/** The `sessionStorage` key of the person that this tab acted for when it lost its session. */
const PREVIOUS_USER = "previous-user";
const RENEWAL_INTERVAL_MS = 7 * 86_400_000;
const HELP = [
  "Signed in before, and have no token? Ask the server's owner for a recovery link. They make it with `greenroom user recover NAME`",
  "New here? Ask an admin for an invitation",
  "The owner's own token is `GREENROOM_ADMIN_TOKEN`, or the `token` file in the server's data folder",
];

/** The page that waits for the person, if any. @type {{ title: string, view: () => Child } | undefined} */
let currentPage;

/** The page that is shown in place of the app, or nothing once sign-in needs no more from the person. */
export function signInPage() {
  if (!currentPage) return undefined;
  const { title, view } = currentPage;
  return h("main", { key: title, class: "sign-in" }, logo(44), h("h1", {}, title), view());
}

/**
 * Shows a page until its view calls `finish`, and resolves to the value given there.
 * @template T @param {string} title @param {(finish: (result: T) => void) => Child} view @returns {Promise<T>}
 */
async function showPage(title, view) {
  const result = await new Promise((finish) => {
    currentPage = { title, view: () => view(finish) };
    drawNow();
  });
  currentPage = undefined;
  redraw();
  return result;
}

/** Resolves to the person's id once this browser is signed in. @returns {Promise<string>} */
export async function signIn() {
  // The server puts these in the page. `user` is empty if the browser has no session.
  const { user = "", signInMethod } = document.documentElement.dataset;
  const tokenInLink = location.hash.match(/^#token=(.*)/)?.[1];
  /** @type {{ id: string, name: string } | null} */
  const previous = JSON.parse(takeFromSession(PREVIOUS_USER) ?? "null");
  let problem = location.hash === "#/expired" ? "this link has been used or has expired" : "";
  if (tokenInLink !== undefined || problem) history.replaceState(null, "", "/");

  if (tokenInLink !== undefined) {
    try {
      const token = decodeURIComponent(tokenInLink);
      if (user && !(await confirmAccountChange(user, token))) return user;
      return await openSession(token);
    } catch (error) {
      problem = /** @type {Error} */ (error).message;
    }
  } else if (user) {
    const returnTo = takeFromSession(RETURN_TO);
    if (returnTo && !location.hash) history.replaceState(null, "", returnTo);
    if (problem)
      await showMessage("You were not signed in again", `${problem}. This browser keeps its present account`);
    else if (previous?.id && previous.id !== user) await showAccountChanged(previous.name);
    return user;
  }
  return askForToken({ offersSingleSignOn: signInMethod === "oidc", problem });
}

/**
 * Asks before a link switches a signed-in browser to another account. Anyone can send a link with their own token,
 * and could then read what is typed here. A link for the server's owner is not asked about, since the owner can read
 * the store anyway.
 * @param {string} user @param {string} token @returns {Promise<boolean>}
 */
async function confirmAccountChange(user, token) {
  const response = await fetchWithToken("GET", "me", token);
  const { id, name } = await response.json();
  if (id === user || id === "owner") return true;
  const warning = `This link signs you in as ${name}, who can then read what you write. It ends this browser's present session.`;
  return showPage("Change accounts?", (finish) => [
    h("p", { role: "alert" }, warning),
    button("Stay signed in", () => finish(false), { class: "primary" }),
    button(`Sign in as ${name}`, () => finish(true)),
  ]);
}

/** Reads and removes a value of this tab's `sessionStorage`. @param {string} key */
function takeFromSession(key) {
  const value = sessionStorage.getItem(key);
  sessionStorage.removeItem(key);
  return value;
}

/** Starts again after the server has refused this tab: its session ended, or another tab changed accounts. */
export function reloadSignedOut() {
  sessionStorage.setItem(PREVIOUS_USER, JSON.stringify({ id: state.me.id, name: state.me.name }));
  location.reload();
}

/** Says that another tab has changed accounts, before the person types into the wrong one. @param {string} previousName */
async function showAccountChanged(previousName) {
  await showMessage(
    "This browser has changed accounts",
    `this tab was signed in as ${previousName}, but another has signed in as someone else. Drafts and unsent ` +
      `messages stay in this browser until ${previousName} signs in again`,
  );
  history.replaceState(null, "", "/");
}

/** Resolves once the person has chosen to continue. @param {string} title @param {string} message */
function showMessage(title, message) {
  return showPage(title, (finish) => [
    h("p", { role: "alert" }, formatSentence(message)),
    button("Continue", finish, { class: "primary" }),
  ]);
}

/** Resolves to the person's id. @param {{ offersSingleSignOn: boolean, problem: string }} options @returns {Promise<string>} */
function askForToken({ offersSingleSignOn, problem }) {
  // Pasting a link into this tab's address bar changes only the hash, which loads nothing.
  addEventListener("hashchange", () => location.hash.startsWith("#token=") && location.reload());
  const saveAddress = () => sessionStorage.setItem(RETURN_TO, location.hash);
  const mounted = (/** @type {HTMLElement} */ element) => element.focus();
  const tokenBox = h("input", {
    name: "token",
    type: "password",
    required: true,
    autocomplete: "current-password",
    mounted,
  });
  return showPage("Sign in to greenroom", (finish) => [
    problem && h("p", { class: "error", role: "alert" }, formatSentence(problem)),
    offersSingleSignOn &&
      h("a", { class: "button primary", href: "/auth/login", click: saveAddress }, "Continue with single sign-on"),
    form({
      fields: field("Token", tokenBox),
      action: "Sign in",
      // A whole link may be pasted in place of its token.
      submit: ({ token }) => openSession(token.replace(/.*#token=/, "")).then(finish),
    }),
    HELP.map((text) => h("small", {}, formatSentence(text))),
  ]);
}

/** Exchanges a token for a cookie, and resolves to the person's id. @param {string} token */
async function openSession(token) {
  const response = await fetchWithToken("POST", "session", token);
  return response.headers.get("greenroom-user") ?? "";
}

/** @param {string} method @param {string} path @param {string} token */
async function fetchWithToken(method, path, token) {
  const wrongToken = new Error("that token is wrong, or has been revoked");
  const isPrintableAscii = /^[ -~]+$/.test(token.trim());
  if (!isPrintableAscii) throw wrongToken;
  const response = await fetch(`/api/${path}`, { method, headers: { authorization: `Bearer ${token.trim()}` } });
  if (response.status === 401) throw wrongToken;
  if (!response.ok) throw new Error((await response.json()).error.message);
  return response;
}

/** Renews the session once a week. A session lasts 30 days, so someone who keeps coming back stays signed in. */
export async function renewSession() {
  const key = userStorageKey("renewed");
  const renewedAt = readStored(key);
  if (renewedAt && Date.now() - renewedAt < RENEWAL_INTERVAL_MS) return;
  writeStored(key, Date.now());
  // With no stored time the session is new, and needs no renewal yet.
  if (renewedAt) await client.request("POST", "session");
}

/** Ends the session, and deletes this person's drafts and files, since someone else may use the browser next. */
export async function signOut() {
  const prefix = userStorageKey("");
  for (const key of storedKeys(prefix)) removeStored(key);
  // The range covers every key that starts with the prefix.
  await withFileStore((files) => files.delete(IDBKeyRange.bound(prefix, `${prefix}\uffff`)));
  await client.request("DELETE", "session");
  client.close();
  history.replaceState(null, "", "/");
  location.reload();
}
