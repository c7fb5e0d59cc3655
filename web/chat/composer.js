// Where a message is written. What is typed or attached is saved at once.

/** @import { Attached } from "../types.js" */
/** @import { Held } from "./files.js" */
/** @import { Destination } from "./outbox.js" */

import { iconButton, isPlainEnter } from "../app/controls.js";
import { h, refill } from "../app/dom.js";
import { toast } from "../app/notices.js";
import { menuButton } from "../app/overlays.js";
import { client, on } from "../app/state.js";
import { askForText, heldChip, holdFile, release, storedChips } from "./files.js";
import { composers, draftOf, keepDraft, post, unsent } from "./outbox.js";

/** A message that is acknowledged sooner than this is never shown as unsent. */
const SLOW = 600;

/**
 * @typedef {object} Host
 * @property {string} label
 * @property {string} placeholder
 * @property {() => Destination} destination
 * @property {() => unknown} stop
 * @property {() => void} sent
 * @property {Element} [picker]
 */

/** @param {Host} host @param {AbortSignal} signal */
export function composer({ label, placeholder, destination, stop, sent, picker }, signal) {
  let id = destination().id;
  /** @type {Held[]} */
  let files = [];
  /** Files that are being read. A send waits for them. @type {Promise<unknown> | undefined} */
  let reading;
  const text = h("textarea", { rows: 1, "aria-label": label, placeholder, dir: "auto", enterkeyhint: "send" });
  const [held, staged, waiting] = [h("ul", "chips"), h("ul", "chips"), h("div", "unsent")];
  const chooser = h("input", { type: "file", multiple: true, hidden: true });
  const stopper = iconButton("stop", "Stop", () => Promise.resolve(stop()).then(() => text.focus()), {
    class: "round",
    hidden: true,
  });
  const sender = iconButton("send", "Send", submit, { class: "round primary" });
  const attacher = menuButton("attach", "Attach", () => [
    ["Images, PDFs or text files", () => chooser.click()],
    ["Text or a video's transcript", () => askForText(add)],
  ]);
  const box = h(
    "div",
    "composer",
    staged,
    held,
    text,
    h("div", "composer-tools", attacher, picker, h("span", "grow"), stopper, sender),
    chooser,
  );

  const isEmpty = () => !text.value.trim() && !files.length && !staged.querySelector("button");
  function show() {
    sender.disabled = isEmpty();
    refill(held, files, () => files.map((file) => heldChip(file, () => remove(file))));
  }
  function save() {
    keepDraft(id, { text: text.value, files });
    show();
  }
  function restore() {
    ({ text: text.value, files } = draftOf(id));
    show();
  }
  /** @param {Held} file */
  function add(file) {
    files = [...files, file];
    save();
  }
  /** @param {Held} file */
  function remove(file) {
    files = files.filter((other) => other.id !== file.id);
    save();
    text.focus();
    release(file);
  }
  /** @param {File[]} chosen */
  function attach(chosen) {
    chooser.value = "";
    for (const file of chosen) {
      const read = Promise.resolve(reading).then(() => holdFile(file).then(add, (error) => toast(error.message)));
      reading = read;
      read.then(() => reading === read && (reading = undefined));
    }
    text.focus();
  }
  async function submit() {
    if (reading) await reading;
    if (isEmpty()) return;
    post(destination(), { text: text.value, files });
    text.value = "";
    files = [];
    save();
    text.focus();
    sent();
  }
  function showUnsent() {
    const letters = unsent().filter(({ to, at }) => to.id === id && Date.now() - at > SLOW);
    refill(waiting, letters, () =>
      letters.map((letter) => h("p", {}, h("small", {}, "Sending…"), h("span", "clipped", letter.text))),
    );
  }

  chooser.addEventListener("change", () => attach([...(chooser.files ?? [])]));
  text.addEventListener("input", save);
  text.addEventListener("keydown", (event) => {
    if (event.key === "Escape" && !event.isComposing && !stopper.hidden) stop();
    if (!isPlainEnter(event)) return;
    event.preventDefault();
    submit();
  });
  text.addEventListener("paste", (event) => {
    const { files: pasted, types } = event.clipboardData ?? new DataTransfer();
    // An office program puts a picture of the copied text beside that text.
    if (!pasted.length || (types.includes("text/plain") && types.includes("text/html"))) return;
    event.preventDefault();
    attach([...pasted]);
  });
  on("outbox", showUnsent, signal);
  on("second", showUnsent, signal);
  composers.set(id, restore);
  signal.addEventListener("abort", () => composers.delete(id));
  restore();

  return {
    element: h("div", {}, waiting, box),
    attach,
    focus: () => text.focus(),
    /** The new conversation now exists, and takes over the draft. @param {string} made */
    moveTo(made) {
      composers.delete(id);
      keepDraft(id);
      id = made;
      composers.set(id, restore);
      save();
    },
    /** @param {boolean} running @param {Attached} attached What the server holds for the next message. */
    update(running, attached) {
      stopper.hidden = !running;
      sender.title = running ? "Send once this answer ends" : "Send";
      const detach = (/** @type {string} */ item) =>
        client.request("DELETE", `conversations/${id}/attachments/${item}`);
      refill(staged, attached, () => storedChips(id ?? "", attached, detach));
      show();
    },
  };
}
