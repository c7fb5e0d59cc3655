// What a person sent, with its attachments and versions, and the form that edits it.
//
// Editing a message or regenerating its answer makes a new *version* of it, which starts a branch of the conversation.

/** @import { Self } from "../view/describe.js" */
/** @import { TurnProps } from "./turn.js" */

import { client, nameOf, state, userStorageKey } from "../app/state.js";
import { readStored, writeStored } from "../app/storage.js";
import { newKey } from "../client.js";
import { button, copyButton, iconButton } from "../ui/controls.js";
import { form, isPlainEnter } from "../ui/forms.js";
import { formatSentence, formatTime } from "../ui/text.js";
import { component, h } from "../view/describe.js";
import { focusAfterDraw } from "../view/draw.js";
import { attachmentChips } from "./chips.js";

export const userMessageView = component((/** @type {Self<TurnProps>} */ self) => {
  const storageKey = userStorageKey(`wording:${self.props.turn.id}`);
  /** The text of an edit in progress, which outlives a reload. @type {string | undefined} */
  let editedText = readStored(storageKey);
  let idempotencyKey = newKey();

  /** @param {string | undefined} text `undefined` ends the edit. */
  function setEditedText(text) {
    editedText = text;
    writeStored(storageKey, text);
  }

  /** @param {string} selector */
  const focusInTurn = (selector) => focusAfterDraw(`[data-turn="${self.props.turn.id}"] ${selector}`);

  function startEdit() {
    editedText = self.props.turn.userMessage.text;
    idempotencyKey = newKey();
    focusInTurn("textarea");
  }

  function cancelEdit() {
    setEditedText(undefined);
    focusInTurn("[aria-label=Edit]");
  }

  async function sendEdit() {
    const { chat, conversation, turn } = self.props;
    const message = { text: editedText, replaces: turn.userMessage.id, backfill: chat.needsBackfill };
    await client.send(conversation.id, message, idempotencyKey);
    setEditedText(undefined);
    chat.scroll.followEnd();
  }

  /** @param {KeyboardEvent & { target: HTMLTextAreaElement }} event */
  function keydown(event) {
    if (event.key === "Escape" && !event.isComposing) cancelEdit();
    if (!isPlainEnter(event)) return;
    event.preventDefault();
    event.target.form?.requestSubmit();
  }

  function editor() {
    const fields = h("textarea", {
      "aria-label": "New wording",
      dir: "auto",
      enterkeyhint: "send",
      value: editedText,
      input: (event) => setEditedText(event.target.value),
      keydown,
    });
    return form({ fields, action: "Save and send", submit: sendEdit, otherButtons: button("Cancel", cancelEdit) });
  }

  return (props) => h("div", "user-message", editedText === undefined ? sentMessage(props, startEdit) : editor());
});

/** @param {TurnProps} props @param {() => void} startEdit */
function sentMessage(props, startEdit) {
  const { chat, conversation, turn, isIdle } = props;
  const { author, text, status, created_at, left_out = [] } = turn.userMessage;
  const showsAuthor = chat.members.length > 1 || author !== state.me.id;
  const chips = attachmentChips(conversation.id, turn.userMessage);
  const withdraw = () => client.cancel(conversation.id, turn.id);
  return [
    showsAuthor ? h("span", "author", nameOf(author)) : h("span", "visually-hidden", "You"),
    chips.length > 0 && h("ul", "chips", chips),
    text && h("p", { class: `bubble plain ${status}`, dir: "auto", title: formatTime(created_at) }, text),
    // Each of these says why an attachment was not used.
    left_out.map((reason) => h("small", {}, formatSentence(reason))),
    h(
      "div",
      `actions ${status}`,
      status === "queued" && [
        h("small", {}, "Queued"),
        chat.mayWrite && button("Withdraw", withdraw, { class: "quiet small" }),
      ],
      status === "cancelled" && h("small", {}, "Withdrawn"),
      versionSwitcher(props),
      status === "done" && [
        copyButton({ label: "Copy text", getText: () => text }),
        chat.mayWrite && isIdle && iconButton("edit", "Edit", startEdit),
      ],
    ),
  ];
}

/** The arrows that step through a message's versions, if it has several. @param {TurnProps} props */
function versionSwitcher({ chat, turn, isIdle }) {
  const { id, versions } = turn.userMessage;
  if (!versions) return undefined;
  const index = versions.indexOf(id);
  /** @param {"left" | "right"} side @param {string} label @param {string | undefined} head The version to switch to. */
  const arrow = (side, label, head) =>
    iconButton(side, label, () => chat.request("PATCH", "", { head }), {
      disabled: !head || !chat.mayWrite || !isIdle,
      // This exempts the arrow from the double-click guard.
      "data-repeatable": label,
    });
  return h(
    "span",
    "versions",
    arrow("left", "Previous version", versions[index - 1]),
    `${index + 1} / ${versions.length}`,
    arrow("right", "Next version", versions[index + 1]),
  );
}
