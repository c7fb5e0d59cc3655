// People and invitations.

/** @import { Person } from "../types.js" */
/** @import { Section } from "./page.js" */

import { avatar, button, copyable, field, select } from "../app/controls.js";
import { h } from "../app/dom.js";
import { ask, confirm, dialog, menuButton } from "../app/overlays.js";
import { client, loadPeople, state } from "../app/state.js";
import { commaList } from "../app/text.js";
import { heading, table } from "./parts.js";

const ROLES = { member: "Member", admin: "Admin" };

/** @type {Section} */
export async function people(reload) {
  await loadPeople();
  const invite = () => {
    const [name, standing] = [h("input", { required: true, maxlength: 100 }), standingOf()];
    const hint = "For someone who has not yet used their link, the same name makes a new one.";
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
    const remove = () =>
      confirm(
        `Remove ${person.name}?`,
        "Their tokens, shares and grants end at once. What they wrote stays.",
        "Remove",
        () => client.request("DELETE", path).then(reload),
      );
    const actions = menuButton("more", `Change ${person.name}`, () => [
      ["Role and groups", edit],
      person.id !== "owner" && ["Remove", remove],
    ]);
    return [
      h("span", "person", avatar(person.name), person.name),
      ROLES[person.role],
      person.groups.join(", "),
      actions,
    ];
  };
  return [
    heading(
      "People",
      "Admins manage people and providers. They cannot read anyone's conversations.",
      button("Invite someone", invite, { class: "primary" }),
    ),
    table("People", ["Name", "Role", "Groups", ""], state.people.map(row)),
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
