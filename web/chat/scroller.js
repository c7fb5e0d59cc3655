// Follows the end of a growing conversation, until the reader scrolls up.

import { iconButton } from "../app/controls.js";
import { h } from "../app/dom.js";

const NEAR = 24;

/** @param {HTMLElement} content @param {string} label @param {AbortSignal} signal */
export function scroller(content, label, signal) {
  const element = h("div", { class: "scroller", tabindex: 0, role: "region", "aria-label": label }, content);
  const jump = iconButton("down", "Jump to the end", follow, { class: "round jump", hidden: true });
  let following = true;
  let top = 0;

  /** @param {boolean} value */
  function setFollowing(value) {
    following = value;
    jump.hidden = value;
  }
  function follow() {
    setFollowing(true);
    element.scrollTop = element.scrollHeight;
    top = element.scrollTop;
  }

  element.addEventListener("scroll", () => {
    const below = element.scrollHeight - element.clientHeight - element.scrollTop;
    // Content that shrinks also moves the top, but leaves it at the very end.
    if (element.scrollTop < top && below > 1) setFollowing(false);
    else if (below < (element.scrollTop > top ? NEAR : 1)) setFollowing(true);
    top = element.scrollTop;
  });
  // A wheel's scrolling is animated, and the next token would cut it short before it has shown.
  element.addEventListener("wheel", ({ deltaY }) => deltaY < 0 && element.scrollTop > 0 && setFollowing(false), {
    passive: true,
  });
  const observer = new ResizeObserver(() => following && follow());
  observer.observe(content);
  observer.observe(element);
  signal.addEventListener("abort", () => observer.disconnect());

  /** Makes a change above the view without moving what is being read. @param {Element | null} anchor @param {() => void} change */
  function holding(anchor, change) {
    const before = following ? undefined : anchor?.getBoundingClientRect().top;
    change();
    if (anchor?.isConnected && before !== undefined) element.scrollTop += anchor.getBoundingClientRect().top - before;
  }
  return { element, jump, follow, holding };
}
