// The box in which a message is written. It shows the conversation's draft.

/** @import { Child, Self } from "../view/describe.js" */
/** @import { Chat } from "./chat.js" */
/** @import { DraftFile } from "./files.js" */

import { iconButton } from "../ui/controls.js";
import { openForm } from "../ui/dialogs.js";
import { field, isPlainEnter, select } from "../ui/forms.js";
import { menuButton } from "../ui/menu.js";
import { component, h } from "../view/describe.js";
import { attachmentChips, draftChip } from "./chips.js";
import { EMPTY_DRAFT, updateDraft } from "./drafts.js";
import { deleteContent, storeContent } from "./files.js";
import { unsentMessages } from "./outbox.js";

/** A message that is acknowledged sooner than this is never shown as "Sending…". */
const SLOW_SEND_MS = 600;

export const composer = component((/** @type {Self<{ chat: Chat, picker?: Child }>} */ self) => {
  const { chat } = self.props;
  /** @type {HTMLElement | undefined} */
  let textBox;
  /** @type {HTMLElement | undefined} */
  let fileInput;

  function isEmpty() {
    // The server may hold attachments for the next message. A thread's quote alone is not a message.
    const { images = [], context = [] } = chat.conversation?.attached ?? {};
    const hasAttachments = images.length > 0 || context.some(({ kind }) => kind !== "quote");
    return !chat.draft.text.trim() && !chat.draft.files.length && !hasAttachments;
  }

  async function send() {
    if (chat.readingFiles) await chat.readingFiles;
    if (isEmpty()) return;
    chat.send(chat.draft);
    updateDraft(chat.id, EMPTY_DRAFT);
    textBox?.focus();
  }

  async function stop() {
    await chat.stop();
    textBox?.focus();
  }

  /** @param {DraftFile} file */
  function remove(file) {
    updateDraft(chat.id, { files: chat.draft.files.filter(({ id }) => id !== file.id) });
    textBox?.focus();
    deleteContent(file);
  }

  /** @param {{ target: HTMLInputElement }} event */
  function attachChosen({ target }) {
    chat.attach([...(target.files ?? [])]);
    // Otherwise, choosing the same file again would give no event.
    target.value = "";
    textBox?.focus();
  }

  /** @param {KeyboardEvent} event */
  function keydown(event) {
    if (event.key === "Escape" && !event.isComposing && chat.runningTurn) chat.stop();
    if (!isPlainEnter(event)) return;
    event.preventDefault();
    send();
  }

  /** @param {ClipboardEvent} event */
  function paste(event) {
    const { files, types } = event.clipboardData ?? new DataTransfer();
    // An office program puts a picture of the copied text beside the text itself.
    const isRichText = types.includes("text/plain") && types.includes("text/html");
    if (!files.length || isRichText) return;
    event.preventDefault();
    chat.attach([...files]);
  }

  const attachItems = [
    { label: "Images, PDFs or text files", onSelect: () => fileInput?.click() },
    { label: "Text or a video's transcript", onSelect: () => openAttachText(chat) },
  ];
  const detach = (/** @type {string} */ id) => chat.request("DELETE", `/attachments/${id}`);

  return ({ picker }) => {
    const { conversation, draft, isThread, runningTurn } = chat;
    const fileChips = draft.files.map((file) => draftChip({ key: file.id, file, remove: () => remove(file) }));
    const sendTitle = runningTurn ? "Send once this answer ends" : "Send";
    const box = h(
      "div",
      "composer",
      h("ul", "chips", conversation && attachmentChips(conversation.id, conversation.attached, detach)),
      h("ul", "chips", fileChips),
      h("textarea", {
        rows: 1,
        "aria-label": isThread ? "Ask in this thread" : "Message",
        placeholder: isThread ? "Ask about this" : "Ask anything",
        dir: "auto",
        enterkeyhint: "send",
        value: draft.text,
        input: (event) => updateDraft(chat.id, { text: event.target.value }),
        keydown,
        paste,
        mounted: (element) => (textBox = element),
      }),
      h(
        "div",
        "composer-tools",
        menuButton({ icon: "attach", label: "Attach", items: attachItems }),
        picker,
        h("span", "grow"),
        runningTurn && iconButton("stop", "Stop", stop, { class: "round" }),
        iconButton("send", "Send", send, { class: "round primary", title: sendTitle, disabled: isEmpty() }),
      ),
      h("input", {
        type: "file",
        multiple: true,
        hidden: true,
        change: attachChosen,
        mounted: (element) => (fileInput = element),
      }),
    );
    return h("div", {}, slowSends(chat), box);
  };
});

/** Lists this conversation's messages that the server is slow to acknowledge. @param {Chat} chat */
function slowSends(chat) {
  const slow = unsentMessages().filter(({ to, at }) => to.id === chat.id && Date.now() - at > SLOW_SEND_MS);
  const rows = slow.map(({ key, text }) => h("p", { key }, h("small", {}, "Sending…"), h("span", "clipped", text)));
  return h("div", "unsent", rows);
}

/** Opens the form that attaches pasted text to the draft. @param {Chat} chat */
function openAttachText(chat) {
  openForm("Attach text", {
    fields: [
      field("Kind", select({ page: "A page or document", video: "A video's transcript" }, { name: "kind" })),
      field("Title", h("input", { name: "title", required: true })),
      field(
        "Address",
        h("input", { name: "url", type: "url", placeholder: "https://" }),
        "Optional, and never fetched. Timestamps in notes on a video link to it.",
      ),
      field("Text", h("textarea", { name: "text", required: true, rows: 7 })),
    ],
    action: "Attach",
    async submit({ title, url, text, ...values }) {
      const kind = values.kind === "video" ? "video" : "page";
      chat.addToDraft(await storeContent(title, kind, { title, url, text, kind }));
    },
  });
}
