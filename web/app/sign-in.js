// Exchanges a token for a cookie. No script keeps the token.

import { field, form } from "./controls.js";
import { fill, h } from "./dom.js";
import { keysFrom, recall, remember, withFiles } from "./saved.js";
import { client, state } from "./state.js";
import { sentence } from "./text.js";

const RETURN_TO = "return-to";
const WEEK = 7 * 86_400_000;

/** Resolves once this browser is signed in. */
export async function signIn() {
  const { door } = document.documentElement.dataset;
  const token = location.hash.match(/^#token=(.*)/)?.[1];
  let problem =
    location.hash === "#/expired" && "this invitation has been used or has expired. Ask an admin for another";
  if (token !== undefined || problem) history.replaceState(null, "", "/");
  if (token !== undefined) {
    try {
      return await openSession(decodeURIComponent(token));
    } catch (error) {
      problem = /** @type {Error} */ (error).message;
    }
  } else if (door === "open") {
    const wanted = sessionStorage.getItem(RETURN_TO);
    sessionStorage.removeItem(RETURN_TO);
    if (wanted && !location.hash) history.replaceState(null, "", wanted);
    return;
  }
  await new Promise((signedIn) => showDoor(door === "oidc", problem, signedIn));
}

/** @param {boolean} oidc @param {string | false} problem @param {(value?: unknown) => void} signedIn */
function showDoor(oidc, problem, signedIn) {
  const token = h("input", { type: "password", required: true, autocomplete: "current-password" });
  const hint = "The server printed a sign-in link when it first started. Otherwise, ask an admin to invite you.";
  const keepPlace = () => sessionStorage.setItem(RETURN_TO, location.hash);
  const door = h(
    "main",
    "door",
    h("img", { src: "/assets/icon.svg", role: "presentation", width: 44, height: 44 }),
    h("h1", {}, "Sign in to greenroom"),
    problem && h("p", { class: "error", role: "alert" }, sentence(problem)),
    oidc && h("a", { class: "button primary", href: "/auth/login", click: keepPlace }, "Continue with single sign-on"),
    form([field("Token", token, hint)], "Sign in", () =>
      openSession(token.value.replace(/.*#token=/, "")).then(signedIn),
    ),
  );
  fill(document.body, door);
  token.focus();
  // A link that is pasted into this tab's address bar loads nothing by itself.
  addEventListener("hashchange", () => location.hash.startsWith("#token=") && location.reload());
}

/** @param {string} token */
async function openSession(token) {
  const wrong = new Error("that token is wrong, or has been revoked");
  if (!/^[ -~]+$/.test(token.trim())) throw wrong;
  const response = await fetch("/api/session", {
    method: "POST",
    headers: { authorization: `Bearer ${token.trim()}` },
  });
  if (!response.ok) throw response.status === 401 ? wrong : new Error((await response.json()).error.message);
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
