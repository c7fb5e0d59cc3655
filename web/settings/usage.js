// Who spent what: everyone's for an admin, else one's own.

/** @import { Section } from "./page.js" */

import { select } from "../app/controls.js";
import { h } from "../app/dom.js";
import { client, isAdmin, loadPeople, nameOf, now, state } from "../app/state.js";
import { compact, count } from "../app/text.js";
import { modelName } from "../chat/turn.js";
import { loadBudgets } from "./budgets.js";
import { csvLink, gauge, heading, table, tiles } from "./parts.js";

/** @typedef {{ day: string, user: string, provider: string, model: string, turns: number, input_tokens: number, output_tokens: number, estimated_tokens: number, cost: number | null }} Spending */

const DAY = 86_400_000;
let span = 30;

/** @param {Spending[]} rows @param {"turns" | "input_tokens" | "output_tokens" | "estimated_tokens" | "cost"} key */
const sum = (rows, key) => rows.reduce((total, row) => total + (row[key] ?? 0), 0);
const tokensOf = (/** @type {Spending[]} */ rows) => sum(rows, "input_tokens") + sum(rows, "output_tokens");
const costOf = (/** @type {Spending[]} */ rows) =>
  rows.some(({ cost }) => cost !== null) ? sum(rows, "cost").toFixed(2) : "No prices";

/** @type {Section} */
export async function usage(reload) {
  const days = Array.from({ length: span }, (_, index) =>
    new Date(now() - (span - 1 - index) * DAY).toISOString().slice(0, 10),
  );
  const path = `usage?from=${days[0]}&to=${days.at(-1)}`;
  /** @type {[{ usage: Spending[] }, Awaited<ReturnType<typeof loadBudgets>>, unknown]} */
  const [{ usage: rows }, budgets] = await Promise.all([client.request("GET", path), loadBudgets(), loadPeople()]);
  const own = budgets.find(({ user }) => user === state.me.id);
  const change = async () => {
    span = Number(period.value);
    await reload();
    /** @type {HTMLElement | null} */ (document.querySelector("[aria-label=Period]"))?.focus();
  };
  const period = select({ 7: "7 days", 30: "30 days", 90: "90 days" }, String(span), {
    "aria-label": "Period",
    change,
  });
  /** @param {string} label @param {(row: Spending) => string} keyOf @param {(key: string) => string} [name] */
  const breakdown = (label, keyOf, name = String) => {
    const groups = [...Map.groupBy(rows, keyOf)].sort(([, one], [, other]) => tokensOf(other) - tokensOf(one));
    const cells = groups.map(([key, group]) => [
      name(key),
      ...[sum(group, "turns"), sum(group, "input_tokens"), sum(group, "output_tokens")].map(count),
      costOf(group),
    ]);
    return (
      cells.length > 0 &&
      table(`Usage by ${label.toLowerCase()}`, [label, "#Turns", "#Tokens in", "#Tokens out", "#Cost"], cells)
    );
  };
  const estimated = sum(rows, "estimated_tokens");
  return [
    heading("Usage", `${isAdmin() ? "Everyone's" : "Yours"}, by day in UTC.`, period, csvLink(`${path}&format=csv`)),
    !!own?.limits.tokens &&
      h(
        "p",
        {},
        `You have used ${count(own.spent)} of your ${count(own.limits.tokens)} tokens. They renew on ${own.renews}.`,
        gauge("Budget used", own.spent, own.limits.tokens),
      ),
    tiles({
      Turns: count(sum(rows, "turns")),
      "Tokens in": compact(sum(rows, "input_tokens")),
      "Tokens out": compact(sum(rows, "output_tokens")),
      Cost: costOf(rows),
    }),
    chart(days, rows),
    isAdmin() && breakdown("Person", ({ user }) => user, nameOf),
    breakdown("Model", modelName),
    estimated > 0 &&
      h("small", {}, `${count(estimated)} of these tokens are estimates, since the provider reported none.`),
  ];
}

/** @param {string[]} days @param {Spending[]} rows */
function chart(days, rows) {
  const byDay = Map.groupBy(rows, ({ day }) => day);
  const most = Math.max(0, ...[...byDay.values()].map(tokensOf));
  const bar = (/** @type {string} */ day) => {
    const own = byDay.get(day) ?? [];
    const parts = /** @type {const} */ (["output_tokens", "input_tokens"]).map((key) => {
      const part = h("i", key);
      part.style.height = `${(100 * sum(own, key)) / (most || 1)}%`;
      return part;
    });
    return h(
      "div",
      { title: `${day}: ${count(sum(own, "input_tokens"))} in, ${count(sum(own, "output_tokens"))} out` },
      parts,
    );
  };
  const key = (/** @type {string} */ kind, /** @type {string} */ label) => h("span", {}, h("i", kind), label);
  return h(
    "figure",
    "chart",
    h("figcaption", {}, h("strong", "grow", "Tokens a day"), key("input_tokens", "In"), key("output_tokens", "Out")),
    h("small", {}, compact(most)),
    h("div", { class: "bars", role: "img", "aria-label": `Tokens a day, at most ${count(most)}` }, days.map(bar)),
    h("div", "axis", h("small", {}, days[0]), h("small", {}, days.at(-1))),
  );
}
