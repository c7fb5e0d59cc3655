// Makes one gesture act once, on every control of the page that loads this module.
//
// The first click of a double click often replaces its control, so the second lands on whatever has taken that
// place: the next row's button, or a dialog's. A held key does the same wherever the focus goes. No control can
// see that by itself, so both are stopped here, before any control hears of them.

/** The usual limit for a double click, in milliseconds. */
const INTERVAL = 500;
/** How far apart two presses can be and still be one gesture, in pixels. A finger is less exact. */
const SLOP = { mouse: 4, touch: 24 };
const CONTROLS = "a, button, select, summary, label, [type=checkbox], [type=radio]";
/** A second click on one of these only undoes or repeats the first, where it can be seen. */
const TOGGLES = "select, summary, [type=checkbox], [type=radio]";

/** @type {{ at: number, x: number, y: number, repeatable: unknown } | undefined} */
let lastPress;
let isTouch = false;
let isRepeat = false;

/** @param {Event} event */
function controlOf({ target }) {
  const control = target instanceof Element ? target.closest(CONTROLS) : null;
  return control instanceof HTMLLabelElement ? control.control : control;
}

/**
 * What identifies a control that may be clicked in quick succession. One that is built anew after each click
 * says so with `data-repeatable="NAME"`.
 * @param {Element | null} control
 */
function repeatable(control) {
  return control?.getAttribute("data-repeatable") ?? (control?.matches(TOGGLES) ? control : undefined);
}

/** @param {Event} event */
function cancel(event) {
  event.preventDefault();
  event.stopImmediatePropagation();
}

/** @param {MouseEvent} event */
function onPress(event) {
  if (event.button !== 0) return;
  const control = controlOf(event);
  const previous = lastPress;
  const press = { at: event.timeStamp, x: event.screenX, y: event.screenY, repeatable: repeatable(control) };
  lastPress = press;
  // `detail` follows the system's own double-click speed, but not every browser counts taps in it.
  const isClose =
    previous !== undefined &&
    press.at - previous.at < INTERVAL &&
    Math.hypot(press.x - previous.x, press.y - previous.y) <= (isTouch ? SLOP.touch : SLOP.mouse);
  const mayRepeat = press.repeatable !== undefined && press.repeatable === previous?.repeatable;
  isRepeat = (event.detail > 1 || isClose) && !mayRepeat;
  // Text is left alone, so that a double click still selects a word.
  if (isRepeat && control) cancel(event);
}

/** @param {MouseEvent} event */
function onClick(event) {
  // A click from the keyboard or from a script has no count.
  if (isRepeat && event.detail > 0 && controlOf(event)) cancel(event);
}

/** @param {KeyboardEvent} event */
function onKey(event) {
  // A click after a keystroke is a new gesture.
  if (!event.repeat) lastPress = undefined;
  if (!event.repeat || !["Enter", "Escape"].includes(event.key)) return;
  const { target } = event;
  const addsLines = target instanceof HTMLTextAreaElement && (event.shiftKey || target.enterKeyHint !== "send");
  if (event.key === "Escape" || !addsLines) cancel(event);
}

addEventListener("pointerdown", (event) => (isTouch = event.pointerType === "touch"), { capture: true });
addEventListener("mousedown", onPress, { capture: true });
addEventListener("click", onClick, { capture: true });
addEventListener("keydown", onKey, { capture: true });
