// An answer: its parts in order, then what it waits for or how it ended, and the actions on it.

/** @import { PartView, Usage } from "#api" */
/** @import { Answer } from "../client.js" */
/** @import { Child, Self } from "../view/describe.js" */
/** @import { TurnProps } from "./turn.js" */

import { conversationLink } from "../app/route.js";
import { isAdmin, serverNow } from "../app/state.js";
import { button, copyButton, iconButton } from "../ui/controls.js";
import { icon } from "../ui/icons.js";
import { formatCompact, formatCount, formatDuration, formatSentence, modelName, revealHidden } from "../ui/text.js";
import { component, h, memo } from "../view/describe.js";
import { prose } from "./prose.js";
import { startThread } from "./start-thread.js";
import { toolStep } from "./tool-step.js";

/** @typedef {TurnProps & { answer: Answer }} AnswerProps */

/** The kinds of error that an admin can usually mend in a provider's settings. */
const SETUP_ERRORS = ["auth", "quota", "not_found", "network", "protocol", "bad_request"];
/** What to say of an answer that ended early, by its status. @type {Record<string, string | undefined>} */
const EARLY_ENDS = { cancelled: "Stopped.", interrupted: "The server stopped during this answer." };
const THINKING_OPEN = "<thinking>";
const THINKING_CLOSE = "</thinking>";

export const answerView = component((/** @type {Self<AnswerProps>} */ self) => {
  // A turn that has just left the queue has no `created_at`, so its timer starts now.
  const startedAt = self.props.answer.created_at || serverNow();
  return (props) => {
    const { conversation, answer } = props;
    const parts = conversation.thinking === "inline" ? separateThinking(answer.parts) : answer.parts;
    const isStreaming = answer.status === "streaming";
    const isWaiting = isStreaming && !conversation.pending.length && parts.at(-1)?.type !== "text";
    return h(
      "div",
      "answer",
      partViews(props, parts),
      isWaiting && waitingLine(props, parts, startedAt),
      ending(props),
      !isStreaming && actions(props, parts),
    );
  };
});

/**
 * Turns the `<thinking>` block that starts an answer's text into reasoning parts. Deltas have that block if the
 * conversation was created with `thinking: "inline"`. Another part, such as a tool step, can interrupt it.
 * @param {PartView[]} parts @returns {PartView[]}
 */
function separateThinking(parts) {
  const firstText = parts.find((part) => part.type === "text");
  let isInBlock = firstText?.text.startsWith(THINKING_OPEN);
  return parts.flatMap((part) => {
    if (!isInBlock || part.type !== "text") return part;
    const content = part === firstText ? part.text.slice(THINKING_OPEN.length) : part.text;
    const [reasoning, ...rest] = content.split(THINKING_CLOSE);
    isInBlock = rest.length === 0;
    const pieces = /** @type {const} */ ([
      { type: "reasoning", text: reasoning },
      { type: "text", text: rest.join(THINKING_CLOSE) },
    ]);
    return pieces.filter(({ text }) => text);
  });
}

/** Describes the parts in order. Tool steps that follow one another share a box. @param {AnswerProps} props @param {PartView[]} parts */
function partViews(props, parts) {
  const { chat, answer } = props;
  const steps = new Map(answer.tools?.map((step) => [step.id, step]));
  /** @type {Child[]} */
  const views = [];
  /** The steps in the latest box. @type {Child[]} */
  let box = [];
  // A part's key is its type and its number within that type. So if the finished answer has a part that the stream
  // lacked, the parts of other types keep their keys.
  /** How many parts of each type have come so far. @type {Record<string, number>} */
  const counts = {};
  for (const [index, part] of parts.entries()) {
    counts[part.type] = (counts[part.type] ?? 0) + 1;
    const key = `${part.type} ${counts[part.type]}`;
    const isGrowing = answer.status === "streaming" && index === parts.length - 1;
    if (part.type === "text") {
      views.push(prose({ key, text: part.text, isGrowing, findVideo: () => latestVideo(props) }));
    } else if (part.type === "reasoning") {
      const summary = h("summary", {}, isGrowing ? "Thinking…" : "Thinking");
      views.push(
        h("details", { key, class: "thinking" }, summary, h("div", { class: "plain", dir: "auto" }, part.text)),
      );
    } else if (part.type === "notice") {
      views.push(h("p", { key, class: "notice" }, icon("alert"), h("span", {}, revealHidden(part.text))));
    } else if (part.type === "image") {
      const isInline = part.url.startsWith("data:image/");
      views.push(isInline && h("img", { key, class: "answer-image", src: part.url, alt: "Image in the answer" }));
    } else if (part.type === "tool") {
      if (parts[index - 1]?.type !== "tool") {
        box = [];
        views.push(h("div", { key, class: "tools" }, box));
      }
      const step = steps.get(part.id);
      box.push(step && memo([step, answer.id], () => toolStep({ chat, turn: props.turn, step }), step.id));
    }
  }
  return views;
}

/** Finds the address of the latest video that was attached up to this turn. @param {TurnProps} props */
function latestVideo({ conversation: { turns }, turn }) {
  const upToHere = turns.slice(0, turns.findLastIndex(({ id }) => id === turn.id) + 1);
  const attachments = upToHere.flatMap(({ userMessage }) => userMessage.context ?? []);
  const url = attachments.findLast(({ kind }) => kind === "video")?.url;
  return url && /^https?:\/\//i.test(url) && URL.canParse(url) ? url : undefined;
}

/** The line that says what a running answer is doing, with a timer. @param {AnswerProps} props @param {PartView[]} parts @param {number} startedAt */
function waitingLine({ turn, answer }, parts, startedAt) {
  const hasOutput = parts.some(({ type }) => type !== "notice");
  const activity = hasOutput ? "Working" : (turn.waiting ?? `Waiting for ${answer.provider}`);
  const timer = h("span", { role: "timer" }, formatDuration(serverNow() - startedAt));
  return h("p", "waiting", h("span", "dot running"), activity, timer);
}

/** @param {TurnProps} props */
async function regenerate({ chat, turn }) {
  await chat.request("POST", "/regenerate", { message: turn.userMessage.id, backfill: chat.needsBackfill });
  chat.scroll.followEnd();
}

/** What follows the parts: passing notices, an error or early end, suggested replies, and threads. @param {AnswerProps} props */
function ending(props) {
  const { chat, conversation, turn, answer, isIdle, isLast } = props;
  const { error, choices } = answer;
  const mayFollowUp = chat.mayWrite && isIdle && isLast;
  const continueAnswer = () => chat.request("POST", "/continue").then(() => chat.scroll.followEnd());
  const continueButton = mayFollowUp && answer.text && button("Continue", continueAnswer);
  const retryButton = mayFollowUp && button("Try again", () => regenerate(props));
  const earlyEnd = EARLY_ENDS[answer.status] ?? (answer.truncated && "This answer was cut short.");
  const offersSettings = mayFollowUp && isAdmin() && SETUP_ERRORS.includes(error?.kind ?? "");
  const choiceButton = (/** @type {string} */ text) =>
    button(revealHidden(text), () => chat.send({ text, files: [] }), { disabled: !mayFollowUp });
  const threads = chat.threads.filter(({ about }) => about === answer.id);
  return h(
    "div",
    "ending",
    turn.notices.map((notice) => h("p", "notice", h("span", {}, revealHidden(notice)))),
    error &&
      h(
        "div",
        "banner failure",
        icon("alert"),
        h("p", {}, formatSentence(error.message)),
        offersSettings && h("a", { class: "button", href: "#/settings/providers" }, "Check providers"),
        continueButton,
        retryButton,
      ),
    earlyEnd && !error && h("div", "banner", h("p", {}, earlyEnd), continueButton || retryButton),
    choices &&
      h(
        "div",
        { class: "choices", role: "group", "aria-label": choices.question },
        h("p", {}, choices.question),
        choices.choices.map(choiceButton),
      ),
    threads.map(({ id, title }) =>
      h(
        "a",
        { key: id, class: "chip", href: conversationLink(conversation.id, id) },
        icon("thread"),
        h("span", "clipped", title || "Unsent question"),
      ),
    ),
  );
}

/** @param {AnswerProps} props @param {PartView[]} parts */
function actions(props, parts) {
  const { chat, answer, isIdle } = props;
  const texts = parts.filter((part) => part.type === "text").map(({ text }) => text);
  const hasText = texts.length > 0;
  const openThread = (/** @type {Event} */ { target }) =>
    startThread(chat, answer, /** @type {Element} */ (target).closest(".answer"));
  return h(
    "div",
    "actions",
    hasText && copyButton({ label: "Copy answer", getText: () => texts.join("\n\n") }),
    chat.mayWrite && isIdle && iconButton("regenerate", "Regenerate", () => regenerate(props)),
    !chat.isThread && iconButton("fork", "Fork from here", () => chat.fork(answer.id)),
    !chat.isThread && hasText && chat.mayWrite && iconButton("thread", "Open a thread", openThread),
    h("small", "clipped", modelName(answer)),
    answer.usage && usageChip(answer.usage),
  );
}

/** @param {Usage} usage */
function usageChip({ input_tokens, output_tokens, cached_tokens }) {
  const counts = Object.entries({ in: input_tokens, out: output_tokens, cached: cached_tokens || undefined });
  const describe = (/** @type {(tokens: number) => string} */ format) =>
    counts.flatMap(([name, tokens]) => (typeof tokens === "number" ? `${format(tokens)} ${name}` : [])).join(" · ");
  return h(
    "span",
    { class: "usage", title: `Tokens: ${describe(formatCount)}` },
    h("span", "visually-hidden", "Tokens: "),
    describe(formatCompact),
  );
}
