// An answer's text, as the server renders it.
//
// While an answer grows, only its last block is sent again: less often as that block gets longer, with
// the newest words added as plain text meanwhile. When the answer ends, it is rendered whole, once.

import { fill, h } from "../app/dom.js";
import { client, state } from "../app/state.js";
import { morph, parse } from "./markup.js";

const FENCE = /^ *(```|~~~)/gm;
const SHORTEST_PAUSE = 80;
/** How much of a long block is rendered again in a millisecond, at most. */
const PACE = 50;
const LONG_BLOCK = 6000;
const BATCH = 20;
const RETRY = 2000;

/** @typedef {{ html: string, settled: number, open: string }} Rendering */

/** @type {{ text: string, resolve: (rendering: Promise<Rendering>) => void }[]} */
const batch = [];

/** Answers that are asked for together share a request. @param {string} text @returns {Promise<Rendering>} */
function renderWhole(text) {
  const send = () => {
    const asked = batch.splice(-BATCH);
    const reply = client.request("POST", "render", { texts: asked.map((one) => one.text) });
    for (const [index, one] of asked.entries()) one.resolve(reply.then(({ renderings }) => renderings[index]));
  };
  return new Promise((resolve) => batch.push({ text, resolve }) % BATCH === 1 && queueMicrotask(send));
}

export class Prose {
  element = h("div", "prose");
  #video;
  #text = "";
  #growing = false;
  /** How much of the text is in blocks that will not change, and how many those are. */
  #settled = { length: 0, blocks: 0 };
  /** How much of it is rendered, and how much is on the page in any form. */
  #rendered = 0;
  #shown = 0;
  #finished = false;
  #asking = false;
  #askedAt = -Infinity;
  /** @type {ReturnType<typeof setTimeout> | undefined} */
  #timer;

  /** @param {() => string | undefined} video The address that timestamps link to. */
  constructor(video) {
    this.#video = video;
  }

  /** @param {string} text @param {boolean} growing */
  set(text, growing) {
    if (text === this.#text && growing === this.#growing) return;
    if (!text.startsWith(this.#text)) {
      this.#settled = { length: 0, blocks: 0 };
      this.#rendered = this.#shown = 0;
      fill(this.element);
    }
    this.#text = text;
    this.#growing = growing;
    this.#finished = text === "";
    this.#advance();
  }

  #advance() {
    clearTimeout(this.#timer);
    if (this.#finished) return;
    const text = this.#text;
    if (!this.#growing) {
      if (!this.#shown) this.#addPlain();
      return this.#ask(text, () => renderWhole(text));
    }
    const open = text.slice(this.#settled.length);
    const inCode = (open.match(FENCE)?.length ?? 0) % 2 === 1;
    // Plain text carries on where a rendering ends, so that must not be where Markdown trims.
    const end = inCode ? text.lastIndexOf("\n") + 1 : open.length > LONG_BLOCK ? text.trimEnd().length : text.length;
    const isTable = this.element.lastElementChild?.matches(".wide");
    if (inCode ? this.#tip().closest("pre") : open.length > LONG_BLOCK && !isTable) this.#addPlain();
    // Colours are costly, so a block of code must have grown by a share of its length.
    if (end - this.#rendered <= (inCode ? open.length / 5 : 0)) return;
    const wait = this.#askedAt + Math.max(SHORTEST_PAUSE, open.length / PACE) - performance.now();
    if (wait > 0) return this.#advanceIn(wait);
    const body = { texts: [text.slice(this.#settled.length, end)], growing: true };
    this.#ask(text.slice(0, end), async () => (await client.request("POST", "render", body)).renderings[0]);
  }

  /** @param {number} wait */
  #advanceIn(wait) {
    this.#timer = setTimeout(() => this.element.isConnected && this.#advance(), wait);
  }

  /** @param {string} text What the rendering brings the page up to. @param {() => Promise<Rendering>} render */
  #ask(text, render) {
    if (this.#asking) return;
    const failed = () => {
      this.#asking = false;
      this.#addPlain();
      this.#advanceIn(RETRY);
    };
    if (state.connection === "offline") return failed();
    const [growing, from] = [this.#growing, this.#settled];
    this.#asking = true;
    this.#askedAt = performance.now();
    render().then(({ html, settled, open }) => {
      this.#asking = false;
      if (from === this.#settled && this.#text.startsWith(text)) {
        const blocks = parse(html, this.#video());
        morph(this.element, [...blocks, ...parse(open, this.#video())], growing ? from.blocks : 0);
        if (growing) this.#settled = { length: from.length + settled, blocks: from.blocks + blocks.length };
        this.#rendered = this.#shown = text.length;
        this.#finished = !growing && !this.#growing && text === this.#text;
      }
      this.#advance();
    }, failed);
  }

  #addPlain() {
    const rest = this.#text.slice(this.#shown);
    this.#shown = this.#text.length;
    const tip = this.#tip();
    if (!rest) return;
    if (tip === this.element) tip.append(h("p", tip.hasChildNodes() ? "plain" : "plain late", rest));
    else if (tip.lastChild instanceof Text) tip.lastChild.appendData(rest);
    else tip.append(rest);
  }

  /** The innermost block at the end, if that is not settled. */
  #tip() {
    /** @type {Element} */
    let tip = this.element;
    if (tip.childElementCount <= this.#settled.blocks) return tip;
    while (tip.lastElementChild?.matches("p, ul, ol, li, blockquote, .code, pre, pre > code, .lines"))
      tip = tip.lastElementChild;
    return tip;
  }
}
