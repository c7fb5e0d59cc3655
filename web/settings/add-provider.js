// The form that adds a provider and then pings it, which is a very small call to check that it works.
//
// A preset is a well-known provider's name, protocol and URL, from which the form can start.

/** @import { PresetList, ProviderView } from "#api" */
/** @import { ApiError } from "../client.js" */
/** @import { Reload } from "./layout.js" */

import { navigate } from "../app/route.js";
import { client, loadProviders, providerOf, state } from "../app/state.js";
import { dialogForm, openDialog } from "../ui/dialogs.js";
import { field, select, splitCommas } from "../ui/forms.js";
import { toast } from "../ui/toasts.js";
import { h } from "../view/describe.js";

/** The name of each protocol, by the value of `api`. @type {Record<string, string>} */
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
function ignoreNotFound(error) {
  if (error.kind !== "not_found") throw error;
}

/** Splits a list at its commas, or gives `undefined` for an empty box. @param {string} text */
const optionalList = (text) => (text.trim() ? splitCommas(text) : undefined);

/** @param {Reload} reload */
export async function openAddProvider(reload) {
  /** @type {PresetList} */
  const { apis, presets: allPresets } = await client.request("GET", "presets");
  const presets = allPresets.filter(({ api }) => apis.includes(api));
  const presetNames = {
    ...Object.fromEntries(presets.map(({ name }) => [name, name])),
    "": "Another server, or an agent",
  };
  const protocols = Object.fromEntries(apis.map((api) => [api, PROTOCOLS[api] ?? api]));
  const isFirstProvider = state.providers?.providers.every(({ api }) => api === "sim");
  let preset = presets.at(0);
  /** The provider that an earlier try of this form added, which the next try may replace. */
  let addedId = "";

  /** @param {Record<string, string>} values */
  async function submit(values) {
    const id = values.name.trim();
    if (id !== addedId && providerOf(id)) {
      throw new Error(`there is already a provider called ${id}. Choose another name, or remove that one`);
    }
    const path = `providers/${encodeURIComponent(id)}`;
    // A `PUT` keeps the fields that it leaves out, so a box that was emptied since the last try would keep its value.
    if (id === addedId) await client.request("DELETE", path).catch(ignoreNotFound);
    await client.request("PUT", path, {
      api: values.api,
      base_url: values.url.trim(),
      api_key: values.key.trim(),
      models: optionalList(values.models),
      allow: optionalList(values.allow),
    });
    addedId = id;
    /** @type {ProviderView} */
    const { error } = await client.request("POST", `${path}/ping`);
    const becomesDefault = !error && isFirstProvider;
    if (becomesDefault) await client.request("PUT", "providers/default", { provider: id });
    await (becomesDefault ? loadProviders() : reload());
    if (error) throw new Error(`it was added, but did not answer. ${error.message}`);
    toast(`${id} is ready`);
    if (isFirstProvider) navigate("#/");
  }

  function fields() {
    const change = (/** @type {{ target: HTMLSelectElement }} */ { target }) => {
      preset = presets.find(({ name }) => name === target.value);
    };
    // The key makes new controls when the preset changes, so that they take its values.
    const key = preset?.name ?? "";
    const presetFields = h(
      "div",
      { key, class: "stack" },
      h(
        "div",
        "pair",
        field("Name", h("input", { name: "name", required: true, initial: preset?.name })),
        field("Protocol", select(protocols, { name: "api", initial: preset?.api ?? "chat" })),
      ),
      field(
        "Base URL",
        h("input", { name: "url", required: true, type: "url", placeholder: "https://", initial: preset?.base_url }),
      ),
    );
    return [
      field("Start from", select(presetNames, { change })),
      presetFields,
      field(
        "API key",
        h("input", { name: "key", type: "password", autocomplete: "off" }),
        "It is stored encrypted, and never shown again. A local server may need none.",
      ),
      field("Models", h("input", { name: "models" }), "Separated by commas. Leave it empty to ask the provider."),
      field(
        "Who may use it",
        h("input", { name: "allow" }),
        "Names, group:NAME or everyone. If empty: everyone for an LLM, and admins for an agent.",
      ),
    ];
  }

  openDialog("Add a provider", (close) => dialogForm({ fields: fields(), action: "Add and ping", submit }, close));
}
