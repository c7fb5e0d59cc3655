// Adds a provider and tries it.

/** @import { ApiError } from "../client.js" */
/** @import { Provider } from "../types.js" */

import { field, select } from "../app/controls.js";
import { h } from "../app/dom.js";
import { toast } from "../app/notices.js";
import { ask } from "../app/overlays.js";
import { client, loadProviders, providerOf, state } from "../app/state.js";
import { commaList } from "../app/text.js";

/** @type {Record<string, string>} */
export const PROTOCOLS = {
  chat: "OpenAI chat completions",
  responses: "OpenAI responses",
  anthropic: "Anthropic messages",
  runs: "Hermes",
  opencode: "OpenCode",
  squilla: "OpenSquilla",
  bridge: "Agent Bridge",
};

/** @param {ApiError} error */
function unlessGone(error) {
  if (error.kind !== "not_found") throw error;
}

/** @param {() => Promise<void>} reload */
export async function addProvider(reload) {
  /** @type {{ presets: { name: string, api: string, base_url: string }[], apis: string[] }} */
  const known = await client.request("GET", "presets");
  const presets = known.presets.filter(({ api }) => known.apis.includes(api));
  const protocols = Object.fromEntries(known.apis.map((api) => [api, PROTOCOLS[api] ?? api]));
  const isFirst = state.providers?.providers.every(({ api }) => api === "sim");
  const preset = select({
    ...Object.fromEntries(presets.map(({ name }) => [name, name])),
    "": "Another server, or an agent",
  });
  const [name, api] = [h("input", { required: true }), select(protocols)];
  const url = h("input", { required: true, type: "url", placeholder: "https://" });
  const key = h("input", { type: "password", autocomplete: "off" });
  const [models, allow] = [h("input"), h("input")];
  const fillIn = () => {
    const chosen = presets.find((own) => own.name === preset.value);
    [name.value, api.value, url.value] = chosen ? [chosen.name, chosen.api, chosen.base_url] : ["", "chat", ""];
  };
  preset.addEventListener("change", fillIn);
  fillIn();

  /** The one that this form has made, and so may replace. */
  let made = "";
  const add = async () => {
    const id = name.value.trim();
    if (id !== made && providerOf(id))
      throw new Error(`there is already a provider called ${id}. Choose another name, or remove that one`);
    const path = `providers/${encodeURIComponent(id)}`;
    const listed = (/** @type {HTMLInputElement} */ input) => (input.value.trim() ? commaList(input.value) : undefined);
    // A box that has been emptied since the last try would otherwise keep its value.
    if (id === made) await client.request("DELETE", path).catch(unlessGone);
    await client.request("PUT", path, {
      api: api.value,
      base_url: url.value.trim(),
      api_key: key.value.trim(),
      models: listed(models),
      allow: listed(allow),
    });
    made = id;
    /** @type {Provider} */
    const { error } = await client.request("POST", `${path}/ping`);
    if (!error && isFirst) await client.request("PUT", "providers/default", { provider: id });
    await (!error && isFirst ? loadProviders() : reload());
    if (error) throw new Error(`it was added, but did not answer. ${error.message}`);
    toast(`${id} is ready`);
    if (isFirst) location.hash = "#/";
  };
  const fields = [
    field("Start from", preset),
    h("div", "pair", field("Name", name), field("Protocol", api)),
    field("Base URL", url),
    field("API key", key, "It is stored encrypted, and never shown again. A local server may need none."),
    field("Models", models, "Separated by commas. Leave it empty to ask the provider."),
    field(
      "Who may use it",
      allow,
      "Names, group:NAME or everyone. If empty: everyone for an LLM, and admins for an agent.",
    ),
  ];
  ask("Add a provider", fields, "Add and ping", add);
}
