// Tells a person that a recovery link was made for their account, and whether it has been used.

/** @import { Recovery } from "../types.js" */

import { button } from "./controls.js";
import { h, refill } from "./dom.js";
import { icon } from "./icons.js";
import { recall, remember } from "./saved.js";
import { client, on, state } from "./state.js";
import { when } from "./text.js";

/** @param {Recovery} recovery */
const changedAt = ({ made_at, used_at }) => used_at ?? made_at;

/** Each browser dismisses it for itself, so that whoever used the link cannot hide it from the others. */
export function recoveryNotice() {
  const element = h("div", "account-notice");
  const key = `${state.me.id}:recoveries-seen`;
  const show = () => {
    const unseen = (state.me.recoveries ?? []).filter((recovery) => changedAt(recovery) > (recall(key) ?? 0));
    // A link that was used matters more than a later one that was not.
    const shown = unseen.findLast(({ used_at }) => used_at) ?? unseen.at(-1);
    const dismiss = () => {
      remember(key, Math.max(...unseen.map(changedAt)));
      show();
    };
    refill(element, unseen, () => shown && banner(shown, dismiss));
  };
  on("activity", async () => {
    // A failure passes: `activity` comes again with the next connection.
    state.me = await client.request("GET", "me").catch(() => state.me);
    show();
  });
  show();
  return element;
}

/** @param {Recovery} recovery @param {() => void} dismiss */
function banner({ made_at, used_at }, dismiss) {
  const use = used_at ? `It was used on ${when(used_at)}.` : "It has not been used.";
  return h(
    "div",
    { class: "banner", role: "alert" },
    icon("alert"),
    h(
      "p",
      {},
      `The server's owner made a recovery link for your account on ${when(made_at)}. ${use} `,
      "If you did not ask for it, revoke what you do not recognise in ",
      h("a", { href: "#/settings/tokens" }, "your tokens"),
      ".",
    ),
    button("Dismiss", dismiss),
  );
}
