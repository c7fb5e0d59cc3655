// Keeps a growing conversation scrolled to its end, until the reader scrolls up.

import { drawNow, redraw } from "../view/draw.js";

/** Scrolling down to within this many pixels of the end starts following again. */
const NEAR_END_PX = 24;
/** Scroll positions are fractional, so a distance below this counts as the very end. */
const AT_END_PX = 1;

export class ScrollFollower {
  isFollowing = true;
  /** @type {HTMLElement | undefined} */
  #element;
  /** The last known scroll position, which tells the direction of the next scroll. */
  #top = 0;

  /** Starts to watch a scrolling element and its one child. @param {HTMLElement} element @param {AbortSignal} signal */
  watch(element, signal) {
    this.#element = element;
    element.addEventListener("scroll", () => this.#onScroll(element));
    // A wheel's scrolling is animated, and the next token would undo it before its first `scroll` event.
    const onWheel = (/** @type {WheelEvent} */ { deltaY }) => {
      if (deltaY < 0 && element.scrollTop > 0) this.#setFollowing(false);
    };
    element.addEventListener("wheel", onWheel, { passive: true });
    const observer = new ResizeObserver(() => this.isFollowing && this.followEnd());
    observer.observe(element);
    observer.observe(element.children[0]);
    signal.addEventListener("abort", () => observer.disconnect());
  }

  /** Scrolls to the end, and stays there. */
  followEnd() {
    this.#setFollowing(true);
    if (!this.#element) return;
    this.#element.scrollTop = this.#element.scrollHeight;
    this.#top = this.#element.scrollTop;
  }

  /** Draws turns that are added above the others, without moving what is being read. */
  drawKeepingPosition() {
    const anchor = this.isFollowing ? undefined : this.#element?.querySelector("article");
    const topBefore = anchor?.getBoundingClientRect().top ?? 0;
    drawNow();
    if (this.#element && anchor?.isConnected) this.#element.scrollTop += anchor.getBoundingClientRect().top - topBefore;
  }

  /** @param {HTMLElement} element */
  #onScroll({ scrollTop, scrollHeight, clientHeight }) {
    const distanceToEnd = scrollHeight - clientHeight - scrollTop;
    // Content that shrinks also lowers `scrollTop`, but leaves the view at the very end.
    if (scrollTop < this.#top && distanceToEnd > AT_END_PX) this.#setFollowing(false);
    else if (distanceToEnd < (scrollTop > this.#top ? NEAR_END_PX : AT_END_PX)) this.#setFollowing(true);
    this.#top = scrollTop;
  }

  /** @param {boolean} isFollowing */
  #setFollowing(isFollowing) {
    if (isFollowing !== this.isFollowing) redraw();
    this.isFollowing = isFollowing;
  }
}
