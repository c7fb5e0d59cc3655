// Buttons, fields and forms.

/** @import { Attributes, Child } from "./dom.js" */
/** @import { IconName } from "./icons.js" */

import { fill, h } from "./dom.js";
import { icon } from "./icons.js";
import { announce } from "./notices.js";
import { sentence } from "./text.js";

/**
 * A click that comes while the last is still being carried out is ignored.
 * @param {Child | Child[]} label @param {(event: MouseEvent) => unknown} act @param {Attributes} [attributes]
 */
export function button(label, act, attributes) {
  const element = h("button", { type: "button", ...attributes }, label);
  element.addEventListener("click", (event) => whileBusy(element, () => act(event)));
  return element;
}

/** @param {IconName} name @param {string} label @param {(event: MouseEvent) => unknown} act @param {Attributes} [attributes] */
export function iconButton(name, label, act, attributes) {
  return button(icon(name), act, { class: "quiet square", "aria-label": label, title: label, ...attributes });
}

/** @param {HTMLElement} element @param {() => unknown} work */
async function whileBusy(element, work) {
  if (element.ariaDisabled === "true") return;
  const working = work();
  if (!(working instanceof Promise)) return;
  element.ariaDisabled = "true";
  await working.finally(() => (element.ariaDisabled = null));
}

/** @param {string} label @param {() => string} text */
export function copyButton(label, text) {
  const element = iconButton("copy", label, () => copy(text(), element));
  return element;
}

/** @param {string} text @param {Element} source The button, which shows a tick for a moment. */
export async function copy(text, source) {
  if (navigator.clipboard) await navigator.clipboard.writeText(text);
  else {
    // A page that is not served over HTTPS has no `clipboard`.
    const write = (/** @type {ClipboardEvent} */ event) => {
      event.clipboardData?.setData("text/plain", text);
      event.preventDefault();
    };
    document.addEventListener("copy", write, { once: true });
    document.execCommand("copy");
  }
  announce("Copied");
  fill(source, icon("check"));
  setTimeout(() => fill(source, icon("copy")), 1500);
}

/** @param {string} label @param {string} text */
export function copyable(label, text) {
  const copier = copyButton(`Copy ${label.toLowerCase()}`, () => text);
  return h("div", "field", h("span", "label", label), h("div", "copyable", h("code", {}, text), copier));
}

let fields = 0;

/** @param {Child | Child[]} label @param {HTMLElement} control @param {string} [hint] */
export function field(label, control, hint) {
  control.id = `field-${++fields}`;
  if (hint) control.setAttribute("aria-describedby", `${control.id}-hint`);
  const explanation = hint && h("small", { id: `${control.id}-hint` }, hint);
  return h("div", "field", h("label", { class: "label", for: control.id }, label), control, explanation);
}

/** @param {Record<string, string>} options Labels by value. @param {string} [value] @param {Attributes} [attributes] */
export function select(options, value, attributes) {
  const option = (/** @type {string[]} */ [own, label]) =>
    Object.assign(h("option", { selected: own === value }, label), { value: own });
  return h("select", attributes, Object.entries(options).map(option));
}

/**
 * What `submit` throws is shown in the form, which keeps what was typed.
 * @param {Child[]} children @param {string} action The button's label. @param {() => unknown} submit @param {Child[]} [others] More buttons.
 */
export function form(children, action, submit, others = []) {
  const error = h("p", { class: "error", role: "alert" });
  const primary = h("button", { class: "primary", type: "submit" }, action);
  const element = h("form", "stack", children, error, h("div", "buttons", others, primary));
  element.addEventListener("submit", (event) => {
    event.preventDefault();
    fill(error);
    whileBusy(primary, submit).catch((failure) => fill(error, sentence(failure.message)));
  });
  return element;
}

/** Whether this Enter is the user's own, not one that ends an input method's word. @param {KeyboardEvent} event */
export function isPlainEnter(event) {
  // Safari ends the composition before the key goes down, but keeps its code.
  return event.key === "Enter" && !event.shiftKey && !event.isComposing && event.keyCode !== 229;
}

/** @param {string} name */
export function avatar(name) {
  return h("span", { class: "avatar", "aria-hidden": "true" }, [...name][0]?.toUpperCase());
}
