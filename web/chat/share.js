// The dialog that shows who can see a conversation, and lets its owner change that.

/** @import { MemberList, MemberView } from "#api" */
/** @import { Chat } from "./chat.js" */

import { isAdmin, loadPeople, nameOf, state } from "../app/state.js";
import { avatar, copyable, iconButton } from "../ui/controls.js";
import { openDialog } from "../ui/dialogs.js";
import { field, form, select } from "../ui/forms.js";
import { h } from "../view/describe.js";

/** @type {Record<string, string>} */
const ROLES = { viewer: "Can read", writer: "Can write", approver: "Can write and approve" };

/** @param {Chat} chat */
export async function openShareDialog(chat) {
  /** @type {MemberList["members"]} */
  let members = [];

  async function loadMembers() {
    members = (await chat.request("GET", "/members")).members;
  }

  /** @param {string} user @param {string} role */
  function setRole(user, role) {
    // The new role is shown at once. Loading the members again corrects it if the server refuses.
    members = members.map((member) =>
      member.user === user ? /** @type {MemberView} */ ({ ...member, role }) : member,
    );
    return chat.request("PUT", `/members/${user}`, { role }).finally(loadMembers);
  }

  /** @param {MemberView} member */
  function memberRow({ user, role }) {
    const name = nameOf(user);
    const remove = () => chat.request("DELETE", `/members/${user}`).finally(loadMembers);
    const controls = [
      select(ROLES, {
        "aria-label": `Role of ${name}`,
        value: role,
        change: (event) => setRole(user, event.target.value),
      }),
      iconButton("close", `Remove ${name}`, remove),
    ];
    const mayChange = chat.isOwner && user !== state.me.id;
    const roleView = mayChange ? controls : h("small", {}, ROLES[role] ?? "Owner");
    return h("li", { key: user }, avatar(name), h("span", "clipped grow", name), roleView);
  }

  function addForm() {
    const others = state.people.filter(({ id }) => members.every(({ user }) => user !== id));
    const invitation = isAdmin() && [" ", h("a", { href: "#/settings/people" }, "Invite someone")];
    if (!others.length) return h("p", "muted", "There is nobody else to add.", invitation);
    const names = Object.fromEntries(others.map(({ id, name }) => [id, name]));
    const fields = h(
      "div",
      "pair",
      field("Person", select(names, { name: "user" })),
      field("Role", select(ROLES, { name: "role", initial: "writer" })),
    );
    return form({ fields, action: "Add", submit: ({ user, role }) => setRole(user, role) });
  }

  await Promise.all([loadPeople(), loadMembers()]);
  openDialog(chat.isOwner ? "Share" : "People", () => [
    chat.isOwner && addForm(),
    h("ul", "members", members.map(memberRow)),
    copyable("Link for these people", `${location.origin}/#/c/${chat.id}`),
  ]);
}
