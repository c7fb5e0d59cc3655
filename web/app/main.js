// The entry point: signs in, connects, and mounts the root view, which shows the screen that the address names.

import "../ui/double-click-guard.js";
import { resumeOutbox } from "../chat/outbox.js";
import { chatScreen } from "../chat/screen.js";
import { ApiError } from "../client.js";
import { closeAllDialogs, overlays } from "../ui/dialogs.js";
import { announcementRegion, toast } from "../ui/toasts.js";
import { h } from "../view/describe.js";
import { drawNow, mount } from "../view/draw.js";
import { inboxScreen, watchInbox } from "./inbox.js";
import { recoveryNotice } from "./recovery-notice.js";
import { readRoute, route, setRoute } from "./route.js";
import { sidebar } from "./sidebar.js";
import { reloadSignedOut, renewSession, signIn, signInPage } from "./sign-in.js";
import { connect, state } from "./state.js";
import { applyTheme } from "./theme.js";
import { isDrawerOpen } from "./top-bar.js";

/** Where the focus goes on a new screen: to the first of these that exists. */
const FOCUS_TARGETS = ["main [aria-current=page]", ".thread textarea", "main textarea", "main h1"];

/** Whether the app has connected and read the address. */
let isReady = false;
/** Loaded when the settings are first opened. @type {typeof import("../settings/screen.js") | undefined} */
let settings;

/** The root view. */
function app() {
  const page = signInPage();
  if (page) return page;
  const isOffline = state.connection === "offline";
  return [
    isReady && recoveryNotice({}),
    isReady && h("div", "frame", sidebar({}), h("main", { inert: isDrawerOpen }, screen())),
    h("p", { class: "offline", role: "status" }, isOffline && "Reconnecting… Nothing that you type is lost."),
    announcementRegion(),
    overlays(),
  ];
}

function screen() {
  const key = String(route.visit);
  if (route.screen === "inbox") return inboxScreen();
  if (route.screen === "settings") return settings?.settingsScreen({ key, section: route.section });
  return chatScreen({ key, id: route.conversation, thread: route.thread });
}

/** Shows the screen that the address names. */
async function followAddress() {
  // A sign-in link was pasted into this tab. Only a page load signs in.
  if (location.hash.startsWith("#token=")) return location.reload();
  if (readRoute().screen === "settings") settings ??= await import("../settings/screen.js");
  // The address is read again, since it may have changed during the import.
  const next = readRoute();
  const isNewScreen = !isReady || next.visit !== route.visit;
  isReady = true;
  setRoute(next);
  if (isNewScreen) closeAllDialogs();
  drawNow();
  // On a phone, focus in a text box would bring the keyboard up over the conversation.
  if (!isNewScreen || !matchMedia("(hover: hover)").matches) return;
  const target = FOCUS_TARGETS.map((selector) => document.querySelector(selector)).find(Boolean);
  if (target instanceof HTMLElement) target.focus({ preventScroll: true });
}

// An action that fails, and has no place of its own for the error, ends up here.
addEventListener("unhandledrejection", (event) => {
  toast(event.reason?.message ?? "something went wrong");
  if (event.reason instanceof ApiError) event.preventDefault();
});

applyTheme();
mount(document.body, app);
await connect(await signIn(), reloadSignedOut);
watchInbox();
addEventListener("hashchange", followAddress);
followAddress();
resumeOutbox();
renewSession();
