// Past approvals and questions: those that this person settled, and those in their own conversations.

/** @import { DecisionList, DecisionView } from "#api" */

import { client, nameOf, state } from "../app/state.js";
import { describeDecision } from "../chat/tool-step.js";
import { formatTime, revealHidden } from "../ui/text.js";
import { h, memo } from "../view/describe.js";
import { earlierButton, heading, pagedLog, section, table } from "./layout.js";

const COLUMNS = ["When", "Request", "For", "Decision"];

export const decisions = section({
  load: () => pagedLog(loadPage),
  view: (log) => [
    heading("Decisions", "What you have allowed, denied or answered, and what was decided in your conversations."),
    memo([log.items, state.people], () =>
      table({
        label: "Decisions",
        columns: COLUMNS,
        rows: log.items.map(row),
        ifEmpty: "Nothing has been decided yet.",
      }),
    ),
    earlierButton(log),
  ],
});

/** @param {string} cursor */
async function loadPage(cursor) {
  /** @type {DecisionList} */
  const { decisions, next } = await client.request("GET", cursor ? `decisions?cursor=${cursor}` : "decisions");
  return { items: decisions, next };
}

/** A row has no link to its conversation, which an approver may not be allowed to open. @param {DecisionView} decision */
function row(decision) {
  // `request` is the API's name for the card that was settled.
  const { kind, text, provider, tool, folder, author } = decision.request;
  const cardText = kind === "approval" ? h("code", "verbatim", revealHidden(text)) : revealHidden(text);
  const source = [provider, tool, folder].filter(Boolean).join(" · ");
  return {
    cells: [
      h("span", "no-wrap", formatTime(decision.at)),
      [h("div", "plain", cardText), h("small", "plain", revealHidden(source))],
      nameOf(author),
      [h("div", {}, describeDecision(decision)), decision.answer && h("small", "plain", decision.answer)],
    ],
  };
}
