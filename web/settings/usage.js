// Who spent what: everyone's usage for an admin, or else this person's own.

/** @import { Budget, UsageList, UsageRow } from "#api" */
/** @import { Reload } from "./layout.js" */

import { client, isAdmin, nameOf, serverNow, state } from "../app/state.js";
import { select } from "../ui/forms.js";
import { formatCompact, formatCount, modelName } from "../ui/text.js";
import { h, memo } from "../view/describe.js";
import { loadBudgets } from "./budgets.js";
import { csvLink, gauge, heading, section, table, tiles } from "./layout.js";

const DAY_MS = 86_400_000;
const PERIODS = { 7: "7 days", 30: "30 days", 90: "90 days" };

/** The length of the period. It is kept when the person leaves the section and comes back. */
let periodDays = 30;

/** @param {UsageRow[]} rows @param {"turns" | "input_tokens" | "output_tokens" | "estimated_tokens" | "cost"} column */
const sum = (rows, column) => rows.reduce((total, row) => total + (row[column] ?? 0), 0);
/** @param {UsageRow[]} rows */
const totalTokens = (rows) => sum(rows, "input_tokens") + sum(rows, "output_tokens");
/** @param {UsageRow[]} rows */
const formatCost = (rows) =>
  rows.some(({ cost }) => typeof cost === "number") ? sum(rows, "cost").toFixed(2) : "No prices";

async function load() {
  // The first ten characters of an ISO time are its date, YYYY-MM-DD.
  const dayOf = (/** @type {number} */ daysAgo) => new Date(serverNow() - daysAgo * DAY_MS).toISOString().slice(0, 10);
  const days = Array.from({ length: periodDays }, (_, daysAgo) => dayOf(daysAgo)).reverse();
  const path = `usage?from=${days[0]}&to=${days.at(-1)}`;
  /** @type {[UsageList, Budget[]]} */
  const [{ usage: rows }, budgets] = await Promise.all([client.request("GET", path), loadBudgets()]);
  return { days, path, rows, budget: budgets.find(({ user }) => user === state.me.id) };
}

export const usage = section({
  load,
  view({ days, path, rows, budget }, reload) {
    const estimated = sum(rows, "estimated_tokens");
    const explanation = `${isAdmin() ? "Everyone's" : "Yours"}, by day in UTC.`;
    return [
      heading("Usage", explanation, periodSelect(reload), csvLink(`${path}&format=csv`)),
      budget && ownBudget(budget),
      tiles({
        Turns: formatCount(sum(rows, "turns")),
        "Tokens in": formatCompact(sum(rows, "input_tokens")),
        "Tokens out": formatCompact(sum(rows, "output_tokens")),
        Cost: formatCost(rows),
      }),
      memo([rows], () => chart(days, rows)),
      isAdmin() && memo([rows, state.people], () => breakdown(rows, "Person", ({ user }) => user, nameOf)),
      memo([rows], () => breakdown(rows, "Model", modelName)),
      estimated > 0 &&
        h("small", {}, `${formatCount(estimated)} of these tokens are estimates, since the provider reported none.`),
    ];
  },
});

/** @param {Reload} reload */
function periodSelect(reload) {
  const change = (/** @type {{ target: HTMLSelectElement }} */ { target }) => {
    periodDays = Number(target.value);
    return reload();
  };
  return select(PERIODS, { "aria-label": "Period", value: periodDays, change });
}

/** @param {Budget} budget */
function ownBudget({ spent, limits, renews }) {
  if (!limits.tokens) return undefined;
  const text = `You have used ${formatCount(spent)} of your ${formatCount(limits.tokens)} tokens. They renew on ${renews}.`;
  return h("p", {}, text, gauge("Budget used", spent, limits.tokens));
}

/**
 * A table of totals by group, the largest first.
 * @param {UsageRow[]} rows @param {string} column @param {(row: UsageRow) => string} groupOf @param {(group: string) => string} [labelOf]
 */
function breakdown(rows, column, groupOf, labelOf = String) {
  if (!rows.length) return undefined;
  const groups = [...Map.groupBy(rows, groupOf)].sort(
    ([, first], [, second]) => totalTokens(second) - totalTokens(first),
  );
  return table({
    label: `Usage by ${column.toLowerCase()}`,
    columns: [column, "#Turns", "#Tokens in", "#Tokens out", "#Cost"],
    rows: groups.map(([name, group]) => {
      const counts = [sum(group, "turns"), sum(group, "input_tokens"), sum(group, "output_tokens")];
      return { cells: [labelOf(name), ...counts.map(formatCount), formatCost(group)] };
    }),
  });
}

/** A stacked bar for each day. @param {string[]} days @param {UsageRow[]} rows */
function chart(days, rows) {
  const byDay = Map.groupBy(rows, ({ day }) => day);
  const highest = Math.max(0, ...[...byDay.values()].map(totalTokens));
  /** @param {string} kind @param {number} tokens */
  const segment = (kind, tokens) => h("i", { class: kind, style: { height: `${(100 * tokens) / (highest || 1)}%` } });
  const bars = days.map((day) => {
    const input = sum(byDay.get(day) ?? [], "input_tokens");
    const output = sum(byDay.get(day) ?? [], "output_tokens");
    const title = `${day}: ${formatCount(input)} in, ${formatCount(output)} out`;
    return h("div", { title }, segment("output_tokens", output), segment("input_tokens", input));
  });
  /** @param {string} kind @param {string} label */
  const legend = (kind, label) => h("span", {}, h("i", kind), label);
  return h(
    "figure",
    "chart",
    h(
      "figcaption",
      {},
      h("strong", "grow", "Tokens a day"),
      legend("input_tokens", "In"),
      legend("output_tokens", "Out"),
    ),
    h("small", {}, formatCompact(highest)),
    h("div", { class: "bars", role: "img", "aria-label": `Tokens a day, at most ${formatCount(highest)}` }, bars),
    h("div", "axis", h("small", {}, days[0]), h("small", {}, days.at(-1))),
  );
}
