// A banner that tells a person that a recovery link was made for their account, and whether it has been used.
//
// Each browser dismisses the banner for itself, so that whoever used the link cannot hide it from the others.

/** @import { Recovery } from "#api" */

import { button } from "../ui/controls.js";
import { icon } from "../ui/icons.js";
import { formatTime } from "../ui/text.js";
import { component, h } from "../view/describe.js";
import { client, on, state, userStorageKey } from "./state.js";
import { readStored, writeStored } from "./storage.js";

/** When a recovery link was used, or else when it was made. @param {Recovery} recovery */
const changedAt = ({ made_at, used_at }) => used_at ?? made_at;

export const recoveryNotice = component((self) => {
  // Stored under this key is the time of the latest change that this browser has dismissed.
  const dismissedKey = userStorageKey("recoveries-seen");
  const reloadAccount = async () => {
    // A failure needs no retry, because the server sends `activity` again on the next connection.
    state.me = await client.request("GET", "me").catch(() => state.me);
    self.redraw();
  };
  on("activity", reloadAccount, self.signal);

  return () => {
    const unseen = (state.me.recoveries ?? []).filter((link) => changedAt(link) > (readStored(dismissedKey) ?? 0));
    // A link that was used matters more than a later one that was not.
    const recovery = unseen.findLast(({ used_at }) => used_at) ?? unseen.at(-1);
    const dismiss = () => writeStored(dismissedKey, Math.max(...unseen.map(changedAt)));
    return h("div", "account-notice", recovery && banner(recovery, dismiss));
  };
});

/** @param {Recovery} recovery @param {() => void} dismiss */
function banner({ made_at, used_at }, dismiss) {
  const use = used_at ? `It was used on ${formatTime(used_at)}.` : "It has not been used.";
  return h(
    "div",
    { class: "banner", role: "alert" },
    icon("alert"),
    h(
      "p",
      {},
      `The server's owner made a recovery link for your account on ${formatTime(made_at)}. ${use} `,
      "If you did not ask for it, revoke what you do not recognise in ",
      h("a", { href: "#/settings/tokens" }, "your tokens"),
      ".",
    ),
    button("Dismiss", dismiss),
  );
}
