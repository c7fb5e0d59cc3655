// What the sections of the settings have in common.

/** @import { Child } from "../app/dom.js" */

import { h } from "../app/dom.js";

/** @param {string} title @param {string} explanation @param {...Child} actions */
export function heading(title, explanation, ...actions) {
  return h("div", "section-head", h("div", "grow", h("h2", {}, title), h("p", "muted", explanation)), actions);
}

/**
 * A column whose name begins with `#` holds numbers, and one with no name holds buttons.
 * @param {string} label @param {string[]} columns @param {(Child | Child[])[][]} rows @param {string} [ifEmpty]
 */
export function table(label, columns, rows, ifEmpty) {
  if (!rows.length) return h("p", "nothing", ifEmpty);
  const kind = (/** @type {number} */ index) => ({
    class: (!columns[index] || columns[index].startsWith("#")) && "number",
  });
  const head = columns.map((name, index) =>
    h("th", kind(index), name.replace("#", "") || h("span", "spoken", "Actions")),
  );
  const body = rows.map((cells) =>
    h(
      "tr",
      {},
      cells.map((cell, index) =>
        h("td", { ...kind(index), "data-label": columns[index].replace("#", "") }, h("div", {}, cell)),
      ),
    ),
  );
  const content = h("table", { "aria-label": label }, h("thead", {}, h("tr", {}, head)), h("tbody", {}, body));
  return h("div", { class: "table", tabindex: 0 }, content);
}

/** @param {Record<string, string>} figures By name. */
export function tiles(figures) {
  return h(
    "dl",
    "tiles",
    Object.entries(figures).map(([name, figure]) => h("div", {}, h("dt", {}, name), h("dd", {}, figure))),
  );
}

/** @param {boolean | null} reachable */
export function health(reachable) {
  const [kind, label] =
    reachable === null ? ["", "Not tried yet"] : reachable ? ["good", "Reachable"] : ["bad", "Unreachable"];
  return h("span", `pill ${kind}`, label);
}

/** @param {string} label @param {number} value @param {number} max */
export function gauge(label, value, max) {
  return h("progress", { class: value >= max && "full", value, max, "aria-label": label });
}

/** @param {string} path */
export function csvLink(path) {
  return h("a", { class: "button", href: `/api/${path}`, download: true }, "Download CSV");
}
