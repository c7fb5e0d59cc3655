// Modal dialogs. The browser holds the focus inside one, closes it on Escape, and then gives the focus back.

/** @import { Child } from "../view/describe.js" */
/** @import { FormProps } from "./forms.js" */

import { h } from "../view/describe.js";
import { redraw } from "../view/draw.js";
import { button, iconButton } from "./controls.js";
import { form } from "./forms.js";
import { hasToast, toastRegion } from "./toasts.js";

/** @typedef {{ key: string, title: string, view: (close: () => void) => Child }} Dialog */

/** The open dialogs, the topmost last. @type {Dialog[]} */
let dialogs = [];
let dialogCount = 0;

/** Opens a dialog. `view` gives its content at each draw. @param {string} title @param {Dialog["view"]} view */
export function openDialog(title, view) {
  dialogs = [...dialogs, { key: String(++dialogCount), title, view }];
  redraw();
}

/** Opens a dialog with a form, which closes once `submit` has succeeded. @param {string} title @param {FormProps} props */
export function openForm(title, props) {
  openDialog(title, (close) => dialogForm(props, close));
}

/** A form with a Cancel button, for a dialog. @param {FormProps} props @param {() => void} close */
export function dialogForm(props, close) {
  /** @type {FormProps["submit"]} */
  const submit = async (values, data) => {
    await props.submit(values, data);
    close();
  };
  return form({ ...props, submit, otherButtons: button("Cancel", close) });
}

/**
 * Asks before doing something that cannot be undone.
 * @param {{ title: string, consequence: string, action: string, submit: () => unknown }} options
 */
export function confirm({ title, consequence, action, submit }) {
  openForm(title, { fields: h("p", {}, consequence), action, submit, isDestructive: true });
}

export function closeAllDialogs() {
  dialogs = [];
  redraw();
}

/** The open dialogs and the toast. A modal dialog covers and disables all else, so the toast goes inside the topmost. */
export function overlays() {
  const toastHost = hasToast() ? dialogs.at(-1) : undefined;
  return [
    !toastHost && toastRegion(),
    dialogs.map((dialog) => dialogView(dialog, dialog === toastHost && toastRegion())),
  ];
}

/** @param {Dialog} dialog @param {Child} toast */
function dialogView({ key, title, view }, toast) {
  const close = () => {
    dialogs = dialogs.filter((other) => other.key !== key);
    redraw();
  };
  return h(
    "dialog",
    { key, "aria-label": title, mounted: showModal, close },
    h("h2", {}, title),
    h("div", "stack", view(close)),
    iconButton("close", "Close", close),
    toast,
  );
}

/** @param {HTMLDialogElement} element @param {AbortSignal} removal */
function showModal(element, removal) {
  element.showModal();
  // The browser gives the focus back when a dialog is closed, but not when it is only removed.
  removal.addEventListener("abort", () => element.close());
}
