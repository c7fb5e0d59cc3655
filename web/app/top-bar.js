// The bar at the top of a screen, and the tab's title.

/** @import { Child } from "./dom.js" */

import { iconButton } from "./controls.js";
import { h } from "./dom.js";
import { state } from "./state.js";

let screen = "";

/** @param {string} [name] Default: as it was. */
export function setTitle(name = screen) {
  screen = name;
  document.title = `${state.inbox.length ? `(${state.inbox.length}) ` : ""}${name && `${name} · `}greenroom`;
}

/** On a narrow screen the sidebar is a drawer. @param {boolean} open */
export function setDrawer(open) {
  const [drawer, main] = [document.querySelector("nav.sidebar"), document.querySelector("main")];
  if (!drawer || !main || drawer.classList.contains("open") === open) return;
  drawer.classList.toggle("open", open);
  main.inert = open;
  /** @type {HTMLElement | null} */ ((open ? drawer : main).querySelector(".narrow"))?.focus();
}

/** @param {HTMLElement} heading @param {...Child} tools */
export function topBar(heading, ...tools) {
  heading.tabIndex = -1;
  const opener = iconButton("menu", "Open sidebar", () => setDrawer(true), { class: "quiet square narrow opener" });
  return h("header", "top-bar", opener, heading, tools);
}
