// Makes a double click or a held key act once, on every control of a page that loads this module.
//
// The first click of a double click often removes its control, so the second lands on whatever has taken that
// place, such as the next row's button. A held key does the same wherever the focus goes. A control cannot detect
// this alone, so the repeats are cancelled here, before they reach any control.

/** The usual limit for a double click. */
const DOUBLE_CLICK_MS = 500;
/** How many pixels apart two presses can be and still be one gesture. A finger is less exact than a mouse. */
const MAX_DISTANCE = { mouse: 4, touch: 24 };
const CONTROLS = "a, button, select, summary, label, [type=checkbox], [type=radio]";
/** Controls on which a second click is harmless, since it visibly undoes or repeats the first. */
const TOGGLES = "select, summary, [type=checkbox], [type=radio]";

/** @type {{ at: number, x: number, y: number, repeatableId: unknown } | undefined} */
let lastPress;
let isTouch = false;
/** Whether the latest press was the second of a double click. */
let isRepeat = false;

/** Finds the control that an event would activate. @param {Event} event */
function controlOf({ target }) {
  const control = target instanceof Element ? target.closest(CONTROLS) : null;
  return control instanceof HTMLLabelElement ? control.control : control;
}

/**
 * Identifies a control that may be clicked in quick succession: a toggle, or one with `data-repeatable="NAME"`. The
 * name lets a control that is replaced after each click count as the same control.
 * @param {Element | null} control
 */
function repeatableIdOf(control) {
  return control?.getAttribute("data-repeatable") ?? (control?.matches(TOGGLES) ? control : undefined);
}

/** @param {Event} event */
function cancel(event) {
  event.preventDefault();
  event.stopImmediatePropagation();
}

/** @param {MouseEvent} event */
function onPress(event) {
  // Button 0 is the main one.
  if (event.button !== 0) return;
  const control = controlOf(event);
  const previous = lastPress;
  const press = { at: event.timeStamp, x: event.screenX, y: event.screenY, repeatableId: repeatableIdOf(control) };
  lastPress = press;
  // `event.detail` counts clicks at the system's own double-click speed, but not every browser counts taps in it.
  const isQuickAndNear =
    previous !== undefined &&
    press.at - previous.at < DOUBLE_CLICK_MS &&
    Math.hypot(press.x - previous.x, press.y - previous.y) <= (isTouch ? MAX_DISTANCE.touch : MAX_DISTANCE.mouse);
  const mayRepeat = press.repeatableId !== undefined && press.repeatableId === previous?.repeatableId;
  isRepeat = (event.detail > 1 || isQuickAndNear) && !mayRepeat;
  // A press on text goes through, so that a double click still selects a word.
  if (isRepeat && control) cancel(event);
}

/** @param {MouseEvent} event */
function onClick(event) {
  // A click from the keyboard or from a script has a count of 0.
  if (isRepeat && event.detail > 0 && controlOf(event)) cancel(event);
}

/** @param {KeyboardEvent} event */
function onKey(event) {
  if (!event.repeat) {
    // A click after a keystroke is a new gesture.
    lastPress = undefined;
    return;
  }
  const { target, key } = event;
  // Holding Enter is harmless where it only adds lines to a text box.
  const addsLines = target instanceof HTMLTextAreaElement && (event.shiftKey || target.enterKeyHint !== "send");
  if (key === "Escape" || (key === "Enter" && !addsLines)) cancel(event);
}

addEventListener("pointerdown", (event) => (isTouch = event.pointerType === "touch"), { capture: true });
addEventListener("mousedown", onPress, { capture: true });
addEventListener("click", onClick, { capture: true });
addEventListener("keydown", onKey, { capture: true });
