// Decides when the page is drawn. A draw calls the root view, and patches the DOM to match what it returns.
//
// The page is drawn after each event that a view handles. Code that changes state at any other time, such as on a
// timer or a message from the server, calls `redraw`.

/** @import { Child } from "./describe.js" */

import { Instance, patchChildren } from "./patch.js";

/** @type {{ instance: Instance, view: () => Child }[]} */
const roots = [];
/** @type {(() => void)[]} */
const workAfterDraw = [];
let isFrameRequested = false;
let isEventDrawQueued = false;

/** Replaces the content of `container` with a view, and keeps it up to date. @param {HTMLElement} container @param {() => Child} view */
export function mount(container, view) {
  const instance = new Instance({ redraw, redrawAfterEvent, afterDraw });
  instance.ownNode = container;
  container.replaceChildren();
  roots.push({ instance, view });
  drawNow();
}

/** Draws in the next frame, once however often it is called. A hidden tab has no frames, so it waits until it is shown. */
export function redraw() {
  if (isFrameRequested) return;
  isFrameRequested = true;
  requestAnimationFrame(() => {
    isFrameRequested = false;
    drawNow();
  });
}

/** Draws before the browser delivers the next event, so that a second key or click meets the new state. */
function redrawAfterEvent() {
  if (isEventDrawQueued) return;
  isEventDrawQueued = true;
  queueMicrotask(() => {
    isEventDrawQueued = false;
    drawNow();
  });
}

/** Runs `work` once, at the end of the next draw. @param {() => void} work */
export function afterDraw(work) {
  workAfterDraw.push(work);
}

/** Draws at once, for code that must measure the result. A view or a hook must not call this. */
export function drawNow() {
  const focusPath = focusedAndAncestors();
  const requested = workAfterDraw.splice(0);
  for (const { instance, view } of roots) patchChildren(instance, [view()]);
  // The elements' own hooks run first, so that requested work finds dialogs open and new elements set up.
  for (const work of [...workAfterDraw.splice(0), ...requested]) work();
  // If the focused control has gone, the keyboard carries on from the nearest region around it.
  if (focusPath[0]?.isConnected === false && document.activeElement === document.body) {
    const region = focusPath.find((element) => element.isConnected && element.hasAttribute("tabindex"));
    region?.focus({ preventScroll: true });
  }
}

/** Lists the focused element and its ancestors, innermost first. */
function focusedAndAncestors() {
  const path = [];
  let element = /** @type {HTMLElement | null} */ (document.activeElement);
  while (element) {
    path.push(element);
    element = element.parentElement;
  }
  return path;
}

/** Moves the focus to the first match of `selector` after the next draw. @param {string} selector @param {ParentNode} [within] */
export function focusAfterDraw(selector, within = document) {
  afterDraw(() => /** @type {HTMLElement | null} */ (within.querySelector(selector))?.focus());
  redraw();
}
