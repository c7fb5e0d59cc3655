// What the sections of the settings share: loading their data, headings, tables and small indicators.

/** @import { Child, Self } from "../view/describe.js" */

import { on } from "../app/state.js";
import { button } from "../ui/controls.js";
import { formatSentence } from "../ui/text.js";
import { component, h } from "../view/describe.js";

/** @typedef {() => Promise<void>} Reload */

/**
 * Defines a section, which shows nothing until `load` has given its data, and shows the error if that fails.
 * @template Data
 * @param {object} definition
 * @param {() => Promise<Data>} definition.load
 * @param {(data: Data, reload: Reload) => Child} definition.view
 * @param {boolean} [definition.isLive] Whether to load again every second.
 */
export function section({ load, view, isLive }) {
  return component((/** @type {Self<{ onLoaded?: (reload: Reload) => unknown }>} */ self) => {
    /** @type {{ data: Data } | undefined} */
    let loaded;
    let errorMessage = "";

    async function reload() {
      try {
        loaded = { data: await load() };
        errorMessage = "";
      } catch (error) {
        errorMessage = /** @type {Error} */ (error).message;
      }
      self.redraw();
    }
    reload().then(() => !self.signal.aborted && self.props.onLoaded?.(reload));
    if (isLive) on("second", () => !document.hidden && reload(), self.signal);

    return () =>
      h(
        "div",
        "column wide-column stack",
        errorMessage && h("p", { class: "error", role: "alert" }, formatSentence(errorMessage)),
        loaded && view(loaded.data, reload),
      );
  });
}

/**
 * Loads the first page of a log. `loadMore` appends the next.
 * @template Item @param {(cursor: string) => Promise<{ items: Item[], next?: string | null }>} loadPage
 */
export async function pagedLog(loadPage) {
  const log = {
    ...(await loadPage("")),
    async loadMore() {
      const page = await loadPage(log.next ?? "");
      log.items = [...log.items, ...page.items];
      log.next = page.next;
    },
  };
  return log;
}

/** The button under a `pagedLog` that has more pages. @param {{ next?: string | null, loadMore: () => unknown }} log */
export function earlierButton({ next, loadMore }) {
  return next && button("Show earlier entries", loadMore, { class: "quiet" });
}

/** @param {string} title @param {string} explanation @param {Child[]} actions */
export function heading(title, explanation, ...actions) {
  return h("div", "section-head", h("div", "grow", h("h2", {}, title), h("p", "muted", explanation)), actions);
}

/** @typedef {{ key?: string, cells: Child[] }} Row A row that has buttons needs a key, so that they stay with it. */

/**
 * A column whose name begins with `#` holds numbers, and one with no name holds buttons.
 * @param {{ label: string, columns: string[], rows: Row[], ifEmpty?: string }} props
 */
export function table({ label, columns, rows, ifEmpty }) {
  if (!rows.length) return h("p", "placeholder", ifEmpty);
  const names = columns.map((column) => column.replace("#", ""));
  const classes = columns.map((column) => (!column || column.startsWith("#")) && "number");
  const head = names.map((name, index) =>
    h("th", { class: classes[index] }, name || h("span", "visually-hidden", "Actions")),
  );
  const cell = (/** @type {Child} */ content, /** @type {number} */ index) =>
    h("td", { class: classes[index], "data-label": names[index] }, h("div", {}, content));
  const body = rows.map(({ key, cells }) => h("tr", { key }, cells.map(cell)));
  const content = h("table", { "aria-label": label }, h("thead", {}, h("tr", {}, head)), h("tbody", {}, body));
  return h("div", { class: "table", tabindex: 0 }, content);
}

/** A row of large figures. @param {Record<string, string>} figures By name. */
export function tiles(figures) {
  const items = Object.entries(figures).map(([name, figure]) => h("div", {}, h("dt", {}, name), h("dd", {}, figure)));
  return h("dl", "tiles", items);
}

/** @param {boolean | null | undefined} reachable */
export function healthPill(reachable) {
  if (typeof reachable !== "boolean") return h("span", "pill", "Not tried yet");
  return reachable ? h("span", "pill good", "Reachable") : h("span", "pill bad", "Unreachable");
}

/** @param {string} label @param {number} value @param {number} max */
export function gauge(label, value, max) {
  return h("progress", { class: value >= max && "full", value, max, "aria-label": label });
}

/** @param {string} path What follows `/api/`. */
export function csvLink(path) {
  return h("a", { class: "button", href: `/api/${path}`, download: true }, "Download CSV");
}
