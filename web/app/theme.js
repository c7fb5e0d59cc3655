// The colour theme that this browser has chosen.

import { readStored, writeStored } from "./storage.js";

export function applyTheme() {
  document.documentElement.style.colorScheme = readStored("theme") ?? "";
}

/** @param {"light" | "dark" | ""} theme Empty to follow the system. */
export function setTheme(theme) {
  writeStored("theme", theme);
  applyTheme();
}
