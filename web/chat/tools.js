// What the top bar offers for a conversation.

/** @import { Conversation } from "../types.js" */

import { button, copyable, field } from "../app/controls.js";
import { h } from "../app/dom.js";
import { icon } from "../app/icons.js";
import { ask, confirm, dialog, menuButton } from "../app/overlays.js";
import { client, providerOf, state } from "../app/state.js";
import { share } from "./share.js";

/** @param {() => Conversation} current */
export function conversationTools(current) {
  const { id, owner, provider, agent_session: session } = current();
  const [path, isOwner] = [`conversations/${id}`, owner === state.me.id];
  /** @param {string} method @param {string} to */
  const leave = (method, to) => client.request(method, to).then(() => (location.hash = "#/"));
  const download = (/** @type {string} */ format) =>
    h("a", { href: `/api/${path}/export?format=${format}`, download: true }).click();

  const rename = () => {
    const title = h("input", { value: current().title, required: true, maxlength: 200 });
    ask("Rename", [field("Title", title)], "Save", () => client.request("PATCH", path, { title: title.value }));
    title.select();
  };
  const instruct = () => {
    const text = h("textarea", { rows: 6 }, current().instructions);
    const fields = [field("Instructions", text, "For this conversation alone, after your own from Settings.")];
    ask("Instructions", fields, "Save", () => client.request("PATCH", path, { instructions: text.value }));
  };
  const fork = async () => {
    location.hash = `#/c/${(await client.request("POST", `${path}/fork`, { backfill: providerOf(provider)?.agent })).id}`;
  };
  const showSession = () =>
    session &&
    dialog(`Session with ${provider}`, () => [
      copyable("Session id", session.id),
      session.resume && copyable("Resume command", session.resume),
      session.resume &&
        h("p", "muted", "Run it on the agent's machine, as the agent's user, to carry on in its own interface."),
    ]);

  return [
    session &&
      button([icon("terminal"), h("code", "roomy", `…${session.id.slice(-8)}`)], showSession, {
        class: "quiet",
        "aria-label": "Agent session",
      }),
    button([icon("people"), h("span", "roomy", isOwner ? "Share" : "People")], () => share(current()), {
      class: "quiet",
      "aria-label": isOwner ? "Share" : "People",
    }),
    menuButton("more", "More", () => [
      isOwner && ["Rename", rename],
      isOwner && ["Instructions", instruct],
      ["Fork", fork],
      ["Export as Markdown", () => download("markdown")],
      ["Export as JSON", () => download("json")],
      isOwner
        ? [
            "Delete",
            () =>
              confirm("Delete this conversation?", "It goes for everyone, with its threads.", "Delete", () =>
                leave("DELETE", path),
              ),
          ]
        : [
            "Leave",
            () =>
              confirm("Leave this conversation?", "Only its owner can add you again.", "Leave", () =>
                leave("DELETE", `${path}/members/${state.me.id}`),
              ),
          ],
    ]),
  ];
}
