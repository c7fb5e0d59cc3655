// The bar at the top of a screen, the tab's title, and the drawer that holds the sidebar on a narrow screen.

/** @import { Child } from "../view/describe.js" */

import { iconButton } from "../ui/controls.js";
import { h } from "../view/describe.js";
import { focusAfterDraw } from "../view/draw.js";
import { state } from "./state.js";

export let isDrawerOpen = false;
let screenTitle = "";

export function openDrawer() {
  isDrawerOpen = true;
  // The button that closes the drawer.
  focusAfterDraw(".sidebar .narrow-only");
}

export function closeDrawer() {
  if (!isDrawerOpen) return;
  isDrawerOpen = false;
  // The button that opens the drawer.
  focusAfterDraw("main .narrow-only");
}

/** Sets the tab's title from the screen's title and the number of waiting cards. A hidden tab is not drawn, so the inbox calls this too. */
export function updateTabTitle() {
  const waiting = state.inbox.length ? `(${state.inbox.length}) ` : "";
  const title = `${waiting}${screenTitle && `${screenTitle} · `}greenroom`;
  if (document.title !== title) document.title = title;
}

/** @param {{ heading: string, tabTitle?: string, actions?: Child }} props The tab's title is the heading by default. */
export function topBar({ heading, tabTitle = heading, actions }) {
  const drawn = () => {
    screenTitle = tabTitle;
    updateTabTitle();
  };
  const openerClass = `quiet square narrow-only${state.inbox.length ? " has-waiting" : ""}`;
  return h(
    "header",
    { class: "top-bar", drawn },
    iconButton("menu", "Open sidebar", openDrawer, { class: openerClass }),
    h("h1", { class: "clipped", dir: "auto", tabindex: -1 }, heading),
    actions,
  );
}
