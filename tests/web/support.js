// Fixtures and helpers. Any error in a page's console fails its test, unless it matches one of `expectedErrors`.

import AxeBuilder from "@axe-core/playwright";
import { test as base, expect } from "@playwright/test";
import { Greenroom, Model, TOKEN } from "./servers.js";

/** @import { Page } from "@playwright/test" */

export { expect };

const PROVIDERS = `
shutdown_grace_seconds = 0
[providers.acme]
api = "chat"
base_url = "MODEL"
models = ["large", "small"]
max_concurrency = 2
prices = { large = { input = 3.0, output = 15.0 } }
[providers.sim]
api = "sim"
[providers.coder]
api = "opencode"
base_url = "AGENT"
allow = "everyone"
`;

export const test = base.extend({
  config: [PROVIDERS, { option: true }],
  // biome-ignore lint/correctness/noEmptyPattern: Playwright reads a fixture's needs from this pattern.
  model: async ({}, use) => {
    const model = await new Model().start();
    await use(model);
    model.stop();
  },
  server: async ({ config, model }, use) => {
    const server = await new Greenroom().start(config.replace("MODEL", model.url));
    await use(server);
    await server.stop();
  },
  // biome-ignore lint/correctness/noEmptyPattern: as above.
  expectedErrors: ({}, use) => use([]),
  /** Opens an address in a browser of its own. */
  openBrowser: async ({ browser, server, expectedErrors }, use) => {
    const errors = [];
    const contexts = [];
    await use(async (path = `/#token=${TOKEN}`) => {
      const context = await browser.newContext();
      contexts.push(context);
      context.on("console", (message) => message.type() === "error" && errors.push(message.text()));
      context.on("weberror", (error) => errors.push(String(error.error().stack)));
      // The page must load nothing from another host.
      context.on("request", (request) => {
        if (!/^(data:|http:\/\/127)/.test(request.url())) errors.push(request.url());
      });
      const page = await context.newPage();
      await page.goto(new URL(path, server.url).href);
      return page;
    });
    await Promise.all(contexts.map((context) => context.close()));
    expect(errors.filter((error) => !expectedErrors.some((pattern) => pattern.test(error)))).toEqual([]);
  },
  page: async ({ openBrowser }, use) => {
    const page = await openBrowser();
    await expect(composer(page)).toBeVisible();
    await expect(page.getByLabel("Model")).toBeEnabled();
    await use(page);
  },
});

/** @param {Page} page */
export const composer = (page) => page.getByRole("textbox", { name: "Message" });
/** @param {Page} page */
export const answers = (page) => page.locator("main .answer .prose");
/** @param {Page | import("@playwright/test").Locator} within @param {string} name */
export const button = (within, name) => within.getByRole("button", { name, exact: true });
/** @param {Page} page */
export const conversationId = (page) => page.url().split("/")[5];
/** @param {Page} page */
export const clipboard = (page) => page.evaluate(() => navigator.clipboard.readText());

/** @param {Page} page @param {string} text */
export async function send(page, text) {
  await composer(page).fill(text);
  await composer(page).press("Enter");
}

/** Sends, and waits until the answer has ended. @param {Page} page @param {string} text */
export async function sendAndWait(page, text) {
  await send(page, text);
  await expect(button(page.locator("article.last").filter({ hasText: text }), "Regenerate")).toBeVisible();
}

/** @param {Page} page @param {string} menu @param {string} item */
export async function chooseFromMenu(page, menu, item) {
  await button(page, menu).click();
  await page.getByRole("menuitem", { name: item, exact: true }).click();
}

/** @param {Page} page @param {string} route */
export const navigate = (page, route) => page.evaluate((hash) => (location.hash = hash), route);

/**
 * Checks the screen with axe, and for sideways scrolling, in both themes and at a phone's width. If SCREENSHOTS names
 * a folder, it saves a picture of each there.
 * @param {Page} page @param {string} name
 */
export async function checkScreen(page, name) {
  const desktop = page.viewportSize();
  const variants = [
    ["phone", "light", { width: 390, height: 780 }],
    ["dark", "dark", desktop],
    ["light", "light", desktop],
  ];
  for (const [variant, colorScheme, size] of variants) {
    await page.emulateMedia({ colorScheme });
    await page.setViewportSize(size);
    const { violations } = await new AxeBuilder({ page }).setLegacyMode().analyze();
    const found = violations.flatMap(({ id, nodes }) => nodes.map(({ html }) => `${id}: ${html.slice(0, 200)}`));
    expect(found, `${name}, ${variant}`).toEqual([]);
    expect(await page.evaluate(() => document.documentElement.scrollWidth - innerWidth)).toBe(0);
    if (process.env.SCREENSHOTS) await page.screenshot({ path: `${process.env.SCREENSHOTS}/${name}-${variant}.png` });
  }
}
