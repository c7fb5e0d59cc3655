// Forms and their fields. What is typed stays in the controls, and is read by name when the form is submitted.

/** @import { Attributes, Child, ElementDescription, Self } from "../view/describe.js" */

import { component, h, withAttributes } from "../view/describe.js";
import { formatSentence } from "./text.js";

/** The `keyCode` of a key press that an input method has handled. */
const INPUT_METHOD_KEY_CODE = 229;

let fieldCount = 0;

/** @type {(props: { label: Child, control: ElementDescription, hint?: string }) => Child} */
const labelledField = component(() => {
  const id = `field-${++fieldCount}`;
  return ({ label, control, hint }) =>
    h(
      "div",
      "field",
      h("label", { class: "label", for: id }, label),
      withAttributes(control, { id, "aria-describedby": hint && `${id}-hint` }),
      hint && h("small", { id: `${id}-hint` }, hint),
    );
});

/** A control with its label, and a hint below. @param {Child} label @param {ElementDescription} control @param {string} [hint] */
export function field(label, control, hint) {
  return labelledField({ label, control, hint });
}

/** @param {Record<string, string>} options Labels by value. @param {Attributes} attributes */
export function select(options, attributes) {
  const option = (/** @type {string[]} */ [value, label]) => h("option", { key: value, value }, label);
  return h("select", attributes, Object.entries(options).map(option));
}

/**
 * @typedef {object} FormProps
 * @property {Child} fields
 * @property {string} action The label of the submit button.
 * @property {(values: Record<string, string>, data: FormData) => unknown} submit Gets each named control's value.
 * @property {Child} [otherButtons]
 * @property {boolean} [isDestructive]
 */

/** A form that submits once at a time. If `submit` throws, the form shows the error and keeps what was typed. */
export const form = component((/** @type {Self<FormProps>} */ self) => {
  let isBusy = false;
  let errorMessage = "";

  /** @param {SubmitEvent} event */
  async function submit(event) {
    event.preventDefault();
    if (isBusy) return;
    const data = new FormData(/** @type {HTMLFormElement} */ (event.currentTarget));
    isBusy = true;
    errorMessage = "";
    try {
      await self.props.submit(/** @type {Record<string, string>} */ (Object.fromEntries(data)), data);
    } catch (error) {
      errorMessage = /** @type {Error} */ (error).message;
    } finally {
      isBusy = false;
    }
  }

  return ({ fields, action, otherButtons, isDestructive }) => {
    const look = isDestructive ? "primary danger" : "primary";
    const submitButton = h("button", { class: look, type: "submit", "aria-disabled": isBusy && "true" }, action);
    return h(
      "form",
      { class: "stack", submit },
      fields,
      h("p", { class: "error", role: "alert" }, errorMessage && formatSentence(errorMessage)),
      h("div", "buttons", otherButtons, submitButton),
    );
  };
});

/** Whether a key press is Enter without Shift, and not the one that ends an input method's word. @param {KeyboardEvent} event */
export function isPlainEnter(event) {
  // Safari ends the composition before this event, but still gives it the input method's key code.
  return event.key === "Enter" && !event.shiftKey && !event.isComposing && event.keyCode !== INPUT_METHOD_KEY_CODE;
}

/** Splits a field's text at its commas, and drops empty items. @param {string} text */
export function splitCommas(text) {
  const items = text.split(",").map((item) => item.trim());
  return items.filter(Boolean);
}
