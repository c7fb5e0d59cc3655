// The settings screen, and its list of sections. This folder's modules load only when the screen is opened.

import { isAdmin } from "../app/state.js";
import { topBar } from "../app/top-bar.js";
import { scrollRegion } from "../ui/controls.js";
import { h } from "../view/describe.js";
import { grants, profile, tokens } from "./account.js";
import { openAddProvider } from "./add-provider.js";
import { audit } from "./audit.js";
import { budgets } from "./budgets.js";
import { decisions } from "./decisions.js";
import { live } from "./live.js";
import { people } from "./people.js";
import { providers } from "./providers.js";
import { usage } from "./usage.js";

const SECTIONS = [
  { id: "profile", name: "Profile", view: profile },
  { id: "providers", name: "Providers", view: providers },
  { id: "tokens", name: "Tokens", view: tokens },
  { id: "grants", name: "Grants", view: grants },
  { id: "decisions", name: "Decisions", view: decisions },
  { id: "usage", name: "Usage", view: usage },
  { id: "people", name: "People", view: people, isForAdmins: true },
  { id: "budgets", name: "Budgets", view: budgets, isForAdmins: true },
  { id: "audit", name: "Audit log", view: audit, isForAdmins: true },
  { id: "live", name: "Live", view: live, isForAdmins: true },
];

/** @param {{ key: string, section?: string }} props The section `add-provider` is Providers with its form open. */
export function settingsScreen({ key, section }) {
  const allowed = SECTIONS.filter(({ isForAdmins }) => !isForAdmins || isAdmin());
  const isAdding = section === "add-provider" && isAdmin();
  const current = allowed.find(({ id }) => id === (isAdding ? "providers" : section)) ?? allowed[0];
  const links = allowed.map(({ id, name }) =>
    h("a", { href: `#/settings/${id}`, "aria-current": id === current.id && "page" }, name),
  );
  const mounted = (/** @type {Element} */ nav) =>
    nav.querySelector("[aria-current]")?.scrollIntoView({ block: "nearest", inline: "center" });
  return h(
    "div",
    { key, class: "screen" },
    topBar({ heading: "Settings", tabTitle: current.name }),
    h("nav", { class: "sections", "aria-label": "Settings", mounted }, links),
    scrollRegion(current.name, current.view({ onLoaded: isAdding ? openAddProvider : undefined })),
  );
}
