// People and invitations.

/** @import { Person } from "../types.js" */
/** @import { Section } from "./page.js" */

import { avatar, button, copyable, field, select } from "../app/controls.js";
import { h } from "../app/dom.js";
import { toast } from "../app/notices.js";
import { ask, confirm, dialog, menuButton } from "../app/overlays.js";
import { client, loadPeople, state } from "../app/state.js";
import { commaList, sentence, when } from "../app/text.js";
import { heading, table } from "./parts.js";

const ROLES = { member: "Member", admin: "Admin" };

/** @type {Section} */
export async function people(reload) {
  await loadPeople();
  const invite = () => {
    const [name, standing] = [h("input", { required: true, maxlength: 100 }), standingOf()];
    const hint =
      "For someone who has not yet used their link, the same name replaces it, with this role and these groups.";
    ask("Invite someone", [field("Name", name, hint), ...standing.fields], "Make invitation", async () => {
      const { link } = await client.request("POST", "users", { name: name.value, invite: true, ...standing.read() });
      await reload();
      dialog(`Invitation for ${name.value}`, () => [
        copyable("Link", link),
        h("p", "muted", "It signs one browser in, once, within 7 days."),
      ]);
    });
  };
  /** @param {Person} person */
  const row = (person) => {
    const path = `users/${person.id}`;
    const edit = () => {
      const standing = standingOf(person);
      ask(person.name, standing.fields, "Save", () => client.request("PATCH", path, standing.read()).then(reload));
    };
    const endTokens = () =>
      confirm(
        `End all tokens of ${person.name}?`,
        "Their browsers and programs are signed out, and their unused links stop working. Without single sign-on, " +
          "they will need a recovery link from the server's owner.",
        "End tokens",
        () => client.request("DELETE", `${path}/tokens`).then(() => toast(`all tokens of ${person.name} have ended`)),
      );
    const remove = () =>
      confirm(
        `Remove ${person.name}?`,
        "Their running turns, tokens, shares and grants end at once. What they wrote stays, until you erase it.",
        "Remove",
        () => client.request("DELETE", path).then(reload),
      );
    const actions = menuButton("more", `Change ${person.name}`, () => [
      ["Role and groups", edit],
      ["End all tokens", endTokens],
      person.id !== "owner" && ["Remove", remove],
    ]);
    return [nameCell(person), [ROLES[person.role], person.invited && ", invited"], person.groups.join(", "), actions];
  };
  return [
    heading(
      "People",
      "Admins manage people and providers. They cannot read anyone's conversations.",
      button("Invite someone", invite, { class: "primary" }),
    ),
    table("People", ["Name", "Role", "Groups", ""], state.people.map(row)),
    h(
      "small",
      {},
      sentence("If someone is locked out, the server's owner makes them a link with `greenroom user recover NAME`"),
    ),
    ...(state.removed.length ? removedPeople() : []),
  ];
}

/** @param {Person} person */
function nameCell({ id, name, id_only, removed_at }) {
  const note = removed_at ? id : id_only && `In lists of who may do what: id:${id}`;
  return [h("span", "person", avatar(name), name), note && h("small", {}, note)];
}

function removedPeople() {
  /** @param {Person} person */
  const row = (person) => {
    const erase = () =>
      confirm(
        `Erase the conversations of ${person.name}?`,
        "Every conversation that they owned is deleted for good, also for the people it is shared with. Usage and " +
          "the audit log stay.",
        "Erase",
        async () => {
          await client.request("DELETE", `users/${person.id}/conversations`);
          toast(`the conversations of ${person.name} are erased`);
        },
      );
    const label = `Erase conversations of ${person.name}`;
    return [
      nameCell(person),
      when(person.removed_at ?? 0),
      button("Erase conversations", erase, { class: "small", "aria-label": label }),
    ];
  };
  return [
    heading("Removed", "Records keep their names. Erasing their conversations shows you none of them."),
    table("Removed people", ["Name", "Removed", ""], state.removed.map(row)),
  ];
}

/** @param {Person} [person] */
function standingOf(person) {
  const [role, groups] = [select(ROLES, person?.role), h("input", { value: person?.groups.join(", ") })];
  return {
    fields: [field("Role", role), field("Groups", groups, "Separated by commas.")],
    read: () => ({ role: role.value, groups: commaList(groups.value) }),
  };
}
