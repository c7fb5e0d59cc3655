// A button that opens a menu. The browser closes the menu on Escape, or on a click outside it.

/** @import { Self } from "../view/describe.js" */
/** @import { IconName } from "./icons.js" */

import { component, h } from "../view/describe.js";
import { button, iconButton } from "./controls.js";

/** Pixels between the menu and its button, and between the menu and the window's edge. */
const GAP = 4;
const MARGIN = 8;

/** @typedef {{ label: string, onSelect: () => unknown }} MenuItem */

export const menuButton = component(
  (/** @type {Self<{ icon: IconName, label: string, items: (MenuItem | false)[] }>} */ self) => {
    let isOpen = false;
    /** @type {Record<string, string>} */
    let position = {};

    /** @param {HTMLElement} menu @param {AbortSignal} removal */
    function show(menu, removal) {
      menu.showPopover();
      position = positionBeside(/** @type {Element} */ (menu.previousElementSibling), menu);
      self.redraw();
      menu.querySelector("button")?.focus({ preventScroll: true });
      // The browser gives the focus back when a popover is hidden, but not when it is only removed.
      removal.addEventListener("abort", () => menu.hidePopover());
    }

    /** @param {KeyboardEvent} event */
    function keydown(event) {
      const menu = /** @type {HTMLElement} */ (event.currentTarget);
      if (event.key === "Tab") isOpen = false;
      const direction = { ArrowDown: 1, ArrowUp: -1 }[event.key];
      if (!direction) return;
      event.preventDefault();
      const entries = [...menu.querySelectorAll("button")];
      const current = entries.findIndex((entry) => entry.matches(":focus"));
      entries.at((current + direction) % entries.length)?.focus();
    }

    /** @param {MenuItem} item */
    function entry({ label, onSelect }) {
      const select = () => {
        isOpen = false;
        return onSelect();
      };
      return button(label, select, { role: "menuitem" });
    }

    const open = () => (isOpen = true);
    const toggle = (/** @type {ToggleEvent} */ event) => (isOpen = event.newState === "open");

    return ({ icon, label, items }) => {
      const menu = { class: "menu", role: "menu", popover: "auto", "aria-label": label, style: position };
      const entries = () => items.map((item) => item && entry(item));
      return h(
        "div",
        "menu-button",
        // `data-repeatable` exempts the button from the double-click guard.
        iconButton(icon, label, open, { "aria-haspopup": "menu", "data-repeatable": label }),
        isOpen && h("div", { ...menu, mounted: show, toggle, keydown }, entries()),
      );
    };
  },
);

/** Places a menu below its button and flush left with it, or on the other side where there is no room. @param {Element} opener @param {HTMLElement} menu */
function positionBeside(opener, { offsetWidth: width, offsetHeight: height }) {
  const { top, bottom, left, right } = opener.getBoundingClientRect();
  const fitsBelow = bottom + height + MARGIN < innerHeight;
  const fitsRight = left + width + MARGIN < innerWidth;
  return {
    top: `${fitsBelow ? bottom + GAP : top - height - GAP}px`,
    left: `${Math.max(MARGIN, fitsRight ? left : right - width)}px`,
  };
}
