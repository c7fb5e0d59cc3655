// What the top bar offers for a conversation: its agent session, sharing, and the menu.

/** @import { SessionView } from "#api" */
/** @import { Conversation } from "../client.js" */
/** @import { Chat } from "./chat.js" */

import { navigate } from "../app/route.js";
import { state } from "../app/state.js";
import { button, copyable } from "../ui/controls.js";
import { confirm, openDialog, openForm } from "../ui/dialogs.js";
import { field } from "../ui/forms.js";
import { icon } from "../ui/icons.js";
import { menuButton } from "../ui/menu.js";
import { h } from "../view/describe.js";
import { openShareDialog } from "./share.js";

/** The top bar shows this many characters from the end of an agent session's id. */
const SESSION_ID_TAIL = 8;

/** @param {Chat} chat @param {Conversation} conversation */
export function conversationActions(chat, conversation) {
  const { isOwner } = chat;
  const { id, provider, agent_session: session } = conversation;
  const shareLabel = isOwner ? "Share" : "People";
  const items = [
    isOwner && { label: "Rename", onSelect: () => openRename(chat, conversation) },
    isOwner && { label: "Instructions", onSelect: () => openInstructions(chat, conversation) },
    { label: "Fork", onSelect: () => chat.fork() },
    { label: "Export as Markdown", onSelect: () => download(`/api/conversations/${id}/export?format=markdown`) },
    { label: "Export as JSON", onSelect: () => download(`/api/conversations/${id}/export?format=json`) },
    isOwner && { label: "Delete", onSelect: () => confirmDelete(chat) },
    !isOwner && { label: "Leave", onSelect: () => confirmLeave(chat) },
  ];
  return h(
    "div",
    "bar-tools",
    session &&
      button(
        [icon("terminal"), h("code", "wide-only", `…${session.id.slice(-SESSION_ID_TAIL)}`)],
        () => openSessionDialog(provider, session),
        {
          class: "quiet",
          "aria-label": "Agent session",
        },
      ),
    button([icon("people"), h("span", "wide-only", shareLabel)], () => openShareDialog(chat), {
      class: "quiet",
      "aria-label": shareLabel,
    }),
    menuButton({ icon: "more", label: "More", items }),
  );
}

/** Starts a download, through a link that is never on the page. @param {string} href */
function download(href) {
  Object.assign(document.createElement("a"), { href, download: "" }).click();
}

/** @param {Chat} chat @param {Conversation} conversation */
function openRename(chat, { title }) {
  const mounted = (/** @type {HTMLInputElement} */ input) => input.select();
  openForm("Rename", {
    fields: field("Title", h("input", { name: "title", initial: title, required: true, maxlength: 200, mounted })),
    action: "Save",
    submit: (values) => chat.request("PATCH", "", values),
  });
}

/** @param {Chat} chat @param {Conversation} conversation */
function openInstructions(chat, { instructions }) {
  const textBox = h("textarea", { name: "instructions", rows: 6, initial: instructions });
  openForm("Instructions", {
    fields: field("Instructions", textBox, "For this conversation alone, after your own from Settings."),
    action: "Save",
    submit: (values) => chat.request("PATCH", "", values),
  });
}

/** @param {string} provider @param {SessionView} session */
function openSessionDialog(provider, { id, resume }) {
  openDialog(`Session with ${provider}`, () => [
    copyable("Session id", id),
    resume && [
      copyable("Resume command", resume),
      h("p", "muted", "Run it on the agent's machine, as the agent's user, to carry on in its own interface."),
    ],
  ]);
}

/** @param {Chat} chat */
function confirmDelete(chat) {
  confirm({
    title: "Delete this conversation?",
    consequence: "It goes for everyone, with its threads.",
    action: "Delete",
    submit: () => chat.request("DELETE", "").then(() => navigate("#/")),
  });
}

/** @param {Chat} chat */
function confirmLeave(chat) {
  confirm({
    title: "Leave this conversation?",
    consequence: "Only its owner can add you again.",
    action: "Leave",
    submit: () => chat.request("DELETE", `/members/${state.me.id}`).then(() => navigate("#/")),
  });
}
