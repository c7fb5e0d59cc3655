// The chips that stand for attachments, in a draft or on a message.

/** @import { AttachedView } from "#api" */
/** @import { Self } from "../view/describe.js" */
/** @import { DraftFile } from "./files.js" */

import { iconButton } from "../ui/controls.js";
import { icon } from "../ui/icons.js";
import { component, h } from "../view/describe.js";
import { loadContent } from "./files.js";

/** @param {string} kind */
function attachmentIcon(kind) {
  if (kind === "video") return icon("video");
  return icon(kind === "quote" ? "thread" : "file");
}

/** A file that is still in this browser. An image shows a thumbnail. */
export const draftChip = component((/** @type {Self<{ file: DraftFile, remove: () => void }>} */ self) => {
  let thumbnail = "";
  if (self.props.file.kind === "image") {
    loadContent(self.props.file).then((content) => {
      if (typeof content === "string") thumbnail = content;
      self.redraw();
    });
  }
  return ({ file, remove }) =>
    h(
      "li",
      "chip",
      thumbnail ? h("img", { src: thumbnail, role: "presentation" }) : attachmentIcon(file.kind),
      h("span", "clipped", file.title),
      iconButton("close", `Remove ${file.title}`, remove),
    );
});

/** The chips for attachments that the server has. `remove` is given only while they are unsent. @param {string} conversation @param {AttachedView} attached @param {(id: string) => unknown} [remove] */
export function attachmentChips(conversation, { context = [], images = [] }, remove) {
  return [...images, ...context].map(({ id, kind, title, url }) => {
    const link = { href: `/api/conversations/${conversation}/attachments/${id}`, target: "_blank" };
    // An image that is only a URL is never loaded, since fetching it could leak text in that URL to another host.
    if (kind === "image" && !url && !remove) {
      const image = h("img", { loading: "lazy", src: link.href, alt: "Attached image" });
      return h("li", { key: id, class: "picture" }, h("a", link, image));
    }
    const name = title || url || "Attachment";
    return h(
      "li",
      { key: id, class: "chip" },
      h("a", link, attachmentIcon(kind), h("span", "clipped", name)),
      remove && kind !== "quote" && iconButton("close", `Remove ${name}`, () => remove(id)),
    );
  });
}
