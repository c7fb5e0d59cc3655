// Chooses a provider and model. The server gives the list, its order and the default.

/** @import { ModelChoice } from "#api" */
/** @import { Self } from "../view/describe.js" */
/** @import { Chat } from "./chat.js" */

import { navigate } from "../app/route.js";
import { client, isAgent, providerOf, state } from "../app/state.js";
import { button } from "../ui/controls.js";
import { openDialog } from "../ui/dialogs.js";
import { modelName } from "../ui/text.js";
import { component, h, memo } from "../view/describe.js";

/** The value of a choice's `<option>`. @param {ModelChoice} choice */
const optionValue = ({ provider, model }) => JSON.stringify({ provider, model });

export const picker = component((/** @type {Self<{ chat: Chat }>} */ self) => {
  const { chat } = self.props;
  /** A choice that is being saved, and is shown meanwhile. @type {ModelChoice | undefined} */
  let saving;

  /** @param {{ target: HTMLSelectElement }} event */
  async function change({ target }) {
    /** @type {ModelChoice} */
    const choice = JSON.parse(target.value);
    const { conversation } = chat;
    if (!conversation) return setDefault(choice);
    const lastAnswer = conversation.turns.at(-1)?.answer;
    const hasNotSeenHistory = lastAnswer && ![lastAnswer.provider, conversation.provider].includes(choice.provider);
    if (isAgent(choice.provider) && hasNotSeenHistory) return offerTranscript(chat, choice);
    saving = choice;
    await chat.request("PATCH", "", choice).finally(() => (saving = undefined));
  }

  /** @param {string | undefined} value @param {{ isLocked: boolean }} options */
  function view(value, { isLocked }) {
    let choices = state.providers?.choices ?? [];
    // A conversation never changes model by itself, so its model stays listed even if its provider has gone.
    if (value && !choices.map(optionValue).includes(value)) choices = [JSON.parse(value), ...choices];
    const options = choices.map((choice) =>
      h("option", { key: optionValue(choice), value: optionValue(choice) }, modelName(choice) + remark(choice)),
    );
    return h(
      "select",
      { class: "picker", "aria-label": "Model", value, disabled: isLocked || !choices.length, change },
      options.length ? options : h("option", {}, "No model"),
    );
  }

  return () => {
    const chosen = saving ?? chat.conversation ?? state.providers?.default;
    const value = chosen ? optionValue(chosen) : undefined;
    const isLocked = chat.conversation !== undefined && !chat.isOwner;
    return memo([state.providers, value, isLocked], () => view(value, { isLocked }));
  };
});

/** Sets the model of this person's new conversations. @param {ModelChoice} choice */
async function setDefault(choice) {
  if (state.providers) state.providers = { ...state.providers, default: choice };
  await client.request("PUT", "providers/default", choice);
}

/** What the list adds after a model's name. @param {ModelChoice} choice */
function remark(choice) {
  const provider = providerOf(choice.provider);
  if (!provider) return state.providers ? " (not available)" : "";
  if (provider.reachable === false) return " (unreachable)";
  if (provider.agent) return " (agent)";
  return provider.api === "sim" ? " (simulator)" : "";
}

/** Asks how to move to an agent that has not seen the conversation. @param {Chat} chat @param {ModelChoice} choice */
function offerTranscript(chat, choice) {
  const explanation =
    "An agent keeps its own session, and has not seen what others have answered here. It can get a transcript with your next message.";
  const startNew = () => setDefault(choice).then(() => navigate("#/"));
  const carryOver = () => chat.request("PATCH", "", { ...choice, backfill: true });
  openDialog(`Move to ${choice.provider}?`, (close) => [
    h("p", {}, explanation),
    h(
      "div",
      "buttons",
      button("Start a new conversation", startNew),
      button("Carry it over", () => carryOver().then(close), { class: "primary" }),
    ),
  ]);
}
