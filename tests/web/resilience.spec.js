// The page under reloads, outages and long conversations, and by keyboard or on a phone.

import { once } from "node:events";
import { readFile } from "node:fs/promises";
import { createServer } from "node:http";
import { Greenroom, TOKEN } from "./servers.js";
import {
  answers,
  button,
  checkScreen,
  chooseFromMenu,
  composer,
  conversationId,
  expect,
  navigate,
  send,
  sendAndWait,
  test,
} from "./support.js";

const OUTAGE = /ERR_CONNECTION|ERR_EMPTY_RESPONSE|ERR_FAILED|WebSocket/;

test("the token leaves the address bar, and the first load is under 100 KB on one socket", async ({
  openBrowser,
  server,
}) => {
  const page = await openBrowser("about:blank");
  const sizes = [];
  const sockets = [];
  page.on("requestfinished", (request) => sizes.push(request.sizes()));
  page.on("websocket", (socket) => sockets.push(socket));
  const response = await page.goto(`${server.url}/#token=${TOKEN}`);
  await expect(composer(page)).toBeFocused();
  expect(page.url()).toBe(`${server.url}/`);
  const bytes = (await Promise.all(sizes)).reduce((sum, size) => sum + size.responseBodySize, 0);
  expect(bytes).toBeLessThan(100_000);
  expect(response.headers()["content-security-policy"]).toMatch(/^default-src 'none'; script-src 'self';/);
  await sendAndWait(page, "One");
  await page.getByRole("link", { name: "New conversation" }).click();
  await sendAndWait(page, "Two");
  expect(sockets).toHaveLength(1);
});

test("a reload mid-answer loses and doubles nothing, and keeps the draft", async ({ page, model }) => {
  const asked = model.next();
  await send(page, "Count");
  const answer = await asked;
  answer.write("one two ");
  await expect(answers(page)).toHaveText("one two");
  await composer(page).fill("half a thought");
  await page.reload();
  answer.write("three ");
  await expect(answers(page)).toHaveText("one two three");
  answer.end("four");
  await expect(answers(page)).toHaveText("one two three four");
  await expect(composer(page)).toHaveValue("half a thought");
  await expect(page.locator(".bubble")).toHaveText(["Count"]);
});

test("a socket that dies silently is replaced, and resumes from its cursor", async ({ page, model }) => {
  const frames = [];
  const connections = [];
  await page.clock.install();
  await page.routeWebSocket(/ws$/, (socket) => {
    const connection = { isAlive: true };
    connections.push(connection);
    socket.connectToServer().onMessage((frame) => {
      if (!connection.isAlive) return;
      frames.push(JSON.parse(frame));
      socket.send(frame);
    });
  });
  await page.reload();
  const asked = model.next();
  await send(page, "Count");
  const answer = await asked;
  answer.write("one ");
  await expect(answers(page)).toHaveText("one");
  connections[0].isAlive = false;
  answer.write("two ");
  await page.clock.fastForward(45_000);
  await expect(answers(page)).toHaveText("one two");
  expect(frames.filter(({ type }) => type === "snapshot")).toHaveLength(1);
});

test("a message that is sent while the server is down arrives once it is back", async ({
  page,
  server,
  model,
  expectedErrors,
}) => {
  expectedErrors.push(OUTAGE);
  await sendAndWait(page, "Before");
  const asked = model.next();
  await send(page, "During");
  (await asked).write("one two");
  await expect(answers(page).last()).toHaveText("one two");
  await server.kill("SIGTERM");
  await send(page, "After");
  await expect(page.getByText("Reconnecting")).toBeVisible();
  await expect(page.getByText("Sending…")).toBeVisible();
  await checkScreen(page, "offline");
  await server.restart();
  await expect(page.locator(".bubble")).toHaveText(["Before", "During", "After"]);
  await expect(answers(page)).toHaveText(["Noted.", "one two", "Noted."]);
  await expect(page.getByText("The server stopped during this answer.")).toBeVisible();
  await expect(page.getByText("Reconnecting")).toBeHidden();
});

test("a first message whose acknowledgement is lost, across a reload, is stored once", async ({
  page,
  server,
  expectedErrors,
}) => {
  expectedErrors.push(OUTAGE);
  await page.route("**/messages", (route) =>
    route.fetch().then(
      () => route.abort(),
      () => {},
    ),
  );
  await send(page, "Only once");
  await expect(answers(page)).toHaveText("Noted.");
  await page.unrouteAll({ behavior: "ignoreErrors" });
  await page.reload();
  await sendAndWait(page, "Next");
  await expect(page.locator(".bubble")).toHaveText(["Only once", "Next"]);
  expect((await server.api("GET", "conversations")).conversations).toHaveLength(1);
});

test("messages that start two conversations while the server is down stay apart", async ({
  page,
  server,
  expectedErrors,
}) => {
  expectedErrors.push(OUTAGE);
  await server.kill();
  for (const text of ["Topic A", "Topic B"]) {
    await send(page, text);
    await page.getByRole("link", { name: "Inbox" }).click();
    await page.getByRole("link", { name: "New conversation" }).click();
  }
  await server.restart();
  await expect(page.getByRole("link", { name: /^Topic/ })).toHaveCount(2);
});

test("tabs share a draft, an edit outlives a reload, and a request that fails at the start is repeated", async ({
  page,
  expectedErrors,
}) => {
  expectedErrors.push(OUTAGE);
  await sendAndWait(page, "First");
  await composer(page).fill("deploy it");
  const other = await page.context().newPage();
  await other.route("**/api/users", (route) => route.abort(), { times: 2 });
  await other.goto(page.url());
  await expect(composer(other)).toHaveValue("deploy it");
  await sendAndWait(page, "deploy it");
  await expect(composer(other)).toBeEmpty();
  await button(page, "Edit").last().click();
  await page.getByLabel("New wording").fill("hold it");
  await page.reload();
  await expect(page.getByLabel("New wording")).toHaveValue("hold it");
  await button(page, "Regenerate").last().press("Enter");
  await expect(page.getByRole("region", { name: "Conversation" })).toBeFocused();
});

test("a long table stays in view as it grows", async ({ page, model }) => {
  const asked = model.next();
  await send(page, "Rows");
  const answer = await asked;
  answer.write(`| a | b |\n|-|-|\n${"| a fairly long first cell | and a second |\n".repeat(200)}`);
  await expect(page.getByRole("table")).toBeVisible();
  for (const number of [1, 2, 3]) {
    answer.write(`| row ${number} | end |\n`);
    await expect(answers(page)).toContainText(`row ${number}`);
    expect(await answers(page).locator("p").count()).toBe(0);
    await expect(page.getByRole("cell", { name: `row ${number}` })).toBeInViewport();
  }
});

test("scrolling up is not fought, and the end is followed again on request", async ({ page, model }) => {
  const asked = model.next();
  await send(page, "Long");
  const answer = await asked;
  answer.write(`${"Line.\n\n".repeat(80)}Middle.\n\n`);
  await expect(page.getByText("Middle.")).toBeInViewport();
  const scroller = page.getByRole("region", { name: "Conversation" });
  await scroller.evaluate((element) => element.scrollTo(0, 300));
  answer.write(`${"More.\n\n".repeat(40)}Later.\n\n`);
  await expect(page.getByText("Later.")).toBeAttached();
  await expect(scroller).toHaveJSProperty("scrollTop", 300);
  await button(page, "Jump to the end").click();
  answer.end(`${"More.\n\n".repeat(40)}End.`);
  await expect(page.getByText("End.", { exact: true })).toBeInViewport();
});

test("earlier turns load as the reader scrolls up", async ({ page, server }) => {
  const { id } = await server.api("POST", "conversations", {});
  for (let number = 1; number <= 130; number++) await server.runTurn(id, `Question ${number}.`);
  await navigate(page, `#/c/${id}`);
  await expect(page.locator("article")).toHaveCount(100);
  await expect(page.getByText("Question 130.")).toBeInViewport();
  await page.getByText("Question 31.").scrollIntoViewIfNeeded();
  await expect(page.locator("article")).toHaveCount(130);
  await expect(page.getByText("Question 31.")).toBeInViewport();
});

test("Enter sends, but not with Shift or while an input method is composing", async ({ page, model }) => {
  await composer(page).fill("a");
  await page.keyboard.press("Shift+Enter");
  const input = await page.context().newCDPSession(page);
  await input.send("Input.imeSetComposition", { text: "にほん", selectionStart: 3, selectionEnd: 3 });
  await input.send("Input.dispatchKeyEvent", { type: "rawKeyDown", key: "Enter", windowsVirtualKeyCode: 13 });
  await input.send("Input.insertText", { text: "日本" });
  await page.keyboard.press("Enter");
  await expect(answers(page)).toHaveText("Noted.");
  expect(model.requests.map(({ messages }) => messages.at(-1).content)).toEqual(["a\n日本"]);
});

test("a menu works by keyboard, and a chosen theme lasts", async ({ page }) => {
  await button(page, "Theme and sign-out").press("Enter");
  await page.keyboard.press("ArrowDown");
  await page.keyboard.press("Enter");
  await expect(button(page, "Theme and sign-out")).toBeFocused();
  await page.reload();
  await expect(page.locator("html")).toHaveCSS("color-scheme", "dark");
  await chooseFromMenu(page, "Theme and sign-out", "As the system");
  await expect(page.locator("html")).toHaveCSS("color-scheme", "light dark");
});

test("the focus enters a dialog, an edit and a thread, and comes back when each closes", async ({ page }) => {
  await sendAndWait(page, "Hello");
  await chooseFromMenu(page, "More", "Rename");
  await expect(page.getByLabel("Title")).toBeFocused();
  await page.keyboard.press("Escape");
  await expect(button(page, "More")).toBeFocused();

  await button(page, "Edit").press("Enter");
  await expect(page.getByLabel("New wording")).toBeFocused();
  await page.keyboard.press("Escape");
  await expect(button(page, "Edit")).toBeFocused();

  await button(page, "Open a thread").press("Enter");
  await expect(page.getByLabel("Ask in this thread")).toBeFocused();
  await button(page, "Close thread").press("Enter");
  await expect(composer(page)).toBeFocused();
});

test("on a phone the conversations are in a drawer", async ({ page }) => {
  await sendAndWait(page, "Pocket");
  const id = conversationId(page);
  await page.setViewportSize({ width: 390, height: 780 });
  await button(page, "Open sidebar").click();
  await page.getByRole("link", { name: "New conversation" }).click();
  await expect(page.getByRole("navigation")).toBeHidden();
  await button(page, "Open sidebar").click();
  if (process.env.SCREENSHOTS) await page.screenshot({ path: `${process.env.SCREENSHOTS}/drawer-phone.png` });
  await page.getByRole("link", { name: "Pocket" }).click();
  await expect(answers(page)).toHaveText("Noted.");
  expect(conversationId(page)).toBe(id);
});

test("the example gives each tab its own conversation, from another origin", async ({ openBrowser }) => {
  const site = createServer(async ({ url }, response) => {
    response.setHeader("content-type", url.endsWith(".js") ? "text/javascript" : "text/html");
    response.end(await readFile(new URL(`../..${url}`, import.meta.url)));
  });
  await once(site.listen(0, "127.0.0.1"), "listening");
  const origin = `http://127.0.0.1:${site.address().port}`;
  const server = await new Greenroom().start(`allowed_origins = ["${origin}"]`);
  try {
    const context = (await openBrowser("about:blank")).context();
    await context.addInitScript((given) => location.host && Object.assign(sessionStorage, given), {
      server: server.url,
      token: TOKEN,
    });
    for (const count of [1, 2]) {
      const tab = await context.newPage();
      const connected = tab.waitForEvent("websocket").then((socket) => socket.waitForEvent("framereceived"));
      await tab.goto(`${origin}/examples/one-per-tab/index.html`);
      await connected;
      await send(tab, `tokens=${count}`);
      await expect(composer(tab)).toBeEmpty();
      await tab.reload();
      await expect(tab.locator("pre")).toHaveText(`> tokens=${count} ${count === 1 ? "t1." : "t1 t2."}`);
      await tab.close();
    }
  } finally {
    site.close();
    await server.stop();
  }
});
