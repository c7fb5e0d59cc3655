// People and invitations, for admins.

/** @import { Person } from "#api" */
/** @import { Reload } from "./layout.js" */

import { client, loadPeople, state } from "../app/state.js";
import { avatar, button, copyable } from "../ui/controls.js";
import { confirm, openDialog, openForm } from "../ui/dialogs.js";
import { field, select, splitCommas } from "../ui/forms.js";
import { menuButton } from "../ui/menu.js";
import { formatSentence, formatTime } from "../ui/text.js";
import { toast } from "../ui/toasts.js";
import { h } from "../view/describe.js";
import { heading, section, table } from "./layout.js";

const ROLES = { member: "Member", admin: "Admin" };

export const people = section({
  load: loadPeople,
  view: (_, reload) => [
    heading(
      "People",
      "Admins manage people and providers. They cannot read anyone's conversations.",
      button("Invite someone", () => openInvitation(reload), { class: "primary" }),
    ),
    table({
      label: "People",
      columns: ["Name", "Role", "Groups", ""],
      rows: state.people.map((person) => personRow(person, reload)),
    }),
    h(
      "small",
      {},
      formatSentence(
        "If someone is locked out, the server's owner makes them a link with `greenroom user recover NAME`",
      ),
    ),
    state.removedPeople.length > 0 && [
      heading("Removed", "Records keep their names. Erasing their conversations shows you none of them."),
      table({ label: "Removed people", columns: ["Name", "Removed", ""], rows: state.removedPeople.map(removedRow) }),
    ],
  ],
});

/** @param {Person} [person] */
function roleAndGroupFields(person) {
  return [
    field("Role", select(ROLES, { name: "role", initial: person?.role })),
    field("Groups", h("input", { name: "groups", initial: person?.groups.join(", ") }), "Separated by commas."),
  ];
}

/** @param {Reload} reload */
function openInvitation(reload) {
  const hint =
    "For someone who has not yet used their link, the same name replaces it, with this role and these groups.";
  openForm("Invite someone", {
    fields: [field("Name", h("input", { name: "name", required: true, maxlength: 100 }), hint), roleAndGroupFields()],
    action: "Make invitation",
    async submit({ name, role, groups }) {
      const { link } = await client.request("POST", "users", { name, invite: true, role, groups: splitCommas(groups) });
      await reload();
      openDialog(`Invitation for ${name}`, () => [
        copyable("Link", link),
        h("p", "muted", "It signs one browser in, once, within 7 days."),
      ]);
    },
  });
}

/** @param {Person} person @param {Reload} reload */
function personRow(person, reload) {
  const { id, name } = person;
  const edit = () =>
    openForm(name, {
      fields: roleAndGroupFields(person),
      action: "Save",
      submit: ({ role, groups }) =>
        client.request("PATCH", `users/${id}`, { role, groups: splitCommas(groups) }).then(reload),
    });
  const endTokens = () =>
    confirm({
      title: `End all tokens of ${name}?`,
      consequence:
        "Their browsers and programs are signed out, and their unused links stop working. Without single sign-on, " +
        "they will need a recovery link from the server's owner.",
      action: "End tokens",
      submit: () =>
        client.request("DELETE", `users/${id}/tokens`).then(() => toast(`all tokens of ${name} have ended`)),
    });
  const remove = () =>
    confirm({
      title: `Remove ${name}?`,
      consequence:
        "Their running turns, tokens, shares and grants end at once. What they wrote stays, until you erase it.",
      action: "Remove",
      submit: () => client.request("DELETE", `users/${id}`).then(reload),
    });
  const items = [
    { label: "Role and groups", onSelect: edit },
    { label: "End all tokens", onSelect: endTokens },
    id !== "owner" && { label: "Remove", onSelect: remove },
  ];
  const role = [ROLES[person.role], person.invited && ", invited"];
  const menu = menuButton({ icon: "more", label: `Change ${name}`, items });
  return { key: id, cells: [nameCell(person), role, person.groups.join(", "), menu] };
}

/** @param {Person} person */
function removedRow(person) {
  const { id, name, removed_at } = person;
  const erase = () =>
    confirm({
      title: `Erase the conversations of ${name}?`,
      consequence:
        "Every conversation that they owned is deleted for good, also for the people it is shared with. Usage and " +
        "the audit log stay.",
      action: "Erase",
      async submit() {
        await client.request("DELETE", `users/${id}/conversations`);
        toast(`the conversations of ${name} are erased`);
      },
    });
  const eraseButton = button("Erase conversations", erase, {
    class: "small",
    "aria-label": `Erase conversations of ${name}`,
  });
  return { key: id, cells: [nameCell(person), formatTime(removed_at ?? 0), eraseButton] };
}

/** A person's name, with their id where the name alone does not identify them. @param {Person} person */
function nameCell({ id, name, id_only, removed_at }) {
  // `id_only` means that access lists do not match this person by name, which is unverified or was someone else's.
  const note = removed_at ? id : id_only && `In lists of who may do what: id:${id}`;
  return [h("span", "person", avatar(name), name), note && h("small", {}, note)];
}
