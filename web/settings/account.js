// A person's own settings: how they are answered, their tokens, and what they have allowed for good.

/** @import { Section } from "./page.js" */

import { button, copyable, field, form, select } from "../app/controls.js";
import { h } from "../app/dom.js";
import { toast } from "../app/notices.js";
import { ask, confirm, dialog } from "../app/overlays.js";
import { client, nameOf, state } from "../app/state.js";
import { reveal, when } from "../app/text.js";
import { heading, table } from "./parts.js";

/** @type {Record<string, string>} */
const TOKEN_KINDS = {
  browser: "Browser sign-in",
  program: "Program",
  invitation: "Unused link",
  recovery: "Unused link",
};
const LANGUAGES = ["en", "de", "es", "fr", "it", "ja", "ko", "pt", "ru", "zh"];

/** @type {Section} */
export async function profile() {
  const own = await client.request("GET", "me/preferences");
  const names = new Intl.DisplayNames("en", { type: "language" });
  const known = Object.fromEntries(LANGUAGES.map((tag) => [tag, names.of(tag) ?? tag]));
  const language = select(
    { [own.reply_language]: own.reply_language, "": "The server's default", ...known },
    own.reply_language,
  );
  const instructions = h(
    "textarea",
    { rows: 7, placeholder: "I work on the platform team. Keep answers short." },
    own.instructions,
  );
  const save = async () => {
    await client.request("PUT", "me/preferences", { instructions: instructions.value, reply_language: language.value });
    toast("saved");
  };
  const hint = "They apply to every conversation that you own. People who can write in one can read them.";
  const { name, role, groups } = state.me;
  return [
    heading(name, [role === "admin" ? "Admin" : "Member", ...groups].join(" · ")),
    form([field("Instructions", instructions, hint), field("Reply language", language)], "Save", save),
  ];
}

/** @type {Section} */
export async function tokens(reload) {
  /** @type {{ tokens: { id: string, name: string, kind: string, created_at: number }[] }} */
  const { tokens } = await client.request("GET", "tokens");
  const recoveries = (state.me.recoveries ?? []).map(({ made_at, used_at }) => [
    when(made_at),
    used_at ? when(used_at) : "No",
  ]);
  const make = () => {
    const name = h("input", { required: true, maxlength: 100, placeholder: "My laptop" });
    ask("New token", [field("Name", name)], "Make token", async () => {
      const { token } = await client.request("POST", "tokens", { name: name.value });
      await reload();
      dialog("Your new token", () => [
        copyable("Token", token),
        h("p", "muted", "Copy it now. It is not shown again."),
      ]);
    });
  };
  const rows = tokens.map(({ id, name, kind, created_at }) => {
    const revoke = () =>
      confirm(`Revoke “${name}”?`, "Whatever uses it is signed out at once.", "Revoke", () =>
        client.request("DELETE", `tokens/${id}`).then(reload),
      );
    return [
      name,
      TOKEN_KINDS[kind],
      when(created_at),
      button("Revoke", revoke, { class: "small", "aria-label": `Revoke ${name}` }),
    ];
  });
  return [
    heading(
      "Tokens",
      "A token acts as you, in a program or on the sign-in page. Keep one spare, to get back in.",
      button("New token", make, { class: "primary" }),
    ),
    table("Tokens", ["Name", "Kind", "Made", ""], rows, "You have no tokens."),
    ...(recoveries.length
      ? [
          heading("Recovery links", "The server's owner made these for your account. Each could sign one browser in."),
          table("Recovery links", ["Made", "Used"], recoveries),
        ]
      : []),
  ];
}

/** @type {Section} */
export async function grants(reload) {
  /** @type {{ grants: { id: string, provider: string, author: string, tool: string, command: string, folder: string | null, conversation: string | null }[] }} */
  const { grants } = await client.request("GET", "grants");
  const rows = grants.map(({ id, provider, author, tool, command, folder, conversation }) => [
    [
      h("div", {}, h("code", "exact", reveal(command))),
      h("small", "exact", reveal(tool), folder ? [" in ", ...reveal(folder)] : ", where the agent names no folder"),
    ],
    provider,
    nameOf(author),
    conversation ? h("a", { href: `#/c/${conversation}` }, "One conversation") : "Always",
    button("Revoke", () => client.request("DELETE", `grants/${id}`).then(reload), { class: "small" }),
  ]);
  return [
    heading("Grants", "Commands that you have let an agent run again without asking."),
    table("Grants", ["Command", "Agent", "For", "Holds", ""], rows, "You have given no lasting permission."),
  ];
}
