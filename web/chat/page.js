// The chat screen. A new conversation is made by its first message, and keeps this same screen.

/** @import { Conversation, Event } from "../types.js" */
/** @import { Destination } from "./outbox.js" */

import { fill, h, refill } from "../app/dom.js";
import { client, emit, isAdmin, on, providerOf, state } from "../app/state.js";
import { setTitle, topBar } from "../app/top-bar.js";
import { newKey } from "../client.js";
import { founders, unsent } from "./outbox.js";
import { pane } from "./pane.js";
import { picker } from "./picker.js";
import { selectionButton, threads } from "./threads.js";
import { conversationTools } from "./tools.js";

/** @param {string | undefined} id @param {AbortSignal} signal */
export function chatPage(id, signal) {
  // After a reload, the screen goes on to the conversation that an unsent message will make.
  const key = unsent().some(({ to }) => to.id === undefined && to.key === history.state) ? history.state : newKey();
  if (!id) history.replaceState(key, "");
  /** @returns {Destination} */
  const destination = () => (id ? { id } : { key, choice: state.providers?.default ?? undefined });
  /** @type {Conversation | undefined} */
  let conversation;
  const [heading, tools, hint] = [h("h1", { class: "clipped", dir: "auto" }), h("div", "bar-tools"), h("div")];
  const models = picker(() => conversation, signal);
  const beside = threads(
    () => id,
    () => main.redraw(),
    signal,
  );
  const main = pane(
    {
      isThread: false,
      destination,
      changed,
      gone: () => fill(tools),
      threads: beside.all,
      startThread: beside.start,
      picker: models.element,
    },
    signal,
  );
  const welcome = h(
    "div",
    "welcome",
    h("img", { src: "/assets/icon.svg", role: "presentation", width: 44, height: 44 }),
    h("h2", {}, "What shall we work on?"),
    hint,
  );

  function show() {
    const title =
      conversation?.title ||
      conversation?.turns[0]?.question.text.trim().split("\n")[0] ||
      (id && !conversation ? "Conversation" : "New conversation");
    refill(heading, title, () => title);
    setTitle(conversation ? title : "");
    welcome.hidden = conversation ? conversation.turns.length > 0 : !!id;
    main.element.classList.toggle("fresh", !welcome.hidden);
    refill(
      hint,
      state.providers?.providers.map(({ api }) => api),
      firstRun,
    );
    refill(
      tools,
      [conversation?.id, conversation?.provider, conversation?.agent_session],
      () => conversation && conversationTools(() => /** @type {Conversation} */ (conversation)),
    );
    models.element.hidden = !!id && !conversation;
    models.show();
  }

  /** @param {Conversation} latest @param {Event} event */
  function changed(latest, { type }) {
    if (latest.parent) return location.replace(`#/c/${latest.parent}/${latest.id}`);
    conversation = latest;
    show();
    if (type === "snapshot") beside.load();
    // No event carries an agent's session.
    if (!providerOf(latest.provider)?.agent || !["done", "failed", "cancelled", "pending", "updated"].includes(type))
      return;
    client.request("GET", `conversations/${id}`).then(
      ({ agent_session }) => {
        latest.agent_session = agent_session;
        if (!signal.aborted) show();
      },
      () => {},
    );
  }

  /** @param {string} madeFor @param {string} made */
  const founded = (madeFor, made) => {
    if (madeFor !== key || id) return;
    id = made;
    history.replaceState(null, "", `#/c/${id}`);
    emit("route");
    main.writing.moveTo(id);
    main.follow(id);
  };
  founders.add(founded);
  signal.addEventListener("abort", () => founders.delete(founded));
  on("providers", show, signal);
  if (id) main.follow(id);
  main.column.prepend(welcome);
  show();

  const asker = selectionButton(
    main.column.parentElement ?? main.element,
    () => main.mayWrite() && conversation,
    beside.start,
    signal,
  );
  return {
    element: h("div", "chat", h("div", "screen", topBar(heading, tools), main.element, asker), beside.element),
    shows: (/** @type {string} */ other) => other === id,
    openThread: beside.show,
  };
}

function firstRun() {
  const all = state.providers?.providers;
  if (!all || all.some(({ api }) => api !== "sim")) return undefined;
  const what = all.length
    ? "Only the simulator is connected. It is not a model: it repeats what you write."
    : "You may not use any provider yet.";
  const next = isAdmin() && h("a", { class: "button primary", href: "#/settings/add-provider" }, "Add a real provider");
  return h("div", "banner", h("p", {}, what, !next && " Ask an admin for a model."), next);
}
