// Applies a description's attributes to an element. `describe.js` says what each kind means.

/** @import { Attributes } from "./describe.js" */

/** Names that are instructions to the patcher, and never attributes or events. */
const RESERVED = new Set(["key", "initial", "mounted", "drawn"]);
const FORM_CONTROLS = new Set(["input", "select", "textarea"]);

/**
 * Writes what differs between two descriptions. It does not compare with the element, so an attribute that the user
 * has changed, such as `open` on a `<details>`, stays until the description changes it too.
 * @param {HTMLElement} element @param {Attributes} before @param {Attributes} after @param {EventListenerObject} listener
 */
export function patchAttributes(element, before, after, listener) {
  for (const name in before) {
    if (!(name in after)) writeAttribute(element, name, before[name], undefined, listener);
  }
  for (const name in after) {
    if (after[name] !== before[name]) writeAttribute(element, name, before[name], after[name], listener);
  }
}

/**
 * @param {HTMLElement} element @param {string} name @param {Attributes[string]} before @param {Attributes[string]} after
 * @param {EventListenerObject} listener
 */
function writeAttribute(element, name, before, after, listener) {
  const isControlState = (name === "value" || name === "checked") && FORM_CONTROLS.has(element.localName);
  if (RESERVED.has(name) || isControlState) return;
  if (typeof after === "function") {
    if (typeof before !== "function") element.addEventListener(name, listener);
  } else if (typeof before === "function") {
    element.removeEventListener(name, listener);
  } else if (name === "style") {
    // The content security policy forbids the attribute, but not the properties.
    for (const property of Object.keys(before ?? {})) element.style.removeProperty(property);
    for (const [property, value] of Object.entries(after ?? {})) element.style.setProperty(property, value);
  } else if (after === false || after === null || after === undefined) {
    element.removeAttribute(name);
  } else {
    element.setAttribute(name, after === true ? "" : String(after));
  }
}

/**
 * Sets a form control's value or check mark. A control that already matches is not written to, since that would move
 * the caret and interrupt an input method.
 * @param {Element} element @param {Attributes} attributes @param {{ isNew: boolean }} options
 */
export function patchControlState(element, { value, checked, initial }, { isNew }) {
  const wanted = value ?? (isNew ? initial : undefined) ?? undefined;
  if ((wanted === undefined && checked === undefined) || !FORM_CONTROLS.has(element.localName)) return;
  const control = /** @type {HTMLInputElement} */ (element);
  if (wanted !== undefined && control.value !== String(wanted)) control.value = String(wanted);
  if (checked !== undefined) control.checked = Boolean(checked);
}
