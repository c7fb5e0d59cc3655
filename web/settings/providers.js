// The providers that this person may use, with LLMs and agents in two tabs.

/** @import { ProviderView } from "#api" */
/** @import { Self } from "../view/describe.js" */
/** @import { Reload } from "./layout.js" */

import { client, isAdmin, loadProviders, state } from "../app/state.js";
import { button } from "../ui/controls.js";
import { confirm, openForm } from "../ui/dialogs.js";
import { field } from "../ui/forms.js";
import { formatSentence, formatTime, revealHidden } from "../ui/text.js";
import { component, h } from "../view/describe.js";
import { focusAfterDraw } from "../view/draw.js";
import { openAddProvider, PROTOCOLS } from "./add-provider.js";
import { heading, healthPill, section } from "./layout.js";

/** The order of agents, by protocol, from the bottom of the list up. Any other protocol comes last. */
const AGENTS_BOTTOM_UP = ["acp", "squilla", "runs", "opencode", "bridge"];
const MAX_MODELS_SHOWN = 12;
const TABS = ["LLMs", "Agents"];

/** The selected tab. It is kept when the person leaves the section and comes back. */
let currentTab = TABS[0];

export const providers = section({
  load: loadProviders,
  view(_, reload) {
    const showsAgents = currentTab === "Agents";
    const listed = (state.providers?.providers ?? []).filter(({ agent }) => agent === showsAgents);
    if (showsAgents)
      listed.sort((first, second) => AGENTS_BOTTOM_UP.indexOf(second.api) - AGENTS_BOTTOM_UP.indexOf(first.api));
    const panels = listed.map((provider) => providerPanel({ key: provider.id, provider, reload }));
    const add = isAdmin() && button("Add a provider", () => openAddProvider(reload), { class: "primary" });
    return [
      heading("Providers", "Ping asks a model for a few tokens, and an agent only whether it is well.", add),
      h("div", { class: "tabs", role: "tablist", "aria-label": "Kind of provider", keydown: switchTab }, TABS.map(tab)),
      h(
        "div",
        { class: "stack", role: "tabpanel", "aria-label": currentTab },
        panels.length ? panels : h("p", "placeholder", "None that you may use."),
      ),
    ];
  },
});

/** @param {string} name */
function tab(name) {
  const isSelected = name === currentTab;
  const attributes = { role: "tab", "aria-selected": String(isSelected), tabindex: isSelected ? 0 : -1 };
  return button(name, () => (currentTab = name), attributes);
}

/** @param {KeyboardEvent} event */
function switchTab({ key }) {
  if (key !== "ArrowLeft" && key !== "ArrowRight") return;
  currentTab = currentTab === TABS[0] ? TABS[1] : TABS[0];
  focusAfterDraw("[role=tab][aria-selected=true]");
}

const providerPanel = component((/** @type {Self<{ provider: ProviderView, reload: Reload }>} */ self) => {
  /** The result of the latest ping from this panel. @type {{ provider: ProviderView, milliseconds: number } | undefined} */
  let lastPing;

  async function ping() {
    const startedAt = performance.now();
    const provider = await client.request("POST", `providers/${self.props.provider.id}/ping`);
    lastPing = { provider, milliseconds: Math.round(performance.now() - startedAt) };
    self.redraw();
    await loadProviders();
  }

  /** Runs after a change to the provider, which makes the last ping out of date. */
  function reload() {
    lastPing = undefined;
    return self.props.reload();
  }

  return ({ provider }) => {
    // `added`: an admin added it through the API, and so can change it. `unasked`: the audit entry for a recent step
    // that this agent took without the approval that a rule demands.
    const { id, agent, added, models, unasked } = provider;
    const { reachable, error } = lastPing?.provider ?? provider;
    const result = error ? formatSentence(error.message) : lastPing && `Answered in ${lastPing.milliseconds} ms.`;
    const summary = h(
      "summary",
      {},
      h("strong", {}, id),
      h("small", "grow", describeKind(provider)),
      unasked && h("span", "pill bad", "Acted without asking"),
      healthPill(reachable),
    );
    const buttons = h(
      "div",
      "buttons start",
      button("Ping", ping),
      added &&
        isAdmin() && [
          button("Change key", () => openChangeKey(id, reload), { class: "quiet" }),
          button("Remove", () => confirmRemove(id, reload), { class: "quiet" }),
        ],
      h("p", { class: error ? "error" : "muted", role: "status" }, result),
    );
    const warning =
      unasked &&
      h("div", "banner failure", h("p", "verbatim", `${formatTime(unasked.at)}: `, revealHidden(unasked.detail)));
    return h(
      "details",
      { class: "provider", open: !agent || Boolean(unasked), "aria-label": id },
      summary,
      h("div", "stack", warning, models.length > 0 && modelChips(models), buttons),
    );
  };
});

/** @param {ProviderView} provider */
function describeKind({ api, assistant }) {
  if (api === "sim") return "A simulator, not a model";
  return `${assistant ? "Assistant on " : ""}${PROTOCOLS[api] ?? api.toUpperCase()}`;
}

/** @param {string[]} models */
function modelChips(models) {
  const hiddenCount = models.length - MAX_MODELS_SHOWN;
  return h(
    "ul",
    { class: "chips", "aria-label": "Models" },
    models.slice(0, MAX_MODELS_SHOWN).map((model) => h("li", "chip", h("span", "clipped", model))),
    hiddenCount > 0 && h("li", "muted", `and ${hiddenCount} more`),
  );
}

/** @param {string} id @param {Reload} reload */
function openChangeKey(id, reload) {
  const keyBox = h("input", { name: "key", type: "password", required: true, autocomplete: "off" });
  openForm(`Change the key of ${id}`, {
    fields: field("API key", keyBox, "Its other settings stay as they are."),
    action: "Save",
    submit: ({ key }) => client.request("PUT", `providers/${id}`, { api_key: key.trim() }).then(reload),
  });
}

/** @param {string} id @param {Reload} reload */
function confirmRemove(id, reload) {
  confirm({
    title: `Remove ${id}?`,
    consequence: "Its conversations stay, but need another provider to go on.",
    action: "Remove",
    submit: () => client.request("DELETE", `providers/${id}`).then(reload),
  });
}
