// The sidebar: the list of conversations with search and live status, and the links to the other screens.

/** @import { ConversationList, ListedConversation } from "#api" */
/** @import { Self } from "../view/describe.js" */

import { avatar, button, iconButton } from "../ui/controls.js";
import { confirm } from "../ui/dialogs.js";
import { icon, logo } from "../ui/icons.js";
import { menuButton } from "../ui/menu.js";
import { component, h, memo } from "../view/describe.js";
import { drawNow } from "../view/draw.js";
import { conversationLink, route } from "./route.js";
import { signOut } from "./sign-in.js";
import { client, on, state } from "./state.js";
import { setTheme } from "./theme.js";
import { closeDrawer, isDrawerOpen, openDrawer } from "./top-bar.js";

/** How many conversations are listed at first, and at most. */
const FIRST_LIMIT = 50;
const MAX_LIMIT = 1000;
/** Matches a screen on which the sidebar is a drawer that slides over the page, as in `shell.css`. */
const NARROW_SCREEN = "(width < 820px)";
const DAY_MS = 86_400_000;

export const sidebar = component((/** @type {Self<{}>} */ self) => {
  /** @type {ConversationList | undefined} */
  let page;
  let query = "";
  let limit = FIRST_LIMIT;
  let isLoading = false;
  /** Whether a load was asked for while another ran, or while the tab was hidden. */
  let needsLoad = false;

  async function load() {
    needsLoad = true;
    if (isLoading || document.hidden) return;
    isLoading = true;
    needsLoad = false;
    const parameters = new URLSearchParams({ q: query, limit: String(limit) });
    // A failure needs no retry, because the server sends `activity` again on the next connection.
    page = await client.request("GET", `conversations?${parameters}`).catch(() => page);
    isLoading = false;
    self.redraw();
    if (needsLoad) await load();
  }

  /** @param {{ target: HTMLInputElement }} event */
  function search({ target }) {
    query = target.value;
    limit = FIRST_LIMIT;
    load();
  }

  function showMore() {
    limit = Math.min(limit * 2, MAX_LIMIT);
    return load();
  }

  function list() {
    const isSearching = query.trim() !== "";
    const more =
      limit < MAX_LIMIT
        ? button("Show more", showMore, { class: "quiet" })
        : h("p", "group", "Search to find older ones.");
    return h("div", "conversations", page && groups(page.conversations, { isSearching }), page?.next && more);
  }

  const { signal } = self;
  on("activity", load, signal);
  document.addEventListener("visibilitychange", () => needsLoad && load(), { signal });
  matchMedia(NARROW_SCREEN).addEventListener("change", closeDrawer, { signal });
  load();

  return () => {
    const waitingCount = state.inbox.length;
    const searchBox = { type: "search", placeholder: "Search", "aria-label": "Search conversations", maxlength: 1000 };
    return h(
      "nav",
      { class: isDrawerOpen ? "sidebar open" : "sidebar", "aria-label": "Conversations", click: closeDrawerOnLeaving },
      h(
        "div",
        "brand",
        logo(24),
        "greenroom",
        iconButton("close", "Close sidebar", closeDrawer, { class: "quiet square narrow-only" }),
      ),
      h("a", { class: "row", href: "#/" }, icon("plus"), "New conversation"),
      h(
        "a",
        { class: "row", href: "#/inbox", "aria-current": route.screen === "inbox" && "page" },
        icon("inbox"),
        "Inbox",
        h("span", "badge", waitingCount > 0 && String(waitingCount)),
      ),
      h("div", "search", icon("search"), h("input", { ...searchBox, input: search, mounted: listenForShortcuts })),
      memo([page, query, limit, state.inbox, route.conversation], list),
      account(),
    );
  };
});

/** Closes the drawer after a click on a link, or on the backdrop, which is part of the `nav` itself. @param {MouseEvent} event */
function closeDrawerOnLeaving({ target, currentTarget }) {
  if (target === currentTarget || (target instanceof Element && target.closest("a"))) closeDrawer();
}

/** Escape closes the drawer, and Ctrl+K or ⌘K goes to the search box. @param {HTMLInputElement} searchBox @param {AbortSignal} signal */
function listenForShortcuts(searchBox, signal) {
  const onKey = (/** @type {KeyboardEvent} */ event) => {
    if (event.key === "Escape") closeDrawer();
    if (event.key !== "k" || !(event.ctrlKey || event.metaKey)) return;
    event.preventDefault();
    if (!searchBox.checkVisibility({ visibilityProperty: true })) openDrawer();
    drawNow();
    searchBox.select();
  };
  addEventListener("keydown", onKey, { signal });
}

/** The conversations under headings by age, or as one group of results. @param {ListedConversation[]} conversations @param {{ isSearching: boolean }} options */
function groups(conversations, { isSearching }) {
  if (!conversations.length) return h("p", "group", isSearching ? "Nothing matches." : "No conversations yet.");
  const byName = Map.groupBy(conversations, ({ updated_at }) => (isSearching ? "Results" : ageGroup(updated_at)));
  return [...byName].flatMap(([name, group]) => [
    h("p", { key: `heading ${name}`, class: "group" }, name),
    h("ul", { key: name, "aria-label": name }, group.map(entry)),
  ]);
}

/** One conversation's row in the list. @param {ListedConversation} conversation */
function entry({ id, parent, owner, title, running }) {
  // A card in a thread marks the thread's parent conversation.
  const isWaiting = state.inbox.some((card) => (card.parent ?? card.conversation) === id);
  const status = isWaiting ? "Waiting for you" : running && "Running";
  const href = parent ? conversationLink(parent, id) : conversationLink(id);
  const link = h(
    "a",
    { class: "row", href, "aria-current": id === route.conversation && "page" },
    parent && icon("thread"),
    h("span", { class: "clipped", dir: "auto" }, title || "Untitled"),
    owner !== state.me.id &&
      h("span", { role: "img", "aria-label": "Shared with you", title: "Shared with you" }, icon("people")),
    status &&
      h("span", { class: isWaiting ? "dot waiting" : "dot running", role: "img", "aria-label": status, title: status }),
  );
  return h("li", { key: id }, link);
}

/** @param {number} updatedAt */
function ageGroup(updatedAt) {
  const daysBeforeToday = (new Date().setHours(0, 0, 0, 0) - updatedAt) / DAY_MS;
  if (daysBeforeToday <= 0) return "Today";
  if (daysBeforeToday <= 1) return "Yesterday";
  return daysBeforeToday <= 7 ? "Last 7 days" : "Earlier";
}

function account() {
  const { name } = state.me;
  const items = [
    { label: "Light", onSelect: () => setTheme("light") },
    { label: "Dark", onSelect: () => setTheme("dark") },
    { label: "As the system", onSelect: () => setTheme("") },
    { label: "Sign out", onSelect: confirmSignOut },
  ];
  return h(
    "div",
    "account",
    h("a", { class: "row", href: "#/settings" }, avatar(name), h("span", "clipped", name), h("small", {}, "Settings")),
    menuButton({ icon: "theme", label: "Theme and sign-out", items }),
  );
}

function confirmSignOut() {
  confirm({
    title: "Sign out?",
    consequence:
      "To come back you will need a token, single sign-on or a recovery link from the server's owner. Unsent drafts are deleted.",
    action: "Sign out",
    submit: signOut,
  });
}
