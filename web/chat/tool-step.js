// One tool call in an answer: a line with its status and decision, which opens to show its arguments and result.

/** @import { ConversationView, DecisionView, StepDecision, StepView } from "#api" */
/** @import { Turn } from "../client.js" */
/** @import { Self } from "../view/describe.js" */
/** @import { Chat } from "./chat.js" */

import { nameOf } from "../app/state.js";
import { button } from "../ui/controls.js";
import { icon } from "../ui/icons.js";
import { revealHidden } from "../ui/text.js";
import { component, h } from "../view/describe.js";

/** @type {Record<StepDecision["outcome"], string>} */
const OUTCOMES = {
  once: "Allowed",
  session: "Allowed in this conversation",
  always: "Always allowed",
  deny: "Denied",
  answered: "Answered",
  expired: "Expired: nobody decided in time",
  withdrawn: "Withdrawn before anyone decided",
};

/** Says how a card was settled, and by whom or what. @param {StepDecision | DecisionView} decision */
export function describeDecision({ outcome, by, by_name, rule, grant }) {
  const person = by_name ?? (by && nameOf(by));
  if (rule) return `${OUTCOMES[outcome]} by the rule “${rule}”`;
  if (grant) return `Allowed by an earlier grant${person ? ` from ${person}` : ""}`;
  return person ? `${OUTCOMES[outcome]} by ${person}` : OUTCOMES[outcome];
}

export const toolStep = component((/** @type {Self<{ chat: Chat, turn: Turn, step: StepView }>} */ self) => {
  /** The body can be large, so it is drawn only while the step is open. */
  let isOpen = false;
  /** Events carry a long result cut short. This is the whole result once fetched, with the cut one that it replaces. @type {{ cut: StepView["result"], whole: string } | undefined} */
  let loaded;

  async function loadWholeResult() {
    const { chat, turn, step } = self.props;
    const message = turn.answer?.id || (await findAnswerId(chat, turn));
    const whole = await chat.request("GET", `/messages/${message}/tools/${encodeURIComponent(step.id)}`);
    loaded = { cut: step.result, whole: whole.result };
  }

  /** @param {StepView} step */
  function body(step) {
    const wholeResult = loaded?.cut === step.result ? loaded?.whole : undefined;
    const result = wholeResult ?? step.result;
    return h(
      "div",
      "tool-body",
      argumentViews(step.arguments),
      result && [h("small", {}, "Result"), h("pre", { class: "plain result", tabindex: 0 }, result)],
      step.result_cut && !wholeResult && button("Show the whole result", loadWholeResult, { class: "small" }),
    );
  }

  const toggle = (/** @type {ToggleEvent} */ event) => (isOpen = event.newState === "open");

  return ({ step }) => {
    const hasBody = step.result || argumentEntries(step.arguments).length > 0;
    if (!hasBody) return h("div", "tool", h("div", "tool-head", headline(step)));
    return h("details", { class: "tool", toggle }, h("summary", "tool-head", headline(step)), isOpen && body(step));
  };
});

/** Asks the server for the id of an answer that is still streaming, since no event has carried it yet. @param {Chat} chat @param {Turn} turn */
async function findAnswerId(chat, turn) {
  /** @type {ConversationView} */
  const { messages } = await chat.request("GET", "");
  return messages.find((message) => message.turn === turn.id && message.role === "assistant")?.id;
}

/** @param {StepView} step */
function headline({ name, status, preview, decision }) {
  const mark = status === "running" ? h("span", "dot running") : icon(status === "completed" ? "check" : "close");
  // A step that was never allowed did not run, so its decision explains it better than "Failed".
  const wasRefused = decision && ["deny", "expired", "withdrawn"].includes(decision.outcome);
  return [
    h("span", { class: `tool-status ${status}`, role: "img", "aria-label": status, title: status }, mark),
    h("b", {}, revealHidden(name)),
    h("code", {}, revealHidden(preview)),
    status === "failed" && !wasRefused && h("span", "pill bad", "Failed"),
    decision && h("small", "decision", describeDecision(decision)),
  ];
}

/** Lists an object's fields, or any other JSON value under one name. @param {unknown} value @returns {[string, unknown][]} */
function argumentEntries(value) {
  if (value === undefined || value === null) return [];
  return typeof value === "object" && !Array.isArray(value) ? Object.entries(value) : [["Arguments", value]];
}

/** Shows each argument under its name. A string is shown as it is, so that a command keeps its lines. @param {unknown} value */
function argumentViews(value) {
  return argumentEntries(value).map(([name, argument]) => {
    const text = typeof argument === "string" ? argument : JSON.stringify(argument, null, 2);
    return [h("small", {}, revealHidden(name)), h("pre", { class: "verbatim", tabindex: 0 }, revealHidden(text))];
  });
}
