// Descriptions: the plain values that views return to say what the page should look like.
//
// Nothing here touches the DOM; `patch.js` does that. A string in a description is always text, never markup.

/**
 * What a view may return, or pass as a child. `false`, `null`, `undefined` and `""` show nothing but hold their
 * position, so `condition && child` never disturbs its siblings.
 * @typedef {Description | string | false | null | undefined | Children} Child
 */
/** @typedef {Child[]} Children */
/** @typedef {ElementDescription | ComponentDescription | MemoDescription} Description */
/** @typedef {{ kind: "element", key?: string, tag: string, attributes: Attributes, children: Children }} ElementDescription */
/** @typedef {{ kind: "component", key?: string, setup: Setup<any>, props: unknown }} ComponentDescription */
/** @typedef {{ kind: "memo", key?: string, inputs: unknown[], view: () => Single }} MemoDescription */
/** @typedef {Exclude<Child, Children>} Single One node or nothing, which is what a component or memo shows. */

/**
 * An element's attributes. `true` sets an empty attribute, and `false`, `null` and `undefined` set none. A function
 * handles the event of that name; the page is redrawn after it, and again when a promise that it returns settles.
 * These names are special:
 *
 * - `key` identifies an element among the others of its array, so that it keeps its node when they change.
 * - `style` is an object of CSS properties.
 * - `value` and `checked` hold a form control to the given state, which its handler must therefore update.
 * - `initial` gives a form control its first value, and then leaves it to the user.
 * - `mounted(element, signal)` runs once the element is on the page. The signal aborts just before its removal.
 * - `drawn(element)` runs after each draw of the element. Both hooks are for measuring, focusing and observing.
 * @typedef {Record<string, string | number | boolean | null | undefined | Record<string, string> | ((subject: any, signal: AbortSignal) => unknown)>} Attributes
 */

/**
 * What a component knows of itself.
 * @template Props
 * @typedef {object} Self
 * @property {Props} props The latest props.
 * @property {AbortSignal} signal Aborts when the component is removed.
 * @property {() => void} redraw Draws it in the next frame, even inside a memo whose inputs are unchanged.
 */

/** @template Props @typedef {(self: Self<Props>) => (props: Props) => Single} Setup */

/**
 * Describes an element.
 * @param {string} tag @param {string | Attributes} [attributes] A string is the class. @param {Children} children
 * @returns {ElementDescription}
 */
export function h(tag, attributes = {}, ...children) {
  if (typeof attributes === "string") return { kind: "element", tag, attributes: { class: attributes }, children };
  return { kind: "element", key: /** @type {string | undefined} */ (attributes.key), tag, attributes, children };
}

/**
 * Defines a view that has state of its own. `setup` runs once for each place where the component appears, holds that
 * state in its variables, and returns the view. A `key` in the props works as it does on an element.
 * @template {object} Props
 * @param {Setup<Props>} setup
 * @returns {(props: Props & { key?: string }) => ComponentDescription}
 */
export function component(setup) {
  return (props) => ({ kind: "component", key: props.key, setup, props });
}

/**
 * Skips `view` while each of `inputs` is identical to last time's, so they must cover all that it reads. An event
 * inside the memo also draws it again.
 * @param {unknown[]} inputs @param {() => Single} view @param {string} [key]
 * @returns {MemoDescription}
 */
export function memo(inputs, view, key) {
  return { kind: "memo", key, inputs, view };
}

/** Copies an element's description, with more attributes. @param {ElementDescription} element @param {Attributes} more */
export function withAttributes(element, more) {
  return h(element.tag, { ...element.attributes, ...more }, ...element.children);
}
