// Reads the files that wait in a draft, and keeps their content in the browser until the message is sent.

/** @import { NewContext } from "#api" */

import { userStorageKey } from "../app/state.js";
import { withFileStore } from "../app/storage.js";
import { ApiError, newKey } from "../client.js";

/** In base64, a file of this size still fits the server's limit of 16 MiB for a request. */
const MAX_FILE_BYTES = 11 << 20;
/**
 * An image of these types and within `maxBytes` is sent as it is. Any other becomes a JPEG of at most `maxSide` pixels
 * a side. Models would scale a larger one down anyway, and a turn's images may be only 3 MiB together.
 */
const IMAGE = { types: ["image/png", "image/jpeg", "image/gif", "image/webp"], maxBytes: 500_000, maxSide: 2000 };

/** @typedef {{ id: string, title: string, kind: "page" | "video" | "pdf" | "image" }} DraftFile The content is stored under `id`. */

/** @param {string} title @param {DraftFile["kind"]} kind @param {string | NewContext} content An image is a data URL. @returns {Promise<DraftFile>} */
export async function storeContent(title, kind, content) {
  const id = userStorageKey(newKey());
  await withFileStore((store) => store.put(content, id));
  return { id, title, kind };
}

/** @param {DraftFile} file @returns {Promise<string | NewContext | undefined>} */
export const loadContent = ({ id }) => withFileStore((store) => store.get(id));

/** @param {DraftFile} file */
export const deleteContent = ({ id }) => withFileStore((store) => store.delete(id));

/** Loads files as the `images` and `context` of a new message. @param {DraftFile[]} files */
export async function loadAttachments(files) {
  const contents = await Promise.all(files.map(loadContent));
  if (contents.includes(undefined)) {
    throw new ApiError("bad_request", "this browser no longer has an attached file. Attach it again");
  }
  return {
    images: contents.filter((content) => typeof content === "string"),
    context: contents.filter((content) => typeof content === "object"),
  };
}

/** Reads and stores a file that the user has chosen. Throws if it cannot be attached. @param {File} file */
export async function storeFile(file) {
  const title = file.name;
  const cannotAttach = (/** @type {string} */ why) => new ApiError("bad_request", `“${title}” ${why}`);
  if (file.type.startsWith("image/") && file.type !== "image/svg+xml") {
    const fitting = await fitImage(file).catch(() =>
      Promise.reject(cannotAttach("is an image that this browser cannot read. Save it as PNG or JPEG")),
    );
    return storeContent(title, "image", await dataUrl(fitting));
  }
  if (file.size > MAX_FILE_BYTES) throw cannotAttach(`is larger than ${MAX_FILE_BYTES >> 20} MiB. Attach a part of it`);
  const bytes = new Uint8Array(await file.arrayBuffer());
  if (String.fromCharCode(...bytes.slice(0, 5)) === "%PDF-")
    return storeContent(title, "pdf", { title, pdf: await dataUrl(file) });
  const text = decode(bytes);
  if (text === undefined || text.includes("\0"))
    throw cannotAttach("is not an image, a PDF or UTF-8 text. Save it as one of those");
  if (!text.trim()) throw cannotAttach("is empty");
  // Subtitles count as the transcript of a video. Any other text is a "page".
  const kind = /\.(srt|vtt)$/i.test(title) ? "video" : "page";
  return storeContent(title, kind, { title, text, kind });
}

/** Decodes UTF-8, or UTF-16 with a byte order mark. Returns nothing for other bytes. @param {Uint8Array} bytes */
function decode(bytes) {
  // The keys are the two byte order marks, in decimal. With neither, the decoder's default is UTF-8.
  const encoding = { "255,254": "utf-16le", "254,255": "utf-16be" }[bytes.slice(0, 2).join()];
  try {
    return new TextDecoder(encoding, { fatal: true }).decode(bytes);
  } catch {
    return undefined;
  }
}

/** Returns the image itself if models take it as it is, or else a smaller JPEG. @param {File} file */
async function fitImage(file) {
  const image = await createImageBitmap(file);
  if (file.size <= IMAGE.maxBytes && IMAGE.types.includes(file.type)) return file;
  const scale = Math.min(1, IMAGE.maxSide / Math.max(image.width, image.height));
  const canvas = new OffscreenCanvas(Math.ceil(image.width * scale), Math.ceil(image.height * scale));
  const context = /** @type {OffscreenCanvasRenderingContext2D} */ (canvas.getContext("2d"));
  // JPEG has no transparency.
  context.fillStyle = "white";
  context.fillRect(0, 0, canvas.width, canvas.height);
  context.drawImage(image, 0, 0, canvas.width, canvas.height);
  return canvas.convertToBlob({ type: "image/jpeg", quality: 0.85 });
}

/** @param {Blob} blob @returns {Promise<string>} */
function dataUrl(blob) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(String(reader.result));
    reader.onerror = () => reject(reader.error);
    reader.readAsDataURL(blob);
  });
}
