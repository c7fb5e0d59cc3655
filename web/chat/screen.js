// The chat screen: a conversation, and any thread beside it. A new conversation is created by its first message, and
// stays on the same screen.

/** @import { Envelope } from "#api" */
/** @import { Self } from "../view/describe.js" */

import { conversationLink, routeToCreated } from "../app/route.js";
import { isAdmin, isAgent, state } from "../app/state.js";
import { topBar } from "../app/top-bar.js";
import { newKey } from "../client.js";
import { logo } from "../ui/icons.js";
import { component, h } from "../view/describe.js";
import { conversationActions } from "./actions.js";
import { Chat } from "./chat.js";
import { draftOf, EMPTY_DRAFT, updateDraft } from "./drafts.js";
import { onConversationCreated, unsentMessages } from "./outbox.js";
import { pane } from "./pane.js";
import { picker } from "./picker.js";
import { askAboutSelection } from "./start-thread.js";
import { threadPanel } from "./threads.js";

/** The events after which an agent's session may have changed. */
const SESSION_EVENTS = ["done", "failed", "cancelled", "pending", "updated"];

export const chatScreen = component((/** @type {Self<{ id?: string, thread?: string }>} */ self) => {
  const { signal } = self;
  // `key` is the unique name under which the first message creates its conversation. It is kept in the tab's history,
  // so that after a reload the screen can go on to the conversation that a message in the outbox will create.
  const isResuming = unsentMessages().some(({ to }) => to.id === undefined && to.key === history.state);
  const key = isResuming ? history.state : newKey();
  const chat = new Chat({ signal, key, onEvent });
  if (self.props.id) chat.follow(self.props.id);
  else history.replaceState(key, "");

  /** @param {Envelope} event */
  function onEvent({ type }) {
    if (!chat.conversation) return;
    const { id, parent, provider } = chat.conversation;
    // The address named a thread as if it were a conversation. Show it beside its parent instead.
    if (parent) return location.replace(conversationLink(parent, id));
    if (type === "snapshot") chat.loadThreads();
    if (SESSION_EVENTS.includes(type) && isAgent(provider)) chat.loadAgentSession();
  }

  onConversationCreated((createdKey, id) => {
    if (createdKey !== key || chat.id) return;
    // What was typed since the first message moves to the conversation's own draft.
    updateDraft(id, draftOf(undefined));
    updateDraft(undefined, EMPTY_DRAFT);
    chat.follow(id);
    routeToCreated(id);
  }, signal);

  return ({ thread }) => {
    const { conversation } = chat;
    const isLoading = chat.id !== undefined && !conversation;
    const isEmpty = !isLoading && !conversation?.turns.length;
    const firstLine = conversation?.turns[0]?.userMessage.text.trim().split("\n", 1)[0];
    const heading = conversation?.title || firstLine || (isLoading ? "Conversation" : "New conversation");
    const actions = conversation && !chat.isGone && conversationActions(chat, conversation);
    const main = h(
      "div",
      "screen",
      topBar({ heading, tabTitle: conversation ? heading : "", actions }),
      pane({ chat, welcome: isEmpty && welcome(), picker: !isLoading && picker({ chat }) }),
      askAboutSelection({ chat }),
    );
    return h("div", "chat", main, thread && threadPanel({ key: thread, id: thread, parent: chat }));
  };
});

function welcome() {
  return h("div", "welcome", logo(44), h("h2", {}, "What shall we work on?"), firstRunBanner());
}

/** Says what to do while there is no real provider. */
function firstRunBanner() {
  const providers = state.providers?.providers;
  if (!providers || providers.some(({ api }) => api !== "sim")) return undefined;
  const situation = providers.length
    ? "Only the simulator is connected. It is not a model: it repeats what you write."
    : "You may not use any provider yet.";
  const link = isAdmin() && h("a", { class: "button primary", href: "#/settings/add-provider" }, "Add a real provider");
  return h("div", "banner", h("p", {}, situation, !link && " Ask an admin for a model."), link);
}
