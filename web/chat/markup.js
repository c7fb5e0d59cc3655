// Turns HTML from the server's sanitiser into descriptions. This is the only place where the app parses HTML.

/** @import { Attributes, Child, ElementDescription } from "../view/describe.js" */

import { copyButton } from "../ui/controls.js";
import { HIDDEN_CHARACTER, revealHidden } from "../ui/text.js";
import { h } from "../view/describe.js";

/** Matches `[1:05]`, but not after a name or a bracket, where it is an index as in `a[0:23]`. */
const TIMESTAMP = /((?<![\w$\])])\[(?:\d{1,2}:)?\d{1,3}:[0-5]\d\])/;
const HEADING = /^h[1-6]$/;
/** Blocks whose direction follows their own text. */
const TEXT_BLOCKS = new Set(["p", "ul", "ol", "h1", "h2", "h3", "h4"]);

/** The content security policy allows only this one Trusted Types policy, so no other code can make HTML from a string. */
const policy = /** @type {any} */ (globalThis).trustedTypes?.createPolicy("rendered", {
  createHTML: (/** @type {string} */ html) => html,
});

/** Describes the top-level blocks of `html`. @param {string} html @param {string} [video] The address that timestamps link to. */
export function parseBlocks(html, video) {
  // A template's content is inert: nothing in it loads or runs.
  const template = document.createElement("template");
  template.innerHTML = policy?.createHTML(html) ?? html;
  return [...template.content.children].map((element) => describeElement(element, video));
}

/** @param {Element} element @param {string | undefined} video @returns {ElementDescription} */
function describeElement(element, video) {
  const tag = element.localName;
  /** @type {Attributes} */
  const attributes = {};
  for (const name of element.getAttributeNames()) attributes[name] = element.getAttribute(name);
  /** @type {Child[]} */
  const children = [];
  for (let node = element.firstChild; node; node = node.nextSibling) {
    if (node instanceof Text) children.push(describeText(node.data, element, video));
    else if (node instanceof Element) children.push(describeElement(node, video));
  }

  if (TEXT_BLOCKS.has(tag)) attributes.dir = "auto";
  // Models skip heading levels, and none of their headings may outrank the page's own.
  if (HEADING.test(tag)) attributes["aria-level"] = 2;
  // A link's words can say anything, so its tooltip gives the real address.
  if (element instanceof HTMLAnchorElement) attributes.title = element.href;
  if (tag === "pre") attributes.tabindex = 0;
  // An empty header cell means nothing to a screen reader.
  const isEmptyHeader = tag === "th" && !children.length;
  /** @type {ElementDescription} */
  const description = { kind: "element", tag: isEmptyHeader ? "td" : tag, attributes, children };

  if (tag === "pre") {
    const copy = copyButton({ label: "Copy code", getText: originalCode });
    return h("div", "code", h("div", "code-head", element.getAttribute("data-language") || "text", copy), description);
  }
  const mayBeWide = tag === "table" || (tag === "math" && attributes.display === "block");
  return mayBeWide ? h("div", { class: "wide", tabindex: 0 }, description) : description;
}

/** @param {string} text @param {Element} parent @param {string | undefined} video @returns {Child} */
function describeText(text, parent, video) {
  if (video && TIMESTAMP.test(text) && !parent.closest("a, code, math")) return linkTimestamps(text, video);
  if (HIDDEN_CHARACTER.test(text) && parent.closest("code")) return revealHidden(text);
  return text;
}

/** Reads the code of a copy button's block as the model wrote it, hidden characters included. @param {Element} button */
function originalCode(button) {
  const copy = /** @type {Element} */ (button.closest(".code")?.querySelector("pre")?.cloneNode(true));
  for (const mark of copy.querySelectorAll("mark")) mark.replaceWith(mark.dataset.character ?? "");
  return copy.textContent.replace(/\n$/, "");
}

/** Turns each timestamp in `text` into a link to that moment of the video. @param {string} text @param {string} video */
function linkTimestamps(text, video) {
  // The pattern has one group, so the odd pieces are its matches.
  return text.split(TIMESTAMP).map((piece, index) => {
    if (index % 2 === 0) return piece;
    const units = piece.slice(1, -1).split(":");
    const seconds = units.reduce((sum, unit) => sum * 60 + Number(unit), 0);
    const url = new URL(video);
    if (/(^|\.)(youtube\.com|youtu\.be|bilibili\.com)$/.test(url.hostname)) url.searchParams.set("t", String(seconds));
    else url.hash = `t=${seconds}`;
    return h("a", { href: url.href, title: url.href, target: "_blank", rel: "noopener noreferrer" }, piece);
  });
}
