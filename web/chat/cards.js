// Cards: the approvals and questions that wait for a person. A card shows all of its text, and its buttons after that.

/** @import { Card, Choice, Field } from "#api" */
/** @import { Self } from "../view/describe.js" */

import { conversationLink } from "../app/route.js";
import { client, nameOf, serverNow, state } from "../app/state.js";
import { button } from "../ui/controls.js";
import { field, form } from "../ui/forms.js";
import { icon } from "../ui/icons.js";
import { formatDuration, revealHidden } from "../ui/text.js";
import { component, h, memo } from "../view/describe.js";

/** How long approvals ignore clicks after the cards appear or move, since such a click was meant for something else. */
const CLICK_GUARD_MS = 500;
/** A move of at most this many pixels does not count. */
const MOVE_TOLERANCE = 4;

/** @type {Record<string, string>} */
const DECISION_LABELS = {
  once: "Allow once",
  session: "Allow in this conversation",
  always: "Always allow",
  deny: "Deny",
};
/** The class of a diff's line, by its first character. @type {Record<string, string>} */
const DIFF_CLASSES = { "+": "added", "-": "removed", "@": "comment" };

/** @typedef {{ isGuarded: () => boolean, linksToConversations?: boolean }} ListContext `isGuarded` is true while clicks are ignored. */

/** @param {Card} card */
export const cardTitle = ({ provider, kind }) =>
  `${provider} ${kind === "approval" ? "needs approval" : "has a question"}`;

export const cardList = component((/** @type {Self<{ cards: Card[], linksToConversations?: boolean }>} */ self) => {
  let drawnIds = "";
  let movedAt = 0;
  const isGuarded = () => performance.now() - movedAt < CLICK_GUARD_MS;

  function startGuard() {
    movedAt = performance.now();
    self.redraw();
    // The buttons are drawn as enabled just after the guard has ended.
    setTimeout(self.redraw, CLICK_GUARD_MS + 10);
  }

  return ({ cards, linksToConversations }) => {
    const ids = cards.map(({ id }) => id).join();
    if (ids !== drawnIds) startGuard();
    drawnIds = ids;
    if (!cards.length) return undefined;
    return h(
      "div",
      { class: "cards", mounted: (element, signal) => watchForMoves(element, startGuard, signal) },
      cards.map((card) => cardView(card, { isGuarded, linksToConversations })),
    );
  };
});

/**
 * Calls `onMove` when a change of layout moves an element. The reader's own scrolling moves it too, but changes no size.
 * @param {HTMLElement} element @param {() => void} onMove @param {AbortSignal} signal
 */
function watchForMoves(element, onMove, signal) {
  let last = { bottom: 0, sizes: "" };
  const measure = () => {
    if (signal.aborted) return;
    const { scrollHeight, clientHeight } = element.closest(".scroller") ?? element;
    const sizes = `${scrollHeight} ${clientHeight} ${element.offsetTop}`;
    const { bottom } = element.getBoundingClientRect();
    if (sizes !== last.sizes && Math.abs(bottom - last.bottom) > MOVE_TOLERANCE) onMove();
    last = { bottom, sizes };
    // The timeout puts each measurement after its frame's layout and scrolling.
    requestAnimationFrame(() => setTimeout(measure));
  };
  measure();
}

/** @param {Card} card @param {ListContext} context */
function cardView(card, context) {
  const isApproval = card.kind === "approval";
  const title = cardTitle(card);
  const countdown = h(
    "span",
    { class: "countdown", role: "timer" },
    `Expires in ${formatDuration(card.deadline - serverNow())}`,
  );
  const link = h("a", { href: conversationLink(card.conversation) }, "Open the conversation");
  return h(
    "div",
    { key: card.id, class: `card ${card.kind}`, role: "group", "aria-label": title },
    h("div", "card-head", icon(isApproval ? "shield" : "question"), h("strong", {}, title), countdown),
    h(
      "p",
      "muted",
      card.tool && [h("code", {}, revealHidden(card.tool)), " · "],
      card.folder && ["In ", h("code", "verbatim", revealHidden(card.folder)), " · "],
      `For ${card.author === state.me.id ? "you" : nameOf(card.author)}`,
      context.linksToConversations && [" · ", link],
    ),
    memo([card], () => (isApproval ? command(card.text) : introduction(card))),
    h("div", {}, controls(card, context)),
  );
}

/** @param {string} text A command or a diff. */
function command(text) {
  const isDiff = /^@@ .* @@/m.test(text);
  if (!isDiff) return h("pre", "command", revealHidden(text));
  const lines = text.split(/(?<=\n)/).map((line) => h("span", { class: DIFF_CLASSES[line[0]] }, revealHidden(line)));
  return h("pre", "command", lines);
}

/** A question's text. If it has fields, its text ends with theirs. That end is cut off, since each field shows its own. @param {Card} card */
function introduction({ text, fields = [] }) {
  const fieldTexts = fields.map((item) => item.text).join("\n");
  const ownText = fieldTexts && text.endsWith(fieldTexts) ? text.slice(0, -fieldTexts.length).trim() : text;
  return ownText && h("p", { class: "plain", dir: "auto" }, revealHidden(ownText));
}

/** @param {Card} card @param {ListContext} context */
function controls(card, { isGuarded }) {
  // The inbox's copy of a card has only the choices that this person may make.
  const choices = state.inbox.find(({ id }) => id === card.id)?.choices;
  if (!choices) return h("p", "muted delayed", "Waiting for someone who may answer.");
  if (card.kind !== "approval") return questionForm(card);

  const decisionButton = (/** @type {string} */ choice) => {
    const decide = () => !isGuarded() && client.answer(card.id, { decision: /** @type {Choice} */ (choice) });
    const attributes = { key: choice, class: choice === "once" && "primary", "aria-disabled": String(isGuarded()) };
    return button(DECISION_LABELS[choice], decide, attributes);
  };
  const mayOnlyDeny = choices.length === 1;
  const offersGrant = choices.includes("session") || choices.includes("always");
  const scope = `A lasting permission covers this exact command${card.folder ? " in this folder" : ""}, and no other.`;
  return [
    h("div", "buttons start", choices.map(decisionButton)),
    offersGrant && h("small", {}, scope),
    mayOnlyDeny && h("small", {}, "Another approver must allow this."),
  ];
}

/** @param {Card} card */
function questionForm({ id, choices, fields }) {
  const reply = (/** @type {unknown} */ answer) => client.answer(id, { answer });
  const common = { action: "Answer", otherButtons: button("Decline", () => client.answer(id, { decision: "deny" })) };
  if (fields)
    return form({ ...common, fields: fields.map(fieldView), submit: (_, data) => reply(readFields(fields, data)) });

  const suggestions = choices.map((choice) => button(revealHidden(choice), () => reply(choice)));
  const textBox = h("input", {
    name: "reply",
    required: true,
    "aria-label": "Your answer",
    placeholder: "Type an answer",
  });
  return form({
    ...common,
    fields: [suggestions.length > 0 && h("div", "buttons start", suggestions), textBox],
    submit: (values) => reply(values.reply),
  });
}

/** One field of a question. Controls are named by position, since the agent's names could be anything. @param {Field} item @param {number} index */
function fieldView({ name, text, choices, multiple, required }, index) {
  const label = revealHidden(text || name);
  if (!choices.length) return field(label, h("input", { name: `typed-${index}`, required }));
  const option = (/** @type {string} */ value) => {
    const box = h("input", { type: multiple ? "checkbox" : "radio", name: `chosen-${index}`, value });
    return h("label", "check", box, revealHidden(value));
  };
  const other = h("input", { name: `typed-${index}`, "aria-label": "Something else", placeholder: "Something else" });
  return h("fieldset", "field", h("legend", "label", label), choices.map(option), other);
}

/** Collects the reply to each field that has one. Typed text comes before ticked options. @param {Field[]} fields @param {FormData} data */
function readFields(fields, data) {
  const replies = fields.flatMap(({ name, multiple }, index) => {
    const values = [String(data.get(`typed-${index}`)).trim(), ...data.getAll(`chosen-${index}`)].filter(Boolean);
    return values.length ? [[name, multiple ? values : values[0]]] : [];
  });
  return Object.fromEntries(replies);
}
