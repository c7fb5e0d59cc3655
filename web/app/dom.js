// Builds elements. Whatever is passed as a child is text or a node, never markup.

/** @typedef {Node | string | false | null | undefined | 0} Child */
/** @typedef {Record<string, string | number | boolean | null | undefined | ((event: any) => unknown)>} Attributes */

/**
 * An attribute whose value is a function listens to the event of that name.
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag @param {string | Attributes} [attributes] A string is the class. @param {...(Child | Child[])} children
 */
export function h(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(typeof attributes === "string" ? { class: attributes } : attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else if (value || value === 0) element.setAttribute(name, value === true ? "" : String(value));
  }
  return fill(element, ...children);
}

/** @template {Element} Parent @param {Parent} parent @param {...(Child | Child[])} children */
export function fill(parent, ...children) {
  parent.replaceChildren(...children.flat().flatMap((child) => child || []));
  return parent;
}

/** @type {WeakMap<Element, string>} */
const inputs = new WeakMap();

/**
 * Builds the children again only if `input` has changed, so that focus and selection last.
 * @param {Element} parent @param {unknown} input @param {() => Child | Child[]} build
 */
export function refill(parent, input, build) {
  const json = JSON.stringify([input]);
  if (inputs.get(parent) === json) return;
  inputs.set(parent, json);
  const name = (/** @type {Element} */ element) => element.getAttribute("aria-label") ?? element.textContent;
  const focused = parent.contains(document.activeElement) && document.activeElement;
  fill(parent, build());
  const controls = focused ? [.../** @type {NodeListOf<HTMLElement>} */ (parent.querySelectorAll("a, button"))] : [];
  controls.find((control) => focused && name(control) === name(focused))?.focus({ preventScroll: true });
  if (focused) keepFocusNear(parent);
}

/** When a control goes, the keyboard carries on from where it was. @param {Element} parent */
function keepFocusNear(parent) {
  const area = parent.closest(".scroller");
  if (document.activeElement === document.body && area instanceof HTMLElement) area.focus({ preventScroll: true });
}

/** Moves nothing that is already in place, since a moved element loses focus. @param {Element} parent @param {Element[]} children */
export function arrange(parent, children) {
  const wanted = new Set(children);
  const hadFocus = parent.contains(document.activeElement);
  for (const child of [...parent.children]) if (!wanted.has(child)) child.remove();
  if (hadFocus) keepFocusNear(parent);
  let next = parent.firstElementChild;
  for (const child of children) {
    if (child === next) next = next.nextElementSibling;
    else parent.insertBefore(child, next);
  }
}

/** @param {string} tag @param {Record<string, string | number>} attributes @param {...(Node | string)} children */
export function svg(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, String(value));
  element.append(...children);
  return element;
}

/** Calls `work` at most once a frame, and not while the tab is hidden. @param {() => void} work */
export function eachFrame(work) {
  let asked = false;
  return () => {
    if (asked) return;
    asked = true;
    requestAnimationFrame(() => {
      asked = false;
      work();
    });
  };
}
