// Measures the web app: `node benches/web.js`, with GREENROOM and CHROMIUM set to the two programs.

import { readFileSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { chromium } from "@playwright/test";
import { Greenroom, Model, TOKEN } from "../tests/web/servers.js";

const SIZE = Number(process.argv[2] ?? 50_000);
/** @param {string} path */
const read = (path) => readFileSync(new URL(`../${path}`, import.meta.url), "utf8");
/** @param {string} text */
const repeatToSize = (text) => text.repeat(Math.ceil(SIZE / text.length)).slice(0, SIZE);
const manual = read("docs/team.md");
const source = read("src/server/page.rs");
const ANSWERS = {
  "prose, tables and code": repeatToSize(`${manual}\nSo $e^{i\\pi} + 1 = 0$.\n\n`),
  "one block of code": `\`\`\`rust\n${repeatToSize(source)}\n\`\`\``,
  "one paragraph": repeatToSize("The quick **brown** fox jumps over the lazy dog. "),
  "one list": repeatToSize("- An item with `code` and a few more words after it\n"),
  "one table": `| a | b | c |\n|-|-|-|\n${repeatToSize("| The first cell | and the second one | 1,234.50 |\n")}`,
};

const model = await new Model().start();
const server = await new Greenroom().start(`[providers.p]\napi = "chat"\nbase_url = "${model.url}"\nmodels = "m"`);
const browser = await chromium.launch({ executablePath: process.env.CHROMIUM });
try {
  const page = await browser.newPage({ viewport: { width: 1280, height: 800 } });
  await page.addInitScript(() => {
    window.longTasks = [];
    const note = (list) => window.longTasks.push(...list.getEntries().map(({ duration }) => duration));
    new PerformanceObserver(note).observe({ type: "longtask" });
  });
  await page.goto(`${server.url}/#token=${TOKEN}`, { waitUntil: "networkidle" });
  const bytes = await page.evaluate(() =>
    performance.getEntries().reduce((sum, entry) => sum + (entry.encodedBodySize ?? 0), 0),
  );
  console.log(`first load: ${(bytes / 1000).toFixed(1)} KB`);

  let sent = 0;
  page.on("request", (request) => (sent += request.url().endsWith("/render") ? request.postDataBuffer().length : 0));
  for (const [shape, text] of Object.entries(ANSWERS)) {
    await page.getByRole("link", { name: "New conversation" }).click();
    await page.locator(".welcome").waitFor();
    const asked = model.next();
    await page.keyboard.type("Go\n");
    const answer = await asked;
    await page.evaluate(() => (window.longTasks = []));
    sent = 0;
    for (let at = 0; at < text.length; at += 40) await sleep(10, answer.write(text.slice(at, at + 40)));
    answer.end();
    await page.locator(".usage").waitFor();
    await sleep(2500);
    const long = await page.evaluate(() => window.longTasks);
    console.log(`${shape}: tasks over 50 ms [${long}], rendered ${(sent / text.length).toFixed(1)} times its size`);
  }

  const { id } = await server.api("POST", "conversations", {});
  for (let turn = 0; turn < 5000; turn++) {
    model.say(
      turn < 4900 ? "Yes." : `${manual.slice(0, 1500)}\n\n\`\`\`rust\n// ${turn}\n${source.slice(0, 600)}\n\`\`\``,
    );
    model.requests.length = 0;
    await server.runTurn(id, `Question ${turn}`);
  }
  await page.goto("about:blank");
  await server.kill();
  await server.restart();
  for (const state of ["just after a restart", "again", "again"]) {
    await page.goto("about:blank");
    await page.goto(`${server.url}/#/c/${id}`, { waitUntil: "commit" });
    const shown = await page.evaluate(async () => {
      const when = async (selector) => {
        while (!document.querySelector(selector)) await new Promise(requestAnimationFrame);
        return Math.round(performance.now());
      };
      return `text at ${await when("article.last .prose > *")} ms, rendered at ${await when("article.last pre")} ms`;
    });
    await page.locator("article").nth(99).waitFor({ state: "attached" });
    console.log(
      `10,000 messages, ${state}: ${shown}; tasks over 50 ms [${await page.evaluate(() => window.longTasks)}]`,
    );
  }
} finally {
  await browser.close();
  await server.stop();
  model.stop();
}
