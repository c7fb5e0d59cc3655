// Approvals and questions. A card shows all of its text, and its buttons come after that.

/** @import { Card, Field, Reply } from "../types.js" */

import { button, field, form } from "../app/controls.js";
import { arrange, fill, h, refill } from "../app/dom.js";
import { icon } from "../app/icons.js";
import { client, nameOf, now, on, state } from "../app/state.js";
import { clock, reveal } from "../app/text.js";

/** When cards appear or shift, a click that was meant for something else must not land on one. */
const SETTLING = 500;

/** @type {Record<string, string>} */
const DECISIONS = {
  once: "Allow once",
  session: "Allow in this conversation",
  always: "Always allow",
  deny: "Deny",
};

/** @param {AbortSignal} signal @param {{ linked?: boolean }} [options] Whether each links to its conversation. */
export function cardList(signal, { linked = false } = {}) {
  const element = h("div", "cards");
  /** @type {Map<string, ReturnType<typeof cardView>>} */
  let views = new Map();
  let shifted = 0;
  const update = () => {
    for (const view of views.values()) view.update(performance.now() - shifted < SETTLING);
  };
  on("second", update, signal);
  on("inbox", update, signal);

  const settle = () => {
    shifted = performance.now();
    update();
    setTimeout(update, SETTLING + 10);
  };
  let place = { top: 0, room: "" };
  let watching = false;
  /** The reader's own scrolling moves cards too, but changes no size. */
  const watch = () => {
    const { scrollHeight, clientHeight } = element.closest(".scroller") ?? element;
    const was = place;
    place = {
      top: element.getBoundingClientRect().top + element.offsetHeight,
      room: `${scrollHeight} ${clientHeight} ${element.offsetTop}`,
    };
    if (place.room !== was.room && Math.abs(place.top - was.top) > 4) settle();
    watching = views.size > 0 && !signal.aborted;
    if (watching) requestAnimationFrame(() => setTimeout(watch));
  };

  /** @param {Card[]} cards */
  const show = (cards) => {
    if (cards.length === views.size && cards.every(({ id }) => views.has(id))) return;
    views = new Map(cards.map((card) => [card.id, views.get(card.id) ?? cardView(card, linked)]));
    arrange(
      element,
      [...views.values()].map((view) => view.element),
    );
    settle();
    if (!watching) watch();
  };
  return { element, show };
}

/** @param {Card} card @param {boolean} linked */
function cardView(card, linked) {
  const isApproval = card.kind === "approval";
  const title = `${card.provider} ${isApproval ? "needs approval" : "has a question"}`;
  const introduction = introductionOf(card);
  const countdown = h("span", { class: "countdown", role: "timer" });
  const controls = h("div");
  const reply = (/** @type {Reply} */ given) => client.answer(card.id, given);
  const element = h(
    "div",
    { class: `card ${card.kind}`, role: "group", "aria-label": title },
    h("div", "card-head", icon(isApproval ? "shield" : "question"), h("strong", {}, title), countdown),
    h(
      "p",
      "muted",
      card.tool && [h("code", {}, reveal(card.tool)), " · "],
      card.folder && ["In ", h("code", "exact", reveal(card.folder)), " · "],
      `For ${card.author === state.me.id ? "you" : nameOf(card.author)}`,
      linked && [" · ", h("a", { href: `#/c/${card.conversation}` }, "Open the conversation")],
    ),
    isApproval ? command(card.text) : introduction && h("p", { class: "plain", dir: "auto" }, reveal(introduction)),
    controls,
  );

  /** @param {boolean} settling */
  const update = (settling) => {
    fill(countdown, `Expires in ${clock(card.deadline - now())}`);
    // The inbox has only what this person may decide.
    const choices = state.inbox.find(({ id }) => id === card.id)?.choices;
    refill(controls, choices, () => {
      if (!choices) return h("p", "muted late", "Waiting for someone who may answer.");
      if (!isApproval) return question(card, reply);
      const decide = (/** @type {string} */ decision) =>
        button(DECISIONS[decision], () => reply({ decision }), { class: decision === "once" && "primary" });
      return [
        h("div", "buttons start", choices.map(decide)),
        choices.some((choice) => choice === "session" || choice === "always") &&
          h(
            "small",
            {},
            `A lasting permission covers this exact command${card.folder ? " in this folder" : ""}, and no other.`,
          ),
        choices.length === 1 && h("small", {}, "Another approver must allow this."),
      ];
    });
    if (isApproval) for (const control of controls.querySelectorAll("button")) control.ariaDisabled = String(settling);
  };
  return { element, update };
}

/** A form's text ends with the text of each of its fields, which is shown with that field. @param {Card} card */
function introductionOf({ text, fields = [] }) {
  const ending = fields.map((asked) => asked.text).join("\n");
  return ending && text.endsWith(ending) ? text.slice(0, -ending.length).trim() : text;
}

/** @param {string} text */
function command(text) {
  const isDiff = /^@@ .* @@/m.test(text);
  const line = (/** @type {string} */ own) =>
    h("span", { class: isDiff && { "+": "added", "-": "removed", "@": "comment" }[own[0]] }, reveal(own));
  return h("pre", "command", isDiff ? text.split(/(?<=\n)/).map(line) : reveal(text));
}

/** @param {Card} card @param {(reply: Reply) => Promise<void>} reply */
function question(card, reply) {
  const decline = button("Decline", () => reply({ decision: "deny" }));
  if (!card.fields) {
    const own = h("input", { required: true, "aria-label": "Your answer", placeholder: "Type an answer" });
    const offers = card.choices.map((answer) => button(reveal(answer), () => reply({ answer })));
    const suggested = offers.length > 0 && h("div", "buttons start", offers);
    return form([suggested, own], "Answer", () => reply({ answer: own.value }), [decline]);
  }
  const inputs = card.fields.map(fieldInput);
  const given = () =>
    Object.fromEntries(inputs.map(({ name, read }) => [name, read()]).filter(([, value]) => value.length));
  const fields = inputs.map(({ element }) => element);
  return form(fields, "Answer", () => reply({ answer: given() }), [decline]);
}

/** @param {Field} asked */
function fieldInput({ name, text, choices, multiple, required }) {
  const own = h("input", { required: required && !choices.length });
  const group = `choice-${Math.random()}`;
  const boxes = choices.map((value) => h("input", { type: multiple ? "checkbox" : "radio", name: group, value }));
  const read = () => {
    const values = [own.value.trim(), ...boxes.filter((box) => box.checked).map((box) => box.value)].filter(Boolean);
    return multiple ? values : (values[0] ?? "");
  };
  if (!choices.length) return { name, read, element: field(reveal(text || name), own) };
  own.ariaLabel = own.placeholder = "Something else";
  const options = boxes.map((box) => h("label", "check", box, reveal(box.value)));
  return { name, read, element: h("fieldset", "field", h("legend", "label", reveal(text || name)), options, own) };
}
