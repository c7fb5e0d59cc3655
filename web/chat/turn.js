// One turn: a user message and its answer. Each turn is a memo, so a token redraws only the turn that it belongs to.

/** @import { Conversation, Turn } from "../client.js" */
/** @import { Chat } from "./chat.js" */

import { serverNow, state } from "../app/state.js";
import { h, memo } from "../view/describe.js";
import { answerView } from "./answer.js";
import { userMessageView } from "./user-message.js";

/** How often a running turn's memo expires, so that a draw keeps its timer current. */
const TIMER_REFRESH_MS = 250;

/**
 * @typedef {object} TurnProps
 * @property {Chat} chat
 * @property {Conversation} conversation
 * @property {Turn} turn
 * @property {boolean} isIdle Whether no turn of the conversation is running or queued.
 * @property {boolean} isLast Whether this is the last turn that was not withdrawn, which means cancelled while queued.
 */

/** @param {TurnProps} props */
export function turnView(props) {
  const { chat, conversation, turn, isIdle, isLast } = props;
  const { userMessage, answer } = turn;
  // All that the turn's views read. The turn is drawn again only if one of these has changed.
  const inputs = [
    ...[conversation, turn, answer, turn.notices.length, isIdle, isLast],
    ...[chat.mayWrite, chat.members.length > 1, chat.threads, state.people, state.me.role],
    // A running turn also shows what it waits for, with a timer.
    ...(answer?.status === "streaming"
      ? [turn.waiting, conversation.pending, Math.floor(serverNow() / TIMER_REFRESH_MS)]
      : []),
  ];
  const view = () =>
    h(
      "article",
      { class: isLast ? "turn last" : "turn", "data-turn": turn.id },
      userMessageView(props),
      answer && userMessage.status !== "cancelled" && answerView({ ...props, answer }),
    );
  return memo(inputs, view, turn.id);
}
