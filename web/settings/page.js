// The settings screen. Its modules load only when it is opened.

/** @import { Child } from "../app/dom.js" */

import { fill, h } from "../app/dom.js";
import { isAdmin } from "../app/state.js";
import { sentence } from "../app/text.js";
import { setTitle, topBar } from "../app/top-bar.js";
import { grants, profile, tokens } from "./account.js";
import { addProvider } from "./add-provider.js";
import { audit } from "./audit.js";
import { budgets } from "./budgets.js";
import { live } from "./live.js";
import { people } from "./people.js";
import { providers } from "./providers.js";
import { usage } from "./usage.js";

/** @typedef {(reload: () => Promise<void>, signal: AbortSignal) => Promise<Child[]>} Section */

/** @type {Record<string, [name: string, build: Section, forAdmins?: boolean]>} */
const SECTIONS = {
  profile: ["Profile", profile],
  providers: ["Providers", providers],
  tokens: ["Tokens", tokens],
  grants: ["Grants", grants],
  usage: ["Usage", usage],
  people: ["People", people, true],
  budgets: ["Budgets", budgets, true],
  audit: ["Audit log", audit, true],
  live: ["Live", live, true],
};

/** @param {string | undefined} wanted @param {AbortSignal} signal */
export function settingsPage(wanted, signal) {
  const open = Object.entries(SECTIONS).filter(([, [, , forAdmins]]) => !forAdmins || isAdmin());
  const isAdding = wanted === "add-provider" && isAdmin();
  const [current, [name, build]] = open.find(([id]) => id === (isAdding ? "providers" : wanted)) ?? open[0];
  const body = h("div", "column broad stack");
  const reload = async () => {
    fill(
      body,
      await build(reload, signal).catch((error) => h("p", { class: "error", role: "alert" }, sentence(error.message))),
    );
  };
  setTitle(name);
  reload().then(() => (isAdding && !signal.aborted ? addProvider(reload) : undefined));
  const links = open.map(([id, [label]]) =>
    h("a", { href: `#/settings/${id}`, "aria-current": id === current && "page" }, label),
  );
  queueMicrotask(() => links.find((link) => link.ariaCurrent)?.scrollIntoView({ block: "nearest", inline: "center" }));
  const content = h("div", { class: "scroller", tabindex: 0, role: "region", "aria-label": name }, body);
  return h(
    "div",
    "screen",
    topBar(h("h1", {}, "Settings")),
    h("nav", { class: "sections", "aria-label": "Settings" }, links),
    content,
  );
}
