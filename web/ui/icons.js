// The app's icons, each one stroked path on a grid of 24 by 24.

import { h } from "../view/describe.js";

const CIRCLE = "M12 3a9 9 0 1 0 .01 0z";
const PATHS = {
  plus: "M12 5v14M5 12h14",
  search: "M10.5 4a6.5 6.5 0 1 0 .01 0zM15.5 15.5 20 20",
  inbox: "M4 13l2.5-8h11L20 13v6H4zM4 13h5l1 2.5h4l1-2.5h5",
  settings: "M4 7h9m4 0h3M4 17h3m4 0h9M15 5a2 2 0 1 0 .01 0zM9 15a2 2 0 1 0 .01 0z",
  theme: `${CIRCLE}M12 3v18M12 8l6-2.5M12 13l8.5-3.5M12 18l9-4`,
  menu: "M4 7h16M4 12h16M4 17h10",
  more: "M5.5 11.5a.5.5 0 1 0 .01 0zM12 11.5a.5.5 0 1 0 .01 0zM18.5 11.5a.5.5 0 1 0 .01 0z",
  close: "M6 6l12 12M18 6 6 18",
  check: "M5 13l4.5 4.5L19 7",
  copy: "M9 9h11v11H9zM15 5V4H4v11h1",
  edit: "M4 20l1-4.5L16 4.5 19.5 8 8.5 19zM14 7l3 3",
  regenerate: "M19.5 12a7.5 7.5 0 1 1-2.7-5.8L19.5 8.5M19.5 4v4.5H15",
  fork: "M7 4v16M7 15c0-4 10-2 10-7V4M14.5 6.5 17 4l2.5 2.5",
  thread: "M4 5h16v11H11l-4 4v-4H4zM8.5 10.5h7",
  send: "M12 19V5M6 11l6-6 6 6",
  down: "M12 5v14M6 13l6 6 6-6",
  stop: "M7.5 7.5h9v9h-9z",
  attach: "M19 11l-7 7a4.2 4.2 0 0 1-6-6l7-7a2.8 2.8 0 0 1 4 4l-7 7a1.4 1.4 0 0 1-2-2l6-6",
  file: "M6 3.5h8l4 4v13H6zM14 3.5v4h4M9 12.5h6M9 16h6",
  video: "M3.5 6h17v12h-17zM10.5 9.5v5l4-2.5z",
  people: "M9 5a3.2 3.2 0 1 0 .01 0zM3 19.5c0-7 12-7 12 0M16 5.5c3 1 3 5 0 5.8M18 14.5c2 .8 3 2.5 3 5",
  terminal: "M3.5 5h17v14h-17zM7 9.5l3 2.5-3 2.5M12.5 15h4",
  shield: "M12 3l7.5 3v6c0 4-3 7.5-7.5 9-4.5-1.5-7.5-5-7.5-9V6zM12 8v4.5M12 15.7v.1",
  question: `${CIRCLE}M9.5 9.5c.3-3 5-2.8 5 0 0 2-2.5 1.8-2.5 4M12 16.7v.1`,
  alert: `${CIRCLE}M12 7.5V13M12 16.3v.1`,
  left: "M14.5 6l-6 6 6 6",
  right: "M9.5 6l6 6-6 6",
};

/** @typedef {keyof typeof PATHS} IconName */

/** An icon is decoration: the control around it carries the label. @param {IconName} name */
export function icon(name) {
  return h("svg", { class: "icon", viewBox: "0 0 24 24", "aria-hidden": "true" }, h("path", { d: PATHS[name] }));
}

/** The app's logo. @param {number} size In pixels. */
export function logo(size) {
  return h("img", { src: "/assets/icon.svg", role: "presentation", width: size, height: size });
}
