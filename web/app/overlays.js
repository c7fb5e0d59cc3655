// Dialogs and menus. The browser holds the focus in them, and closes them on Escape.

/** @import { Child } from "./dom.js" */
/** @import { IconName } from "./icons.js" */

import { button, form, iconButton } from "./controls.js";
import { h } from "./dom.js";

/** @param {string} title @param {(close: () => void) => Child | Child[]} build */
export function dialog(title, build) {
  const element = h("dialog", { "aria-label": title });
  element.addEventListener("close", () => element.remove());
  const close = () => element.close();
  const body = h("div", "stack", build(close));
  element.append(h("h2", {}, title), body, iconButton("close", "Close", close));
  document.body.append(element);
  element.showModal();
  return element;
}

/**
 * A form that closes once `submit` has succeeded.
 * @param {string} title @param {Child[]} fields @param {string} action @param {() => unknown} submit
 */
export function ask(title, fields, action, submit) {
  return dialog(title, (close) => {
    const finish = async () => {
      await submit();
      close();
    };
    return form(fields, action, finish, [button("Cancel", close)]);
  });
}

/** @param {string} title @param {string} consequence @param {string} action @param {() => unknown} act */
export function confirm(title, consequence, action, act) {
  ask(title, [h("p", {}, consequence)], action, act)
    .querySelector(".primary")
    ?.classList.add("danger");
}

/** @typedef {[label: string, act: () => unknown] | false | undefined} MenuItem */

/** @param {IconName} name @param {string} label @param {() => MenuItem[]} items */
export function menuButton(name, label, items) {
  const opener = iconButton(name, label, () => menu(opener, items()), {
    "aria-haspopup": "menu",
    "data-repeatable": label,
  });
  return opener;
}

/** @param {HTMLElement} opener @param {MenuItem[]} items */
function menu(opener, items) {
  const entries = items
    .filter((item) => !!item)
    .map(([label, act]) => {
      const choose = () => {
        element.hidePopover();
        return act();
      };
      return button(label, choose, { role: "menuitem" });
    });
  const element = h("div", { class: "menu", role: "menu", popover: "auto", "aria-label": opener.ariaLabel }, entries);
  element.addEventListener("toggle", () => element.matches(":popover-open") || element.remove());
  element.addEventListener("keydown", (event) => {
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (event.key === "Tab") element.hidePopover();
    if (!step) return;
    event.preventDefault();
    entries.at((entries.findIndex((entry) => entry.matches(":focus")) + step) % entries.length)?.focus();
  });
  opener.after(element);
  element.showPopover();
  const { top, bottom, left, right } = opener.getBoundingClientRect();
  const { offsetWidth: width, offsetHeight: height } = element;
  element.style.top = `${bottom + height + 8 < innerHeight ? bottom + 4 : top - height - 4}px`;
  element.style.left = `${Math.max(8, left + width + 8 < innerWidth ? left : right - width)}px`;
  entries[0]?.focus();
}
