// One conversation with its composer: the main one, or a thread beside it. Files can be dropped on it.

/** @import { Child, Self } from "../view/describe.js" */
/** @import { Chat } from "./chat.js" */

import { iconButton } from "../ui/controls.js";
import { icon } from "../ui/icons.js";
import { component, h } from "../view/describe.js";
import { focusAfterDraw } from "../view/draw.js";
import { composer } from "./composer.js";
import { transcript } from "./transcript.js";

/** `welcome` is shown while there are no turns, and `picker` is the control that chooses a model. */
export const pane = component((/** @type {Self<{ chat: Chat, welcome?: Child, picker?: Child }>} */ self) => {
  const { chat } = self.props;
  let isDraggingFiles = false;

  /** @param {DragEvent} event */
  function onDrag(event) {
    if (!event.dataTransfer?.types.includes("Files")) return;
    event.preventDefault();
    isDraggingFiles = event.type === "dragover";
    if (event.type !== "drop" || !chat.mayWrite) return;
    chat.attach([...event.dataTransfer.files]);
    focusAfterDraw(".composer textarea", /** @type {Element} */ (event.currentTarget));
  }

  return ({ welcome, picker }) => {
    if (chat.isGone) return h("div", "pane", goneNotice(chat));
    const classes = ["pane", welcome && "is-new", isDraggingFiles && "dropping"].filter(Boolean).join(" ");
    const followEnd = () => chat.scroll.followEnd();
    return h(
      "div",
      { class: classes, dragover: onDrag, dragleave: onDrag, drop: onDrag },
      transcript({ chat, welcome }),
      h(
        "div",
        "pane-footer",
        !chat.scroll.isFollowing && iconButton("down", "Jump to the end", followEnd, { class: "round jump" }),
        chat.mayWrite
          ? composer({ chat, picker })
          : h("p", "banner", "You can read this conversation, but not write in it."),
      ),
    );
  };
});

/** Stands in for a conversation that is gone. It shows any draft, so that the text can still be copied. @param {Chat} chat */
function goneNotice({ draft }) {
  return h(
    "div",
    "empty",
    icon("alert"),
    h("h2", {}, "This conversation is not here"),
    h("p", "muted", "It was deleted, or is not shared with you."),
    draft.text && h("p", "bubble plain", draft.text),
  );
}
