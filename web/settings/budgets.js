// Each person's limits, and how much of them is used.

/** @import { Section } from "./page.js" */

import { button, field } from "../app/controls.js";
import { h } from "../app/dom.js";
import { ask } from "../app/overlays.js";
import { client, loadPeople, nameOf } from "../app/state.js";
import { compact, count } from "../app/text.js";
import { gauge, heading, table } from "./parts.js";

/** @typedef {Record<string, number | null>} Limits */
/** @typedef {{ user: string, limits: Limits, own: Limits, spent: number, stored_bytes: number | null, renews: string }} Budget */

const LIMITS = {
  tokens: "Tokens in a period",
  turns_per_minute: "Turns a minute",
  concurrent_turns: "Turns at once",
  storage_mib: "Storage in MiB",
};

/** @returns {Promise<Budget[]>} */
export const loadBudgets = async () => (await client.request("GET", "budgets")).budgets;

/** @type {Section} */
export async function budgets(reload) {
  const [all] = await Promise.all([loadBudgets(), loadPeople()]);
  /** @param {Budget} budget */
  const row = ({ user, limits, own, spent, stored_bytes }) => {
    const name = nameOf(user);
    const edit = () => {
      const inputs = Object.entries(LIMITS).map(([key, label]) => ({
        key,
        label,
        input: h("input", { type: "number", min: 1, value: own[key] }),
      }));
      const read = () => Object.fromEntries(inputs.map(({ key, input }) => [key, input.valueAsNumber || null]));
      const fields = [
        h("p", "muted", "Where a box is empty, the config file decides."),
        ...inputs.map(({ label, input }) => field(label, input)),
      ];
      ask(`Limits for ${name}`, fields, "Save", () =>
        client.request("PATCH", `users/${user}`, { limits: read() }).then(reload),
      );
    };
    const used = limits.tokens
      ? [`${compact(spent)} of ${compact(limits.tokens)}`, gauge(`Budget used by ${name}`, spent, limits.tokens)]
      : `${compact(spent)}, no limit`;
    const others = [limits.turns_per_minute, limits.concurrent_turns].map((limit) => (limit ? count(limit) : "Any"));
    const stored = Math.ceil((stored_bytes ?? 0) / 2 ** 20);
    const storage = limits.storage_mib
      ? [
          `${count(stored)} of ${count(limits.storage_mib)} MiB`,
          gauge(`Storage used by ${name}`, stored, limits.storage_mib),
        ]
      : "No limit";
    return [
      name,
      used,
      storage,
      ...others,
      button("Edit", edit, { class: "small", "aria-label": `Edit limits for ${name}` }),
    ];
  };
  return [
    heading("Budgets", `Tokens count both ways. This period ends on ${all[0].renews} at 00:00 UTC.`),
    table("Budgets", ["Name", "Tokens", "Storage", "#Turns a minute", "#Turns at once", ""], all.map(row)),
  ];
}
