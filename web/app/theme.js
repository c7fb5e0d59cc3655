import { recall, remember } from "./saved.js";

/** @returns {string} `light`, `dark`, or empty for the system's. */
export const theme = () => recall("theme") ?? "";

export function applyTheme() {
  document.documentElement.style.colorScheme = theme();
}

/** @param {string} chosen */
export function setTheme(chosen) {
  remember("theme", chosen);
  applyTheme();
}
