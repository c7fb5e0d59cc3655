// Makes the DOM match a description, with the fewest changes. Only this folder creates or changes nodes.
//
// Focus, selection, scroll positions and typed text live in DOM nodes, so they last as long as the node does. A child
// keeps its node while its slot (its key, or else its position) and its type stay the same.

/** @import { Child, Description, ElementDescription, Self, Single } from "./describe.js" */

import { patchAttributes, patchControlState } from "./attributes.js";

/** @type {Record<string, string | undefined>} */
const NAMESPACES = { svg: "http://www.w3.org/2000/svg", math: "http://www.w3.org/1998/Math/MathML" };

/**
 * What the patcher needs from whatever schedules it.
 * @typedef {object} Scheduler
 * @property {() => void} redraw Draws in the next frame.
 * @property {() => void} redrawAfterEvent Draws as soon as the running handler returns.
 * @property {(work: () => void) => void} afterDraw
 */

/** A description that is on the page, with the node and state that belong to it. */
export class Instance {
  /** @type {Description | string | undefined} */
  description;
  /** The node of a text or an element. A component or memo has none, and one child. @type {Text | HTMLElement | undefined} */
  ownNode;
  /** @type {Instance[]} */
  children = [];
  /** Whether state has changed in or under it, so that it must be drawn even if its description is the same. */
  isStale = false;
  /** @type {{ self: Self<unknown>, view: (props: unknown) => Single } | undefined} */
  component;
  /** @type {AbortController | undefined} */
  #lifetime;

  /** @param {Scheduler} scheduler @param {Instance} [parent] @param {string} [slot] */
  constructor(scheduler, parent, slot = "") {
    this.scheduler = scheduler;
    this.parent = parent;
    this.slot = slot;
  }

  /** @returns {Text | HTMLElement} */
  get node() {
    return this.ownNode ?? this.children[0].node;
  }

  /** Aborts when this instance is removed. */
  get signal() {
    this.#lifetime ??= new AbortController();
    return this.#lifetime.signal;
  }

  markStale() {
    this.isStale = true;
    this.parent?.markStale();
  }

  redraw() {
    this.markStale();
    this.scheduler.redraw();
  }

  /** Passes an event to the latest description's handler. The browser calls this. @param {Event} event */
  handleEvent(event) {
    const { attributes } = /** @type {ElementDescription} */ (this.description);
    const handler = /** @type {(event: Event) => unknown} */ (attributes[event.type]);
    const result = handler(event);
    this.markStale();
    this.scheduler.redrawAfterEvent();
    if (result instanceof Promise) result.finally(() => this.redraw());
  }

  /** Ends this instance and all under it. */
  dispose() {
    this.#lifetime?.abort();
    for (const child of this.children) child.dispose();
  }
}

/** Makes the children of an element's instance match `children`. @param {Instance} parent @param {Child[]} children */
export function patchChildren(parent, children) {
  const element = /** @type {HTMLElement} */ (parent.ownNode);
  const wanted = flatten(children, "", []);
  const before = parent.children;
  const isSameShape =
    before.length === wanted.length &&
    wanted.every(
      ({ slot, description }, index) => slot === before[index].slot && canUpdateTo(before[index], description),
    );
  if (isSameShape) {
    for (const [index, instance] of before.entries()) patch(instance, wanted[index].description, element);
    return;
  }

  const bySlot = new Map(before.map((instance) => [instance.slot, instance]));
  const unused = new Set(before);
  parent.children = wanted.map(({ slot, description }) => {
    const old = bySlot.get(slot);
    const isReusable = old && unused.has(old) && canUpdateTo(old, description);
    const instance = isReusable ? old : new Instance(parent.scheduler, parent, slot);
    unused.delete(instance);
    patch(instance, description, element);
    return instance;
  });
  for (const instance of unused) {
    instance.dispose();
    instance.node.remove();
  }
  arrange(element, parent.children);
}

/**
 * Lists the children that show something, each with its slot. A slot includes the position of each array around the
 * child, so a list that grows does not shift what follows it.
 * @param {Child[]} children @param {string} prefix @param {{ slot: string, description: Description | string }[]} list
 */
function flatten(children, prefix, list) {
  for (const [index, child] of children.entries()) {
    if (!child) continue;
    if (Array.isArray(child)) {
      flatten(child, `${prefix}${index}.`, list);
    } else {
      const key = typeof child === "string" ? undefined : child.key;
      list.push({ slot: key === undefined ? prefix + index : `${prefix}#${key}`, description: child });
    }
  }
  return list;
}

/** Whether an instance can be updated to `description`. @param {Instance} instance @param {Description | string} description */
function canUpdateTo(instance, description) {
  return typeOf(instance.description) === typeOf(description);
}

/** @param {Description | string | undefined} description */
function typeOf(description) {
  if (typeof description !== "object") return "#text";
  if (description.kind === "element") return description.tag;
  return description.kind === "component" ? description.setup : "#memo";
}

/**
 * Updates an instance, or builds a new one's nodes.
 * @param {Instance} instance @param {Description | string} description @param {Element} container Its parent element.
 */
function patch(instance, description, container) {
  const { description: before, isStale } = instance;
  if (description === before && !isStale) return;
  instance.description = description;
  instance.isStale = false;
  if (typeof description === "string") {
    patchText(instance, description);
  } else if (description.kind === "element") {
    patchElement(instance, /** @type {ElementDescription | undefined} */ (before), description, container);
  } else if (description.kind === "component") {
    patchOutput(instance, () => runComponent(instance, description), container);
  } else {
    const inputs = typeof before === "object" && before.kind === "memo" ? before.inputs : undefined;
    const isSame =
      inputs?.length === description.inputs.length &&
      description.inputs.every((input, index) => Object.is(input, inputs[index]));
    if (isStale || !isSame) patchOutput(instance, description.view, container);
  }
}

/** @param {Instance} instance @param {string} text */
function patchText(instance, text) {
  const node = /** @type {Text | undefined} */ (instance.ownNode);
  if (!node) instance.ownNode = new Text(text);
  // Appending keeps a selection inside the text. Replacing would lose it.
  else if (text.startsWith(node.data)) node.appendData(text.slice(node.length));
  else node.data = text;
}

/**
 * @param {Instance} instance @param {ElementDescription | undefined} before @param {ElementDescription} description
 * @param {Element} container
 */
function patchElement(instance, before, { tag, attributes, children }, container) {
  instance.ownNode ??= /** @type {HTMLElement} */ (
    document.createElementNS(NAMESPACES[tag] ?? container.namespaceURI, tag)
  );
  const element = /** @type {HTMLElement} */ (instance.ownNode);
  const { mounted, drawn } = attributes;
  if (!before && typeof mounted === "function") instance.scheduler.afterDraw(() => mounted(element, instance.signal));
  if (typeof drawn === "function") instance.scheduler.afterDraw(() => drawn(element, instance.signal));
  patchAttributes(element, before?.attributes ?? {}, attributes, instance);
  patchChildren(instance, children);
  // A `<select>` can only take a value once it has its options.
  patchControlState(element, attributes, { isNew: !before });
}

/** Calls a component's view, after its setup if it is new. @param {Instance} instance @param {Description & { kind: "component" }} description */
function runComponent(instance, { setup, props }) {
  if (!instance.component) {
    const self = {
      props,
      redraw: () => instance.redraw(),
      get signal() {
        return instance.signal;
      },
    };
    instance.component = { self, view: setup(self) };
  }
  instance.component.self.props = props;
  return instance.component.view(props);
}

/**
 * Shows what the view of a component or memo returns. A view that throws keeps its last output, so that one bad
 * message cannot stop the rest of the page.
 * @param {Instance} instance @param {() => Single} view @param {Element} container
 */
function patchOutput(instance, view, container) {
  const old = instance.children.at(0);
  let output = old?.description ?? "";
  try {
    output = view() || "";
  } catch (error) {
    reportError(error);
  }
  const slot = (typeof output === "object" && output.key) || "";
  if (old && old.slot === slot && canUpdateTo(old, output)) return patch(old, output, container);
  const replacement = new Instance(instance.scheduler, instance, slot);
  patch(replacement, output, container);
  instance.children = [replacement];
  old?.dispose();
  old?.node.replaceWith(replacement.node);
}

/**
 * Puts an element's child nodes in order. A node that is moved loses focus and selection, so the one that holds them
 * stays where it is, and the others move around it.
 * @param {Element} element @param {Instance[]} children
 */
function arrange(element, children) {
  let next = element.firstChild;
  /** The node that has the focus, or else the selection. @type {Node | null | undefined} */
  let inUse;
  for (const { node } of children) {
    if (node === next) {
      next = node.nextSibling;
    } else if (node.parentNode !== element) {
      element.insertBefore(node, next);
    } else {
      inUse ??= element.matches(":focus-within") ? document.activeElement : getSelection()?.anchorNode;
      if (inUse && node.contains(inUse)) next = node.nextSibling;
      else moveKeepingScroll(node, element, next);
    }
  }
}

/** Moves a node, and restores the scroll positions that the move resets. @param {Node} node @param {Element} parent @param {Node | null} next */
function moveKeepingScroll(node, parent, next) {
  const elements = node instanceof Element ? [node, ...node.querySelectorAll("*")] : [];
  const positions = elements.map((element) => ({ element, top: element.scrollTop, left: element.scrollLeft }));
  parent.insertBefore(node, next);
  for (const { element, top, left } of positions) {
    if (top || left) element.scrollTo(left, top);
  }
}
