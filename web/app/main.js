// Signs in, builds the frame, and shows the screen that the address names.

import "./repeats.js";
import { resumeOutbox } from "../chat/outbox.js";
import { chatPage } from "../chat/page.js";
import { ApiError } from "../client.js";
import { fill, h } from "./dom.js";
import { inboxPage, watchInbox } from "./inbox.js";
import { notices, toast } from "./notices.js";
import { recoveryNotice } from "./recoveries.js";
import { sidebar } from "./sidebar.js";
import { reloadSignedOut, renewSession, signIn } from "./sign-in.js";
import { connect, emit, on, state } from "./state.js";
import { applyTheme } from "./theme.js";

const main = h("main");
let leaving = new AbortController();
/** @type {ReturnType<typeof chatPage> | undefined} */
let chat;

async function route() {
  if (location.hash.startsWith("#token=")) return location.reload();
  const [, screen, first, second] = location.hash.split("/");
  emit("route");
  if (screen === "c" && first && chat?.shows(first)) return chat.openThread(second);
  leaving.abort();
  leaving = new AbortController();
  const { signal } = leaving;
  chat = undefined;
  for (const dialog of document.querySelectorAll("dialog")) dialog.close();
  if (screen === "inbox") fill(main, inboxPage(signal));
  else if (screen === "settings") {
    const { settingsPage } = await import("../settings/page.js");
    if (!signal.aborted) fill(main, settingsPage(first, signal));
  } else {
    chat = chatPage(screen === "c" ? first : undefined, signal);
    fill(main, chat.element);
    chat.openThread(second);
  }
  const target =
    main.querySelector("[aria-current=page]") ?? main.querySelector("textarea") ?? main.querySelector("h1");
  // On a phone, focus in a box would bring the keyboard over the conversation.
  if (target instanceof HTMLElement && matchMedia("(hover: hover)").matches) target.focus({ preventScroll: true });
}

addEventListener("unhandledrejection", (event) => {
  toast(event.reason?.message ?? "something went wrong");
  if (event.reason instanceof ApiError) event.preventDefault();
});

applyTheme();
const user = await signIn();
const offline = h("p", { class: "offline", role: "status" });
on("connection", () => fill(offline, state.connection === "offline" && "Reconnecting… Nothing that you type is lost."));
fill(document.body, offline, notices);
await connect(user, reloadSignedOut);
fill(document.body, recoveryNotice(), h("div", "frame", sidebar(), main), offline, notices);
watchInbox();
addEventListener("hashchange", route);
route();
resumeOutbox();
renewSession();
