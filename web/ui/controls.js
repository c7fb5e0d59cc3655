// Buttons, and the small pieces that many screens share.

/** @import { Attributes, Child, Self } from "../view/describe.js" */
/** @import { IconName } from "./icons.js" */

import { component, h } from "../view/describe.js";
import { icon } from "./icons.js";
import { announce } from "./toasts.js";

const COPIED_MARK_MS = 1500;

/** @typedef {(event: MouseEvent) => unknown} OnClick */

const busyButton = component((/** @type {Self<{ label: Child, onClick: OnClick, attributes: Attributes }>} */ self) => {
  let isBusy = false;

  /** @param {MouseEvent} event */
  function click(event) {
    if (isBusy) return undefined;
    const result = self.props.onClick(event);
    if (!(result instanceof Promise)) return undefined;
    isBusy = true;
    return result.finally(() => (isBusy = false));
  }

  // Unlike `disabled`, `aria-disabled` lets the button keep the focus.
  return ({ label, attributes }) =>
    h("button", { type: "button", ...attributes, ...(isBusy && { "aria-disabled": "true" }), click }, label);
});

/**
 * A button. If `onClick` returns a promise, further clicks are ignored until it settles.
 * @param {Child} label @param {OnClick} onClick @param {Attributes} [attributes]
 */
export function button(label, onClick, attributes = {}) {
  return busyButton({ key: attributes.key ? String(attributes.key) : undefined, label, onClick, attributes });
}

/** A button that shows only an icon. @param {IconName} name @param {string} label @param {OnClick} onClick @param {Attributes} [attributes] */
export function iconButton(name, label, onClick, attributes) {
  return button(icon(name), onClick, { class: "quiet square", "aria-label": label, title: label, ...attributes });
}

/** A button that copies what `getText` returns, and then shows a tick for a moment. */
export const copyButton = component(
  (/** @type {Self<{ label: string, getText: (button: Element) => string }>} */ self) => {
    let hasCopied = false;

    /** @param {MouseEvent} event */
    async function copy(event) {
      await writeClipboard(self.props.getText(/** @type {Element} */ (event.currentTarget)));
      announce("Copied");
      hasCopied = true;
      setTimeout(() => {
        hasCopied = false;
        self.redraw();
      }, COPIED_MARK_MS);
    }

    return ({ label }) => iconButton(hasCopied ? "check" : "copy", label, copy);
  },
);

/** @param {string} text */
async function writeClipboard(text) {
  if (navigator.clipboard) return navigator.clipboard.writeText(text);
  // A page that is not served over HTTPS has no `navigator.clipboard`.
  const write = (/** @type {ClipboardEvent} */ event) => {
    event.clipboardData?.setData("text/plain", text);
    event.preventDefault();
  };
  document.addEventListener("copy", write, { once: true });
  document.execCommand("copy");
}

/** A labelled value with a button that copies it. @param {string} label @param {string} text */
export function copyable(label, text) {
  const copy = copyButton({ label: `Copy ${label.toLowerCase()}`, getText: () => text });
  return h("div", "field", h("span", "label", label), h("div", "copyable", h("code", {}, text), copy));
}

/** A person's initial in a circle. @param {string} name */
export function avatar(name) {
  return h("span", { class: "avatar", "aria-hidden": "true" }, [...name][0]?.toUpperCase());
}

/** The part of a screen that scrolls. The keyboard can reach it. @param {string} label @param {Child} content @param {Attributes} [attributes] */
export function scrollRegion(label, content, attributes) {
  return h("div", { class: "scroller", tabindex: 0, role: "region", "aria-label": label, ...attributes }, content);
}
