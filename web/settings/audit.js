/** @import { Section } from "./page.js" */

import { button } from "../app/controls.js";
import { fill, h } from "../app/dom.js";
import { client, loadPeople, nameOf } from "../app/state.js";
import { reveal, when } from "../app/text.js";
import { csvLink, heading, table } from "./parts.js";

/** @typedef {{ at: number, by: string | null, act: string, subject: string, detail: string }} Entry */

/** @type {Section} */
export async function audit() {
  const [list, rows] = [h("div"), /** @type {ReturnType<typeof row>[]} */ ([])];
  let cursor = "";
  const load = async () => {
    const { entries, next } = await client.request("GET", `audit?cursor=${cursor}`);
    rows.push(...entries.map(row));
    cursor = next;
    more.hidden = !next;
    fill(list, table("Audit log", ["When", "Who", "What", "Detail"], rows, "Nothing has happened yet."));
  };
  const more = button("Show earlier entries", load, { class: "quiet" });
  await loadPeople();
  await load();
  return [
    heading(
      "Audit log",
      "Approvals, shares, and changes to people, tokens and providers.",
      csvLink("audit?format=csv"),
    ),
    list,
    more,
  ];
}

/** @param {Entry} entry */
function row({ at, by, act, subject, detail }) {
  return [
    h("span", "unbroken", when(at)),
    by ? nameOf(by) : "Nobody",
    act === "unasked" ? h("span", "pill bad", "acted without asking") : h("span", "pill", act.replaceAll("_", " ")),
    [h("div", "exact", reveal(detail)), h("small", {}, subject)],
  ];
}
