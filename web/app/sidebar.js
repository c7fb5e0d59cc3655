// The list of conversations, with search and live status, and the ways to the other screens.

/** @import { Summary } from "../types.js" */

import { avatar, button, iconButton } from "./controls.js";
import { fill, h, refill } from "./dom.js";
import { icon } from "./icons.js";
import { confirm, menuButton } from "./overlays.js";
import { signOut } from "./sign-in.js";
import { client, on, state } from "./state.js";
import { setTheme } from "./theme.js";
import { setDrawer } from "./top-bar.js";

const PAGE = 50;
const MOST = 1000;
const DAY = 86_400_000;

/** @typedef {Summary & { running: boolean }} Listed */

export function sidebar() {
  const search = h("input", {
    type: "search",
    placeholder: "Search",
    "aria-label": "Search conversations",
    maxlength: 1000,
  });
  const badge = h("span", "badge");
  const inbox = h("a", { class: "row", href: "#/inbox" }, icon("inbox"), "Inbox", badge);
  const leave = () =>
    confirm(
      "Sign out?",
      "To come back you will need a token, single sign-on or a recovery link from the server's owner. Unsent drafts are deleted.",
      "Sign out",
      signOut,
    );
  const element = h(
    "nav",
    { class: "sidebar", "aria-label": "Conversations" },
    h(
      "div",
      "brand",
      h("img", { src: "/assets/icon.svg", role: "presentation", width: 24, height: 24 }),
      "greenroom",
      iconButton("close", "Close sidebar", () => setDrawer(false), { class: "quiet square narrow" }),
    ),
    h("a", { class: "row", href: "#/" }, icon("plus"), "New conversation"),
    inbox,
    h("div", "search", icon("search"), search),
    conversationList(search),
    h(
      "div",
      "account",
      h(
        "a",
        { class: "row", href: "#/settings" },
        avatar(state.me.name),
        h("span", "clipped", state.me.name),
        h("small", {}, "Settings"),
      ),
      menuButton("theme", "Theme and sign-out", () => [
        ["Light", () => setTheme("light")],
        ["Dark", () => setTheme("dark")],
        ["As the system", () => setTheme("")],
        ["Sign out", leave],
      ]),
    ),
  );
  const showBadge = () => {
    fill(badge, state.inbox.length && String(state.inbox.length));
    document.body.classList.toggle("awaited", state.inbox.length > 0);
  };
  on("inbox", showBadge);
  showBadge();
  on("route", () => (inbox.ariaCurrent = location.hash === "#/inbox" ? "page" : null));
  element.addEventListener("click", ({ target }) => {
    if (target === element || (target instanceof Element && target.closest("a"))) setDrawer(false);
  });
  matchMedia("(width < 820px)").addEventListener("change", () => setDrawer(false));
  addEventListener("keydown", (event) => {
    if (event.key === "Escape") setDrawer(false);
    if (event.key !== "k" || !(event.ctrlKey || event.metaKey)) return;
    event.preventDefault();
    setDrawer(!search.checkVisibility({ visibilityProperty: true }));
    search.select();
  });
  return element;
}

/** @param {HTMLInputElement} search */
function conversationList(search) {
  const element = h("div", "conversations");
  /** @type {{ conversations: Listed[], next: string | null } | undefined} */
  let page;
  let limit = PAGE;
  let loading = false;
  let stale = false;

  const load = async () => {
    stale = true;
    if (loading || document.hidden) return;
    loading = true;
    stale = false;
    const query = new URLSearchParams({ q: search.value, limit: String(limit) });
    // A failure passes: `activity` comes again with the next connection.
    page = await client.request("GET", `conversations?${query}`).catch(() => page);
    loading = false;
    show();
    if (stale) await load();
  };
  const more = () => {
    limit = Math.min(limit * 2, MOST);
    return load();
  };
  const show = () => {
    const waiting = new Set(state.inbox.map((card) => card.parent ?? card.conversation));
    const searching = search.value.trim() !== "";
    const [, , current] = location.hash.split("/");
    refill(element, [page, [...waiting], searching, current], () => {
      if (!page) return [];
      const groups = Map.groupBy(page.conversations, (listed) => (searching ? "Results" : age(listed.updated_at)));
      return [
        ...[...groups].flatMap(([name, group]) => [
          h("p", "group", name),
          h(
            "ul",
            { "aria-label": name },
            group.map((listed) => entry(listed, listed.id === current, waiting.has(listed.id))),
          ),
        ]),
        !groups.size && h("p", "group", searching ? "Nothing matches." : "No conversations yet."),
        page.next &&
          (limit < MOST
            ? button("Show more", more, { class: "quiet" })
            : h("p", "group", "Search to find older ones.")),
      ];
    });
  };

  search.addEventListener("input", () => {
    limit = PAGE;
    load();
  });
  document.addEventListener("visibilitychange", () => stale && load());
  on("activity", load);
  on("inbox", show);
  on("route", show);
  load();
  return element;
}

/** @param {Listed} listed @param {boolean} isCurrent @param {boolean} isWaiting */
function entry({ id, parent, owner, title, running }, isCurrent, isWaiting) {
  const status = isWaiting ? "Waiting for you" : running && "Running";
  const link = h(
    "a",
    { class: "row", href: parent ? `#/c/${parent}/${id}` : `#/c/${id}`, "aria-current": isCurrent && "page" },
    parent && icon("thread"),
    h("span", { class: "clipped", dir: "auto" }, title || "Untitled"),
    owner !== state.me.id &&
      h("span", { role: "img", "aria-label": "Shared with you", title: "Shared with you" }, icon("people")),
    status &&
      h("span", { class: isWaiting ? "dot waiting" : "dot running", role: "img", "aria-label": status, title: status }),
  );
  return h("li", {}, link);
}

/** @param {number} at */
function age(at) {
  const days = (new Date().setHours(0, 0, 0, 0) - at) / DAY;
  if (days <= 0) return "Today";
  if (days <= 1) return "Yesterday";
  return days <= 7 ? "Last 7 days" : "Earlier";
}
