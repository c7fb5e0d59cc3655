// The audit log, for admins.

/** @import { AuditPage, AuditView } from "#api" */

import { client, loadPeople, nameOf, state } from "../app/state.js";
import { formatTime, revealHidden } from "../ui/text.js";
import { h, memo } from "../view/describe.js";
import { csvLink, earlierButton, heading, pagedLog, section, table } from "./layout.js";

const COLUMNS = ["When", "Who", "What", "Detail"];

export const audit = section({
  load: () => loadPeople().then(() => pagedLog(loadPage)),
  view: (log) => [
    heading(
      "Audit log",
      "Approvals, shares, and changes to people, tokens and providers.",
      csvLink("audit?format=csv"),
    ),
    memo([log.items, state.people], () =>
      table({ label: "Audit log", columns: COLUMNS, rows: log.items.map(row), ifEmpty: "Nothing has happened yet." }),
    ),
    earlierButton(log),
  ],
});

/** @param {string} cursor */
async function loadPage(cursor) {
  /** @type {AuditPage} */
  const { entries, next } = await client.request("GET", `audit?cursor=${cursor}`);
  return { items: entries, next };
}

/** @param {AuditView} entry */
function row({ at, by, act, subject, detail }) {
  return {
    cells: [
      h("span", "no-wrap", formatTime(at)),
      by ? nameOf(by) : "Nobody",
      // `act` is the kind of entry. `unasked` is a step that an agent took without the approval that a rule demands.
      act === "unasked" ? h("span", "pill bad", "acted without asking") : h("span", "pill", act.replaceAll("_", " ")),
      [h("div", "verbatim", revealHidden(detail)), h("small", {}, subject)],
    ],
  };
}
