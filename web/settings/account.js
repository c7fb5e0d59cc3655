// A person's own settings: their instructions and reply language, their tokens, and their grants.

/** @import { Grant, GrantList, TokenList, TokenView } from "#api" */
/** @import { Reload } from "./layout.js" */

import { conversationLink } from "../app/route.js";
import { client, nameOf, state } from "../app/state.js";
import { button, copyable } from "../ui/controls.js";
import { confirm, openDialog, openForm } from "../ui/dialogs.js";
import { field, form, select } from "../ui/forms.js";
import { formatTime, revealHidden } from "../ui/text.js";
import { toast } from "../ui/toasts.js";
import { h } from "../view/describe.js";
import { heading, section, table } from "./layout.js";

/** @type {Record<string, string>} */
const TOKEN_KINDS = {
  browser: "Browser sign-in",
  program: "Program",
  invitation: "Unused link",
  recovery: "Unused link",
};
const LANGUAGE_TAGS = ["en", "de", "es", "fr", "it", "ja", "ko", "pt", "ru", "zh"];
const languageNames = new Intl.DisplayNames("en", { type: "language" });
const LANGUAGES = Object.fromEntries(LANGUAGE_TAGS.map((tag) => [tag, languageNames.of(tag) ?? tag]));

export const profile = section({
  load: () => client.request("GET", "me/preferences"),
  view({ instructions, reply_language: language }) {
    const { name, role, groups } = state.me;
    // The present language is listed even if it was set through the API and is none of ours.
    const languages = { [language]: language, "": "The server's default", ...LANGUAGES };
    const placeholder = "I work on the platform team. Keep answers short.";
    const fields = [
      field(
        "Instructions",
        h("textarea", { name: "instructions", rows: 7, placeholder, initial: instructions }),
        "They apply to every conversation that you own. People who can write in one can read them.",
      ),
      field("Reply language", select(languages, { name: "reply_language", initial: language })),
    ];
    const submit = (/** @type {object} */ values) =>
      client.request("PUT", "me/preferences", values).then(() => toast("saved"));
    return [
      heading(name, [role === "admin" ? "Admin" : "Member", ...groups].join(" · ")),
      form({ fields, action: "Save", submit }),
    ];
  },
});

export const tokens = section({
  load: () => /** @type {Promise<TokenList>} */ (client.request("GET", "tokens")),
  view({ tokens }, reload) {
    const recoveries = (state.me.recoveries ?? []).map(({ made_at, used_at }) => ({
      cells: [formatTime(made_at), used_at ? formatTime(used_at) : "No"],
    }));
    return [
      heading(
        "Tokens",
        "A token acts as you, in a program or on the sign-in page. Keep one spare, to get back in.",
        button("New token", () => openNewToken(reload), { class: "primary" }),
      ),
      table({
        label: "Tokens",
        columns: ["Name", "Kind", "Made", ""],
        rows: tokens.map((token) => tokenRow(token, reload)),
        ifEmpty: "You have no tokens.",
      }),
      recoveries.length > 0 && [
        heading("Recovery links", "The server's owner made these for your account. Each could sign one browser in."),
        table({ label: "Recovery links", columns: ["Made", "Used"], rows: recoveries }),
      ],
    ];
  },
});

/** @param {Reload} reload */
function openNewToken(reload) {
  openForm("New token", {
    fields: field("Name", h("input", { name: "name", required: true, maxlength: 100, placeholder: "My laptop" })),
    action: "Make token",
    async submit({ name }) {
      const { token } = await client.request("POST", "tokens", { name });
      await reload();
      openDialog("Your new token", () => [
        copyable("Token", token),
        h("p", "muted", "Copy it now. It is not shown again."),
      ]);
    },
  });
}

/** @param {TokenView} token @param {Reload} reload */
function tokenRow({ id, name, kind, created_at }, reload) {
  const revoke = () =>
    confirm({
      title: `Revoke “${name}”?`,
      consequence: "Whatever uses it is signed out at once.",
      action: "Revoke",
      submit: () => client.request("DELETE", `tokens/${id}`).then(reload),
    });
  const revokeButton = button("Revoke", revoke, { class: "small", "aria-label": `Revoke ${name}` });
  return { key: id, cells: [name, TOKEN_KINDS[kind], formatTime(created_at), revokeButton] };
}

export const grants = section({
  load: () => /** @type {Promise<GrantList>} */ (client.request("GET", "grants")),
  view: ({ grants }, reload) => [
    heading("Grants", "Commands that you have let an agent run again without asking."),
    table({
      label: "Grants",
      columns: ["Command", "Agent", "For", "Holds", ""],
      rows: grants.map((grant) => grantRow(grant, reload)),
      ifEmpty: "You have given no lasting permission.",
    }),
  ],
});

/** @param {Grant} grant @param {Reload} reload */
function grantRow({ id, provider, author, tool, command, folder, conversation }, reload) {
  const place = folder ? [" in ", revealHidden(folder)] : ", where the agent names no folder";
  return {
    key: id,
    cells: [
      [h("div", {}, h("code", "verbatim", revealHidden(command))), h("small", "verbatim", revealHidden(tool), place)],
      provider,
      nameOf(author),
      conversation ? h("a", { href: conversationLink(conversation) }, "One conversation") : "Always",
      button("Revoke", () => client.request("DELETE", `grants/${id}`).then(reload), { class: "small" }),
    ],
  };
}
