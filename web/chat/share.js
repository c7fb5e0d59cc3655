// Who can see a conversation, and how far each may go.

/** @import { Conversation } from "../types.js" */

import { avatar, copyable, field, form, iconButton, select } from "../app/controls.js";
import { h, refill } from "../app/dom.js";
import { dialog } from "../app/overlays.js";
import { client, isAdmin, loadPeople, nameOf, state } from "../app/state.js";

/** @type {Record<string, string>} */
const ROLES = { viewer: "Can read", writer: "Can write", approver: "Can write and approve" };

/** @param {Conversation} conversation */
export async function share({ id, owner }) {
  const isOwner = owner === state.me.id;
  const [list, adder] = [h("ul", "members"), h("div")];
  const path = `conversations/${id}/members`;
  /** @param {string} method @param {string} user @param {object} [body] */
  const change = (method, user, body) => client.request(method, `${path}/${user}`, body).finally(load);

  /** @param {{ user: string, role: string }} member */
  const row = ({ user, role }) => {
    const name = nameOf(user);
    const roles = select(ROLES, role, {
      "aria-label": `Role of ${name}`,
      change: () => change("PUT", user, { role: roles.value }),
    });
    const controls = [roles, iconButton("close", `Remove ${name}`, () => change("DELETE", user))];
    return h(
      "li",
      {},
      avatar(name),
      h("span", "clipped grow", name),
      isOwner && user !== owner ? controls : h("small", {}, ROLES[role] ?? "Owner"),
    );
  };
  async function load() {
    /** @type {{ members: { user: string, role: string }[] }} */
    const { members } = await client.request("GET", path);
    const others = state.people.filter((person) => members.every(({ user }) => user !== person.id));
    refill(list, members, () => members.map(row));
    refill(adder, others, () => {
      if (!isOwner) return undefined;
      const invitation = isAdmin() && [" ", h("a", { href: "#/settings/people" }, "Invite someone")];
      if (!others.length) return h("p", "muted", "There is nobody else to add.", invitation);
      const [person, role] = [
        select(Object.fromEntries(others.map(({ id, name }) => [id, name]))),
        select(ROLES, "writer"),
      ];
      const fields = h("div", "pair", field("Person", person), field("Role", role));
      return form([fields], "Add", () => change("PUT", person.value, { role: role.value }));
    });
  }

  await loadPeople();
  await load();
  dialog(isOwner ? "Share" : "People", () => [
    adder,
    list,
    copyable("Link for these people", `${location.origin}/#/c/${id}`),
  ]);
}
