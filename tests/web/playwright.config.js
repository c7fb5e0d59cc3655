import { defineConfig } from "@playwright/test";

export default defineConfig({
  outputDir: "../../test-results",
  fullyParallel: true,
  forbidOnly: true,
  workers: 2,
  timeout: 45_000,
  expect: { timeout: 8_000 },
  reporter: "line",
  use: {
    viewport: { width: 1280, height: 800 },
    actionTimeout: 8_000,
    permissions: ["clipboard-read", "clipboard-write"],
    launchOptions: { executablePath: process.env.CHROMIUM, args: ["--disable-quic"] },
  },
});
