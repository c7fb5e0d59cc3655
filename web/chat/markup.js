// The one place where HTML becomes elements. That HTML comes from the server's sanitiser.

import { copy, iconButton } from "../app/controls.js";
import { h } from "../app/dom.js";
import { reveal, UNSEEN } from "../app/text.js";

/** After a name or a bracket it is an index, as in `a[0:23]`. */
const TIMESTAMP = /((?<![\w$\])])\[(?:\d{1,2}:)?\d{1,3}:[0-5]\d\])/;

/** The page's policy lets no other code make HTML from a string. */
const policy = /** @type {any} */ (globalThis).trustedTypes?.createPolicy("rendered", {
  createHTML: (/** @type {string} */ html) => html,
});

/** @param {string} html @param {string} [video] The address that timestamps link to. */
export function parse(html, video) {
  const template = h("template");
  template.innerHTML = policy?.createHTML(html) ?? html;
  const root = template.content;
  if (video)
    replaceText(root, TIMESTAMP, (text, parent) => (parent.closest("a, code, math") ? [text] : seekLinks(text, video)));
  if (UNSEEN.test(html)) replaceText(root, UNSEEN, (text, parent) => (parent.closest("code") ? reveal(text) : [text]));
  for (const pre of root.querySelectorAll("pre")) {
    pre.tabIndex = 0;
    const copier = iconButton("copy", "Copy code", () => copy(codeBeside(copier), copier));
    wrap(pre, h("div", "code", h("div", "code-head", pre.dataset.language || "text", copier)));
  }
  for (const wide of root.querySelectorAll("table, math[display=block]"))
    wrap(wide, h("div", { class: "wide", tabindex: 0 }));
  for (const cell of root.querySelectorAll("th:empty")) cell.replaceWith(h("td"));
  // Models skip levels, and none may outrank the page's own heading.
  for (const heading of root.querySelectorAll("h1, h2, h3, h4, h5, h6")) heading.setAttribute("aria-level", "2");
  // A link's words can say anything.
  for (const link of root.querySelectorAll("a")) link.title = link.href;
  for (const block of root.querySelectorAll("p, ul, ol, h1, h2, h3, h4")) block.setAttribute("dir", "auto");
  return [...root.children];
}

/** Makes the children of `parent`, after the first `kept`, like `nodes`, and touches only what differs. @param {Node} parent @param {Node[]} nodes */
export function morph(parent, nodes, kept = 0) {
  const old = [...parent.childNodes].slice(kept);
  for (const [index, node] of nodes.entries()) {
    const own = old[index];
    if (!own) parent.appendChild(node);
    else if (own.isEqualNode(node)) continue;
    else if (own instanceof Text && node instanceof Text && node.data.startsWith(own.data))
      own.appendData(node.data.slice(own.length));
    else if (own instanceof Element && own.cloneNode().isEqualNode(node.cloneNode())) morph(own, [...node.childNodes]);
    else own.replaceWith(node);
  }
  for (const extra of old.slice(nodes.length)) extra.remove();
}

/** @param {Element} inner @param {Element} outer */
function wrap(inner, outer) {
  inner.replaceWith(outer);
  outer.append(inner);
}

/** As the model wrote it. @param {Element} copier */
function codeBeside(copier) {
  const code = /** @type {Element} */ (copier.closest(".code")?.querySelector("pre")?.cloneNode(true));
  for (const mark of code.querySelectorAll("mark")) mark.replaceWith(mark.dataset.character ?? "");
  return code.textContent.replace(/\n$/, "");
}

/** @param {Node} root @param {RegExp} pattern @param {(text: string, parent: Element) => (Node | string)[]} replace */
function replaceText(root, pattern, replace) {
  const [walker, found] = [document.createTreeWalker(root, NodeFilter.SHOW_TEXT), /** @type {Text[]} */ ([])];
  while (walker.nextNode()) found.push(/** @type {Text} */ (walker.currentNode));
  for (const node of found)
    if (node.parentElement && pattern.test(node.data)) node.replaceWith(...replace(node.data, node.parentElement));
}

/** @param {string} text @param {string} video */
function seekLinks(text, video) {
  return text.split(TIMESTAMP).map((part, index) => {
    if (index % 2 === 0) return part;
    const seconds = part
      .slice(1, -1)
      .split(":")
      .reduce((sum, unit) => sum * 60 + Number(unit), 0);
    const url = new URL(video);
    if (/(^|\.)(youtube\.com|youtu\.be|bilibili\.com)$/.test(url.hostname)) url.searchParams.set("t", String(seconds));
    else url.hash = `t=${seconds}`;
    return h("a", { href: url.href, target: "_blank", rel: "noopener noreferrer" }, part);
  });
}
