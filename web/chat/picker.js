// Chooses a provider and model. The server gives the list, its order and the default.

/** @import { Conversation, ModelChoice } from "../types.js" */

import { button } from "../app/controls.js";
import { h, refill } from "../app/dom.js";
import { dialog } from "../app/overlays.js";
import { client, emit, on, providerOf, state } from "../app/state.js";
import { modelName } from "./turn.js";

/** @param {() => Conversation | undefined} current @param {AbortSignal} signal */
export function picker(current, signal) {
  const element = h("select", { class: "picker", "aria-label": "Model" });
  /** @type {ModelChoice[]} */
  let choices = [];

  const show = () => {
    const conversation = current();
    const chosen = conversation ?? state.providers?.default;
    const isChosen = (/** @type {ModelChoice} */ { provider, model }) =>
      provider === chosen?.provider && model === chosen.model;
    choices = state.providers?.choices ?? [];
    // A conversation is never moved unasked, even off a provider that has gone.
    if (chosen && !choices.some(isChosen)) choices = [{ provider: chosen.provider, model: chosen.model }, ...choices];
    const labels = choices.map((choice) => modelName(choice) + remark(choice));
    refill(element, labels, () => (labels.length ? labels : ["No model"]).map((label) => h("option", {}, label)));
    element.selectedIndex = Math.max(0, choices.findIndex(isChosen));
    element.disabled = !choices.length || (!!conversation && conversation.owner !== state.me.id);
  };

  element.addEventListener("change", async () => {
    const [choice, conversation] = [choices[element.selectedIndex], current()];
    if (!conversation) return setDefault(choice);
    const move = (/** @type {object} */ more) =>
      client.request("PATCH", `conversations/${conversation.id}`, { ...choice, ...more });
    const last = conversation.turns.at(-1)?.answer;
    if (
      providerOf(choice.provider)?.agent &&
      last &&
      last.provider !== choice.provider &&
      conversation.provider !== choice.provider
    ) {
      offerToCarry(choice, () => move({ backfill: true })).addEventListener("close", show);
    } else await move({}).finally(show);
  });
  on("providers", show, signal);
  show();
  return { element, show };
}

/** @param {ModelChoice} choice */
export async function setDefault(choice) {
  if (state.providers) state.providers.default = choice;
  emit("providers");
  await client.request("PUT", "providers/default", choice);
}

/** @param {ModelChoice} choice */
function remark({ provider }) {
  const known = providerOf(provider);
  if (!known) return state.providers ? " (not available)" : "";
  if (known.reachable === false) return " (unreachable)";
  return known.agent ? " (agent)" : known.api === "sim" ? " (simulator)" : "";
}

/** @param {ModelChoice} choice @param {() => Promise<unknown>} carry */
function offerToCarry(choice, carry) {
  const startAfresh = () => setDefault(choice).then(() => (location.hash = "#/"));
  return dialog(`Move to ${choice.provider}?`, (close) => [
    h(
      "p",
      {},
      "An agent keeps its own session, and has not seen what others have answered here. It can get a transcript with your next message.",
    ),
    h(
      "div",
      "buttons",
      button("Start a new conversation", startAfresh),
      button("Carry it over", () => carry().then(close), { class: "primary" }),
    ),
  ]);
}
