// Files that wait in a draft, and the chips that stand for attachments.

/** @import { Attached, NewContext } from "../types.js" */

import { field, iconButton, select } from "../app/controls.js";
import { h } from "../app/dom.js";
import { icon } from "../app/icons.js";
import { ask } from "../app/overlays.js";
import { withFiles } from "../app/saved.js";
import { state } from "../app/state.js";
import { ApiError, newKey } from "../client.js";

const LARGEST = 11 << 20;
/** Models scale larger images down themselves, and a turn's images may be 3 MiB together. */
const IMAGE = { types: ["image/png", "image/jpeg", "image/gif", "image/webp"], bytes: 500_000, side: 2000 };

/** @typedef {{ id: string, title: string, kind: "page" | "video" | "pdf" | "image" }} Held The content is kept under `id`. */

/** @param {string} title @param {Held["kind"]} kind @param {string | NewContext} content @returns {Promise<Held>} */
async function hold(title, kind, content) {
  const id = `${state.me.id}:${newKey()}`;
  await withFiles((files) => files.put(content, id));
  return { id, title, kind };
}

/** @param {Held} held */
export const release = ({ id }) => withFiles((files) => files.delete(id));

/** @param {Held[]} held */
export async function contents(held) {
  /** @type {(string | NewContext | undefined)[]} */
  const all = await Promise.all(held.map(({ id }) => withFiles((files) => files.get(id))));
  if (all.includes(undefined))
    throw new ApiError("bad_request", "this browser no longer has an attached file. Attach it again");
  return {
    images: all.filter((one) => typeof one === "string"),
    context: all.filter((one) => typeof one === "object"),
  };
}

/** @param {File} file */
export async function holdFile(file) {
  const title = file.name;
  const refuse = (/** @type {string} */ why) => new ApiError("bad_request", `“${title}” ${why}`);
  if (file.type.startsWith("image/") && file.type !== "image/svg+xml") {
    const fitting = await fit(file).catch(() =>
      Promise.reject(refuse("is an image that this browser cannot read. Save it as PNG or JPEG")),
    );
    return hold(title, "image", await dataUrl(fitting));
  }
  if (file.size > LARGEST) throw refuse(`is larger than ${LARGEST >> 20} MiB. Attach a part of it`);
  const bytes = new Uint8Array(await file.arrayBuffer());
  if (String.fromCharCode(...bytes.slice(0, 5)) === "%PDF-")
    return hold(title, "pdf", { title, pdf: await dataUrl(file) });
  const text = decode(bytes);
  if (text === undefined || text.includes("\0"))
    throw refuse("is not an image, a PDF or UTF-8 text. Save it as one of those");
  if (!text.trim()) throw refuse("is empty");
  const kind = /\.(srt|vtt)$/i.test(title) ? "video" : "page";
  return hold(title, kind, { title, text, kind });
}

/** @param {Uint8Array} bytes */
function decode(bytes) {
  const marked = { "255,254": "utf-16le", "254,255": "utf-16be" }[bytes.slice(0, 2).join()];
  try {
    return new TextDecoder(marked, { fatal: true }).decode(bytes);
  } catch {
    return undefined;
  }
}

/** @param {File} file */
async function fit(file) {
  const image = await createImageBitmap(file);
  if (file.size <= IMAGE.bytes && IMAGE.types.includes(file.type)) return file;
  const scale = Math.min(1, IMAGE.side / Math.max(image.width, image.height));
  const canvas = new OffscreenCanvas(Math.ceil(image.width * scale), Math.ceil(image.height * scale));
  const context = /** @type {OffscreenCanvasRenderingContext2D} */ (canvas.getContext("2d"));
  context.fillStyle = "white";
  context.fillRect(0, 0, canvas.width, canvas.height);
  context.drawImage(image, 0, 0, canvas.width, canvas.height);
  return canvas.convertToBlob({ type: "image/jpeg", quality: 0.85 });
}

/** @param {Blob} blob @returns {Promise<string>} */
function dataUrl(blob) {
  return new Promise((done, failed) => {
    const reader = new FileReader();
    reader.onload = () => done(String(reader.result));
    reader.onerror = () => failed(reader.error);
    reader.readAsDataURL(blob);
  });
}

/** @param {(held: Held) => void} add */
export function askForText(add) {
  const kind = select({ page: "A page or document", video: "A video's transcript" });
  const title = h("input", { required: true });
  const url = h("input", { type: "url", placeholder: "https://" });
  const text = h("textarea", { required: true, rows: 7 });
  const fields = [
    field("Kind", kind),
    field("Title", title),
    field("Address", url, "Optional, and never fetched. Timestamps in notes on a video link to it."),
    field("Text", text),
  ];
  ask("Attach text", fields, "Attach", async () => {
    const chosen = kind.value === "video" ? "video" : "page";
    add(await hold(title.value, chosen, { title: title.value, url: url.value, text: text.value, kind: chosen }));
  });
}

/** @param {Held} held @param {() => void} remove */
export function heldChip({ id, title, kind }, remove) {
  const preview = kind === "image" && h("img", { role: "presentation" });
  if (preview) withFiles((files) => files.get(id)).then((url) => url && (preview.src = url));
  const name = h("span", "clipped", title);
  return h(
    "li",
    "chip",
    preview || icon(kind === "video" ? "video" : "file"),
    name,
    iconButton("close", `Remove ${title}`, remove),
  );
}

/** @param {string} conversation @param {Attached} attached @param {(id: string) => unknown} [remove] */
export function storedChips(conversation, { context = [], images = [] }, remove) {
  return [...images, ...context].map(({ id, kind, title, url }) => {
    const href = `/api/conversations/${conversation}/attachments/${id}`;
    const link = h("a", { href, target: "_blank" });
    // An image that is only a link is never loaded: its address could carry words out.
    if (kind === "image" && !url && !remove) {
      link.append(h("img", { src: href, alt: "Attached image", loading: "lazy" }));
      return h("li", "picture", link);
    }
    const name = title || url || "Attachment";
    link.append(icon(kind === "video" ? "video" : kind === "quote" ? "thread" : "file"), h("span", "clipped", name));
    return h("li", "chip", link, remove && kind !== "quote" && iconButton("close", `Remove ${name}`, () => remove(id)));
  });
}
