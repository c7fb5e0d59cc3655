// Providers as cards, in two tabs.

/** @import { Provider } from "../types.js" */
/** @import { Section } from "./page.js" */

import { button, field } from "../app/controls.js";
import { fill, h } from "../app/dom.js";
import { ask, confirm } from "../app/overlays.js";
import { client, isAdmin, loadProviders, state } from "../app/state.js";
import { reveal, sentence, when } from "../app/text.js";
import { addProvider, PROTOCOLS } from "./add-provider.js";
import { heading, health } from "./parts.js";

const AGENT_ORDER = ["acp", "squilla", "runs", "opencode", "bridge"];
const MODELS_SHOWN = 12;
const TABS = ["LLMs", "Agents"];
let tab = TABS[0];

/** @type {Section} */
export async function providers(reload) {
  await loadProviders();
  const all = state.providers?.providers ?? [];
  const agents = all
    .filter(({ agent }) => agent)
    .sort((one, other) => AGENT_ORDER.indexOf(other.api) - AGENT_ORDER.indexOf(one.api));
  const panel = h("div", { class: "stack", role: "tabpanel" });
  const tabs = TABS.map((name) => button(name, () => choose(name), { role: "tab" }));
  /** @param {string} name */
  const choose = (name) => {
    tab = panel.ariaLabel = name;
    for (const own of tabs) {
      own.ariaSelected = String(own.textContent === name);
      own.tabIndex = own.textContent === name ? 0 : -1;
    }
    const group = name === "Agents" ? agents : all.filter(({ agent }) => !agent);
    fill(
      panel,
      group.length ? group.map((provider) => card(provider, reload)) : h("p", "nothing", "None that you may use."),
    );
  };
  const keydown = (/** @type {KeyboardEvent} */ { key }) => {
    if (key !== "ArrowLeft" && key !== "ArrowRight") return;
    const other = 1 - TABS.indexOf(tab);
    choose(TABS[other]);
    tabs[other].focus();
  };
  choose(tab);
  const add = isAdmin() && button("Add a provider", () => addProvider(reload), { class: "primary" });
  return [
    heading("Providers", "Ping asks a model for a few tokens, and an agent only whether it is well.", add),
    h("div", { class: "tabs", role: "tablist", "aria-label": "Kind of provider", keydown }, tabs),
    panel,
  ];
}

/** @param {Provider} provider @param {() => Promise<void>} reload */
function card({ id, api, agent, assistant, added, models, reachable, error, unasked }, reload) {
  const [status, result] = [
    h("span", {}, health(reachable)),
    h("p", { class: "error", role: "status" }, error && sentence(error.message)),
  ];
  const ping = async () => {
    const began = performance.now();
    /** @type {Provider} */
    const pinged = await client.request("POST", `providers/${id}/ping`);
    fill(status, health(pinged.reachable));
    result.className = pinged.error ? "error" : "muted";
    fill(
      result,
      pinged.error ? sentence(pinged.error.message) : `Answered in ${Math.round(performance.now() - began)} ms.`,
    );
    await loadProviders();
  };
  const changeKey = () => {
    const key = h("input", { type: "password", required: true, autocomplete: "off" });
    ask(`Change the key of ${id}`, [field("API key", key, "Its other settings stay as they are.")], "Save", () =>
      client.request("PUT", `providers/${id}`, { api_key: key.value.trim() }).then(reload),
    );
  };
  const remove = () =>
    confirm(`Remove ${id}?`, "Its conversations stay, but need another provider to go on.", "Remove", () =>
      client.request("DELETE", `providers/${id}`).then(reload),
    );
  const more = models.length > MODELS_SHOWN && h("li", "muted", `and ${models.length - MODELS_SHOWN} more`);
  const kind =
    api === "sim"
      ? "A simulator, not a model"
      : `${assistant ? "Assistant on " : ""}${PROTOCOLS[api] ?? api.toUpperCase()}`;
  return h(
    "details",
    { class: "provider", open: !agent || !!unasked, "aria-label": id },
    h(
      "summary",
      {},
      h("strong", {}, id),
      h("small", "grow", kind),
      unasked && h("span", "pill bad", "Acted without asking"),
      status,
    ),
    h(
      "div",
      "stack",
      unasked && h("div", "banner failure", h("p", "exact", `${when(unasked.at)}: `, reveal(unasked.detail))),
      models.length > 0 &&
        h(
          "ul",
          { class: "chips", "aria-label": "Models" },
          models.slice(0, MODELS_SHOWN).map((model) => h("li", "chip", h("span", "clipped", model))),
          more,
        ),
      h(
        "div",
        "buttons start",
        button("Ping", ping),
        added && isAdmin() && button("Change key", changeKey, { class: "quiet" }),
        added && isAdmin() && button("Remove", remove, { class: "quiet" }),
        result,
      ),
    ),
  );
}
