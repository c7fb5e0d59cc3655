// Each person's limits, and how much of them is used.

/** @import { Budget, BudgetList } from "#api" */
/** @import { Reload } from "./layout.js" */

import { client, loadPeople, nameOf } from "../app/state.js";
import { button } from "../ui/controls.js";
import { openForm } from "../ui/dialogs.js";
import { field } from "../ui/forms.js";
import { formatCompact, formatCount } from "../ui/text.js";
import { h } from "../view/describe.js";
import { gauge, heading, section, table } from "./layout.js";

const BYTES_PER_MIB = 2 ** 20;
const LIMITS = /** @type {const} */ ([
  { name: "tokens", label: "Tokens in a period" },
  { name: "turns_per_minute", label: "Turns a minute" },
  { name: "concurrent_turns", label: "Turns at once" },
  { name: "storage_mib", label: "Storage in MiB" },
]);

/** Loads everyone's budgets for an admin, or else this person's, and the names that go with them. */
export async function loadBudgets() {
  /** @type {[BudgetList, unknown]} */
  const [{ budgets }] = await Promise.all([client.request("GET", "budgets"), loadPeople()]);
  return budgets;
}

export const budgets = section({
  load: loadBudgets,
  view: (all, reload) => [
    heading("Budgets", `Tokens count both ways. This period ends on ${all[0].renews} at 00:00 UTC.`),
    table({
      label: "Budgets",
      columns: ["Name", "Tokens", "Storage", "#Turns a minute", "#Turns at once", ""],
      rows: all.map((budget) => row(budget, reload)),
    }),
  ],
});

/** @param {Budget} budget @param {Reload} reload */
function row(budget, reload) {
  const { user, limits, spent, stored_bytes } = budget;
  const name = nameOf(user);
  const tokens = limits.tokens
    ? [
        `${formatCompact(spent)} of ${formatCompact(limits.tokens)}`,
        gauge(`Budget used by ${name}`, spent, limits.tokens),
      ]
    : `${formatCompact(spent)}, no limit`;
  const storedMib = Math.ceil((stored_bytes ?? 0) / BYTES_PER_MIB);
  const storage = limits.storage_mib
    ? [
        `${formatCount(storedMib)} of ${formatCount(limits.storage_mib)} MiB`,
        gauge(`Storage used by ${name}`, storedMib, limits.storage_mib),
      ]
    : "No limit";
  const turnLimits = [limits.turns_per_minute, limits.concurrent_turns].map((limit) =>
    limit ? formatCount(limit) : "Any",
  );
  const edit = button("Edit", () => openLimits(budget, reload), {
    class: "small",
    "aria-label": `Edit limits for ${name}`,
  });
  return { key: user, cells: [name, tokens, storage, ...turnLimits, edit] };
}

/** Opens the form for `own`: the limits set for this person, which override the config file's. @param {Budget} budget @param {Reload} reload */
function openLimits({ user, own }, reload) {
  openForm(`Limits for ${nameOf(user)}`, {
    fields: [
      h("p", "muted", "Where a box is empty, the config file decides."),
      LIMITS.map(({ name, label }) => field(label, h("input", { name, type: "number", min: 1, initial: own[name] }))),
    ],
    action: "Save",
    async submit(values) {
      const limits = Object.fromEntries(LIMITS.map(({ name }) => [name, Number(values[name]) || null]));
      await client.request("PATCH", `users/${user}`, { limits });
      await reload();
    },
  });
}
