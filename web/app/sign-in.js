// Exchanges a token for a cookie. No script keeps the token.

/** @import { Child } from "./dom.js" */

import { button, field, form } from "./controls.js";
import { fill, h } from "./dom.js";
import { keysFrom, recall, remember, withFiles } from "./saved.js";
import { client, state } from "./state.js";
import { sentence } from "./text.js";

const RETURN_TO = "return-to";
/** Who this tab acted for, when it last lost its session. */
const PREVIOUS_USER = "previous-user";
const WEEK = 7 * 86_400_000;

/** Resolves to the person's id once this browser is signed in. @returns {Promise<string>} */
export async function signIn() {
  const { door, user = "" } = document.documentElement.dataset;
  const token = location.hash.match(/^#token=(.*)/)?.[1];
  /** @type {{ id: string, name: string } | null} */
  const previous = JSON.parse(takeFromTab(PREVIOUS_USER) ?? "null");
  let problem = location.hash === "#/expired" && "this link has been used or has expired";
  if (token !== undefined || problem) history.replaceState(null, "", "/");
  if (token !== undefined) {
    try {
      const given = decodeURIComponent(token);
      if (door === "open" && !(await agreesToChange(user, given))) return user;
      return await openSession(given);
    } catch (error) {
      problem = /** @type {Error} */ (error).message;
    }
  } else if (door === "open") {
    const wanted = takeFromTab(RETURN_TO);
    if (wanted && !location.hash) history.replaceState(null, "", wanted);
    if (problem) await interrupt("You were not signed in again", `${problem}. This browser keeps its present account`);
    else if (previous?.id && previous.id !== user) await showAccountChange(previous.name);
    return user;
  }
  return new Promise((signedIn) => showDoor(door === "oidc", problem, signedIn));
}

/**
 * Anyone can send a link with their own token, and would then read what is typed here. The owner can read the
 * store anyway, so the link that the server prints needs no question.
 * @param {string} user @param {string} token @returns {Promise<boolean>}
 */
async function agreesToChange(user, token) {
  const { id, name } = await (await fetchWithToken("GET", "me", token)).json();
  if (id === user || id === "owner") return true;
  const warning = `This link signs you in as ${name}, who can then read what you write. It ends this browser's present session.`;
  return new Promise((answer) => {
    showPage(
      "Change accounts?",
      h("p", { role: "alert" }, warning),
      button("Stay signed in", () => answer(false), { class: "primary" }),
      button(`Sign in as ${name}`, () => answer(true)),
    );
  });
}

/** @param {string} key */
function takeFromTab(key) {
  const value = sessionStorage.getItem(key);
  sessionStorage.removeItem(key);
  return value;
}

/** The server has refused this tab. Its session has ended, or another tab has signed in as someone else. */
export function reloadSignedOut() {
  sessionStorage.setItem(PREVIOUS_USER, JSON.stringify({ id: state.me.id, name: state.me.name }));
  location.reload();
}

/** Without this stop, the person would go on typing here, into the other account. @param {string} name */
async function showAccountChange(name) {
  await interrupt(
    "This browser has changed accounts",
    `this tab was signed in as ${name}, but another has signed in as someone else. Drafts and unsent messages stay ` +
      `in this browser until ${name} signs in again`,
  );
  history.replaceState(null, "", "/");
}

/** Resolves once the person has read it. @param {string} title @param {string} message */
function interrupt(title, message) {
  return new Promise((read) => {
    showPage(title, h("p", { role: "alert" }, sentence(message)), button("Continue", read, { class: "primary" }));
  });
}

/** @param {string} title @param {...Child} children */
function showPage(title, ...children) {
  const logo = h("img", { src: "/assets/icon.svg", role: "presentation", width: 44, height: 44 });
  fill(document.body, h("main", "door", logo, h("h1", {}, title), children));
}

/** @param {boolean} oidc @param {string | false} problem @param {(user: string) => void} signedIn */
function showDoor(oidc, problem, signedIn) {
  const token = h("input", { type: "password", required: true, autocomplete: "current-password" });
  const keepPlace = () => sessionStorage.setItem(RETURN_TO, location.hash);
  const help = [
    "Signed in before, and have no token? Ask the server's owner for a recovery link. They make it with `greenroom user recover NAME`",
    "New here? Ask an admin for an invitation",
    "The owner's own token is `GREENROOM_ADMIN_TOKEN`, or the `token` file in the server's data folder",
  ];
  showPage(
    "Sign in to greenroom",
    problem && h("p", { class: "error", role: "alert" }, sentence(problem)),
    oidc && h("a", { class: "button primary", href: "/auth/login", click: keepPlace }, "Continue with single sign-on"),
    form([field("Token", token)], "Sign in", () => openSession(token.value.replace(/.*#token=/, "")).then(signedIn)),
    ...help.map((text) => h("small", {}, sentence(text))),
  );
  token.focus();
  // A link that is pasted into this tab's address bar loads nothing by itself.
  addEventListener("hashchange", () => location.hash.startsWith("#token=") && location.reload());
}

/** Resolves to the person's id. @param {string} token */
async function openSession(token) {
  return (await fetchWithToken("POST", "session", token)).headers.get("greenroom-user") ?? "";
}

/** @param {string} method @param {string} path @param {string} token */
async function fetchWithToken(method, path, token) {
  const wrong = new Error("that token is wrong, or has been revoked");
  if (!/^[ -~]+$/.test(token.trim())) throw wrong;
  const response = await fetch(`/api/${path}`, { method, headers: { authorization: `Bearer ${token.trim()}` } });
  if (!response.ok) throw response.status === 401 ? wrong : new Error((await response.json()).error.message);
  return response;
}

/** A sign-in lasts 30 days from its renewal, so someone who keeps coming is never locked out. */
export async function renewSession() {
  const key = `${state.me.id}:renewed`;
  const last = recall(key);
  if (last && Date.now() - last < WEEK) return;
  remember(key, Date.now());
  if (last) await client.request("POST", "session");
}

/** Drafts go too, since someone else may use this browser next. */
export async function signOut() {
  for (const key of keysFrom(`${state.me.id}:`)) remember(key);
  await withFiles((files) => files.delete(IDBKeyRange.bound(`${state.me.id}:`, `${state.me.id};`)));
  await client.request("DELETE", "session");
  client.close();
  history.replaceState(null, "", "/");
  location.reload();
}
