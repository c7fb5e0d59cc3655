// A text part of an answer, as Markdown that the server has rendered.
//
// While the text grows, only its last block is sent for rendering, and less often as that block gets longer. The
// newest words are shown as plain text meanwhile. When the text is complete, it is rendered whole, once.
//
// A block is a top-level element, such as a paragraph or a list. It is *settled* once more text cannot change it. A
// `Rendering` has the settled blocks in `html`, the length of their text in `settled`, and the other blocks in `open`.

/** @import { Rendering } from "#api" */
/** @import { Child, ElementDescription, Self } from "../view/describe.js" */

import { client, state } from "../app/state.js";
import { component, h, memo } from "../view/describe.js";
import { parseBlocks } from "./markup.js";

const CODE_FENCE = /^ *(```|~~~)/gm;
/** The shortest time between two renderings of a growing text. */
const MIN_INTERVAL_MS = 80;
/** A long block waits one millisecond between renderings for this many of its characters. */
const CHARACTERS_PER_MS = 50;
/** A block with more characters than this is rendered so seldom that plain text must fill the gap. */
const LONG_BLOCK_CHARS = 6000;
const TEXTS_PER_REQUEST = 20;
const RETRY_MS = 2000;
/** The elements in which plain text can carry on, by tag and by class. */
const CONTAINER_TAGS = new Set(["p", "ul", "ol", "li", "blockquote", "pre"]);
const CONTAINER_CLASSES = new Set(["code", "lines"]);

/** @typedef {{ text: string, isGrowing: boolean, findVideo: () => string | undefined }} ProseProps */

export const prose = component((/** @type {Self<ProseProps>} */ self) => {
  const rendered = new RenderedText(self);
  return ({ text, isGrowing }) => {
    rendered.update({ text, isGrowing });
    return memo([rendered.blocks], () => h("div", "prose", rendered.blocks));
  };
});

/** Complete texts that wait to share a request. @type {{ text: string, resolve: (rendering: Promise<Rendering>) => void }[]} */
const batch = [];

/** @param {string} text @returns {Promise<Rendering>} */
function renderWhole(text) {
  if (!batch.length) queueMicrotask(sendBatch);
  return new Promise((resolve) => batch.push({ text, resolve }));
}

function sendBatch() {
  // The latest answers go first, since they are the ones in view.
  while (batch.length) {
    const waiting = batch.splice(-TEXTS_PER_REQUEST);
    const response = client.request("POST", "render", { texts: waiting.map(({ text }) => text) });
    for (const [index, { resolve }] of waiting.entries()) resolve(response.then(({ renderings }) => renderings[index]));
  }
}

/** @param {string} text @returns {Promise<Rendering>} */
async function renderGrowing(text) {
  const { renderings } = await client.request("POST", "render", { texts: [text], growing: true });
  return renderings[0];
}

/** The blocks of one text, and the requests that keep them up to date with it. */
class RenderedText {
  /** A block that has not changed stays the same object, so the patcher skips it. @type {ElementDescription[]} */
  blocks = [];
  #self;
  #text = "";
  #isGrowing = false;
  /** How much of the text is in blocks that more text cannot change, and how many blocks those are. */
  #settled = { length: 0, blocks: 0 };
  /** How much of the text the server has rendered. */
  #renderedLength = 0;
  /** How much of the text is in `blocks`, rendered or plain. */
  #shownLength = 0;
  #isFinished = false;
  #isRequesting = false;
  #requestedAt = -Infinity;
  /** @type {ReturnType<typeof setTimeout> | undefined} */
  #timer;

  /** @param {Self<ProseProps>} self */
  constructor(self) {
    this.#self = self;
  }

  /** @param {{ text: string, isGrowing: boolean }} latest */
  update({ text, isGrowing }) {
    if (text === this.#text && isGrowing === this.#isGrowing) return;
    // An agent's final text can differ from its deltas.
    if (!text.startsWith(this.#text)) {
      this.blocks = [];
      this.#settled = { length: 0, blocks: 0 };
      this.#renderedLength = 0;
      this.#shownLength = 0;
    }
    this.#text = text;
    this.#isGrowing = isGrowing;
    this.#isFinished = text === "";
    this.#advance();
  }

  /** Moves toward the latest text: shows plain text, requests a rendering, or sets a timer for one. */
  #advance() {
    clearTimeout(this.#timer);
    if (this.#isFinished) return;
    const text = this.#text;
    if (!this.#isGrowing) {
      if (!this.#shownLength) this.#showRestAsPlain();
      return this.#request(text, () => renderWhole(text));
    }

    const unsettled = text.slice(this.#settled.length);
    const isInCode = (unsettled.match(CODE_FENCE)?.length ?? 0) % 2 === 1;
    const isLong = unsettled.length > LONG_BLOCK_CHARS;
    const endsInCodeBlock = this.#pathToEnd().some(({ tag }) => tag === "pre");
    const endsInTable = this.blocks.at(-1)?.attributes.class === "wide";
    const shouldShowPlain = isInCode ? endsInCodeBlock : isLong && !endsInTable;
    if (shouldShowPlain) this.#showRestAsPlain();

    // Plain text carries on where a rendering ends, so that must not be at white space that Markdown trims.
    let end = text.length;
    if (isInCode) end = text.lastIndexOf("\n") + 1;
    else if (isLong) end = text.trimEnd().length;
    // Highlighting is costly, so code is rendered again only when it has grown by a fifth.
    const minGrowth = isInCode ? unsettled.length / 5 : 0;
    if (end - this.#renderedLength <= minGrowth) return;
    const interval = Math.max(MIN_INTERVAL_MS, unsettled.length / CHARACTERS_PER_MS);
    const wait = this.#requestedAt + interval - performance.now();
    if (wait > 0) this.#advanceIn(wait);
    else this.#request(text.slice(0, end), () => renderGrowing(text.slice(this.#settled.length, end)));
  }

  /** @param {number} milliseconds */
  #advanceIn(milliseconds) {
    this.#timer = setTimeout(() => {
      if (this.#self.signal.aborted) return;
      this.#advance();
      this.#self.redraw();
    }, milliseconds);
  }

  /** Requests a rendering, and takes it in unless the text has been replaced meanwhile. @param {string} covered The start of the text, as far as the rendering covers it. @param {() => Promise<Rendering>} render */
  async #request(covered, render) {
    if (this.#isRequesting) return;
    const wasGrowing = this.#isGrowing;
    const settled = this.#settled;
    this.#isRequesting = true;
    this.#requestedAt = performance.now();
    const rendering = state.connection === "offline" ? undefined : await render().catch(() => undefined);
    this.#isRequesting = false;
    if (this.#self.signal.aborted) return;
    this.#self.redraw();
    if (!rendering) {
      this.#showRestAsPlain();
      return this.#advanceIn(RETRY_MS);
    }
    const isStillValid = settled === this.#settled && this.#text.startsWith(covered);
    if (isStillValid) {
      const video = this.#self.props.findVideo();
      const kept = wasGrowing ? this.blocks.slice(0, settled.blocks) : [];
      const complete = [...kept, ...parseBlocks(rendering.html, video)];
      this.blocks = [...complete, ...parseBlocks(rendering.open, video)];
      if (wasGrowing) this.#settled = { length: settled.length + rendering.settled, blocks: complete.length };
      this.#renderedLength = covered.length;
      this.#shownLength = covered.length;
      this.#isFinished = !wasGrowing && !this.#isGrowing && covered === this.#text;
    }
    this.#advance();
  }

  /** Adds the text that is not yet shown to the innermost last block, or else as a new paragraph. */
  #showRestAsPlain() {
    const rest = this.#text.slice(this.#shownLength);
    if (!rest) return;
    this.#shownLength = this.#text.length;
    const path = this.#pathToEnd();
    if (path.length) this.blocks = this.blocks.with(-1, withTextAtEnd(path, rest));
    else this.blocks = [...this.blocks, h("p", this.blocks.length ? "plain" : "plain delayed", rest)];
  }

  /** Lists the nested blocks at the end of the text, outermost first. It is empty if the last block is settled. */
  #pathToEnd() {
    /** @type {ElementDescription[]} */
    const path = [];
    let block = this.blocks.length > this.#settled.blocks ? this.blocks.at(-1) : undefined;
    while (block) {
      const isCodeInPre = block.tag === "code" && path.at(-1)?.tag === "pre";
      if (!isCodeInPre && !CONTAINER_TAGS.has(block.tag) && !CONTAINER_CLASSES.has(String(block.attributes.class)))
        break;
      path.push(block);
      block = block.children.findLast(isElement);
    }
    return path;
  }
}

/** @param {Child} child @returns {child is ElementDescription} */
function isElement(child) {
  return Boolean(child) && typeof child === "object" && !Array.isArray(child) && child?.kind === "element";
}

/** Copies the first block of `path`, with `text` added to the last. @param {ElementDescription[]} path @param {string} text @returns {ElementDescription} */
function withTextAtEnd([block, ...inner], text) {
  const { children } = block;
  if (inner.length)
    return { ...block, children: children.with(children.lastIndexOf(inner[0]), withTextAtEnd(inner, text)) };
  const last = children.at(-1);
  return { ...block, children: typeof last === "string" ? children.with(-1, last + text) : [...children, text] };
}
