// A double click or a held key acts once, even when its control has been replaced in between.

import { answers, button, composer, conversationId, expect, navigate, send, sendAndWait, test } from "./support.js";

/** @import { Locator } from "@playwright/test" */

/** @param {Locator} control */
async function middleOf(control) {
  await expect(control).toBeEnabled();
  await control.hover();
  const { x, y, width, height } = await control.boundingBox();
  return { x: x + width / 2, y: y + height / 2 };
}

/**
 * The second click comes once `changed` has seen the first one's effect, and lands on `next`.
 * @param {Locator} control @param {() => Promise<unknown>} changed @param {Locator} next
 */
async function doubleClick(control, changed, next) {
  const { mouse } = control.page();
  await control.click();
  await changed();
  const { x, y } = await middleOf(next);
  await mouse.move(x, y);
  await mouse.down({ clickCount: 2 });
  await mouse.up({ clickCount: 2 });
}

/** Every request that could change something, from now on. @param {import("@playwright/test").Page} page */
async function watchWrites(page) {
  await page.evaluate(() => {
    const send = window.fetch;
    window.writes = [];
    window.fetch = (url, options) => {
      if (options.method !== "GET" && !url.pathname.endsWith("/render")) window.writes.push(options.method);
      return send(url, options);
    };
  });
  return () => page.evaluate(() => window.writes);
}

/** Opens the inbox with a question from each of two conversations. */
async function twoQuestions(page, server) {
  for (const _ of [1, 2]) {
    const { id } = await server.api("POST", "conversations", { provider: "coder" });
    await server.api("POST", `conversations/${id}/messages`, { text: "ask=1 tokens=1" });
  }
  await navigate(page, "#/inbox");
  await expect(button(page, "blue")).toHaveCount(2);
}

/** Opens the list of grants with two in it. */
async function twoGrants(page, server) {
  const { id } = await server.api("POST", "conversations", { provider: "coder" });
  await server.api("POST", `conversations/${id}/messages`, { text: "approve=2 tokens=1" });
  await expect.poll(async () => (await server.api("GET", "pending")).pending.length).toBe(2);
  for (const card of (await server.api("GET", "pending")).pending)
    await server.api("POST", `pending/${card.id}`, { decision: "always" });
  await navigate(page, "#/settings/grants");
  await expect(button(page, "Revoke")).toHaveCount(2);
}

test("a double click does not answer the next conversation's question", async ({ page, server }) => {
  await twoQuestions(page, server);
  const writes = await watchWrites(page);
  const blue = button(page, "blue");
  await doubleClick(blue.first(), () => expect(blue).toHaveCount(1), blue);
  expect(await writes()).toEqual(["POST"]);
});

test("a double click on Share shares with nobody", async ({ page, server }) => {
  await server.api("POST", "users", { name: "ana" });
  await sendAndWait(page, "Private");
  const writes = await watchWrites(page);
  await doubleClick(button(page, "Share"), () => expect(page.getByRole("dialog")).toBeVisible(), button(page, "Add"));
  expect(await writes()).toEqual([]);
});

test("a double click on Add or Remove changes one member", async ({ page, server }) => {
  await sendAndWait(page, "Shared");
  for (const name of ["ana", "ben", "cy", "dee"]) await server.api("POST", "users", { name });
  await server.api("PUT", `conversations/${conversationId(page)}/members/dee`, { role: "viewer" });
  await button(page, "Share").click();
  const writes = await watchWrites(page);
  await doubleClick(button(page, "Add"), () => expect(button(page, "Remove ana")).toBeVisible(), button(page, "Add"));
  const first = button(page, "Remove ana");
  await doubleClick(first, () => expect(first).toBeHidden(), button(page, "Remove dee"));
  expect(await writes()).toEqual(["PUT", "DELETE"]);
});

test("a double click revokes one grant, and a later click in the same place revokes the next", async ({
  page,
  server,
}) => {
  await twoGrants(page, server);
  const writes = await watchWrites(page);
  const revoke = button(page, "Revoke");
  await doubleClick(revoke.first(), () => expect(revoke).toHaveCount(1), revoke);
  expect(await writes()).toEqual(["DELETE"]);
  await clickAt(revoke, Date.now() + 60_000);
  expect(await writes()).toEqual(["DELETE", "DELETE"]);
});

/** A single click, as a system that does not count them sends it. @param {Locator} control @param {number} at */
async function clickAt(control, at) {
  const devtools = await control.page().context().newCDPSession(control.page());
  const click = { ...(await middleOf(control)), button: "left", clickCount: 1, timestamp: at / 1000 };
  for (const type of ["mousePressed", "mouseReleased"])
    await devtools.send("Input.dispatchMouseEvent", { type, ...click });
}

test("two quick clicks in one place are one gesture, even if the browser does not count them", async ({
  page,
  server,
}) => {
  await twoGrants(page, server);
  const writes = await watchWrites(page);
  const revoke = button(page, "Revoke");
  const began = Date.now();
  await clickAt(revoke.first(), began);
  await expect(revoke).toHaveCount(1);
  await clickAt(revoke, began + 200);
  expect(await writes()).toEqual(["DELETE"]);
});

test("a double click on Stop, or a held Escape, leaves the queued message running", async ({ page, model }) => {
  const asked = [model.next(), model.next(), model.next()];
  const stop = button(page, "Stop");
  const answering = async (index) => {
    (await asked[index]).write(`Answer ${index}`);
    await expect(page.getByText(`Answer ${index}`)).toBeVisible();
  };
  await send(page, "First");
  await answering(0);
  for (const text of ["Second", "Third"]) await send(page, text);
  await expect(button(page, "Withdraw")).toHaveCount(2);
  const writes = await watchWrites(page);
  await doubleClick(stop, () => answering(1), stop);
  expect(await writes()).toEqual(["POST"]);

  await composer(page).focus();
  await page.keyboard.down("Escape");
  await answering(2);
  await page.keyboard.down("Escape");
  expect(await writes()).toEqual(["POST", "POST"]);
});

test("a held Enter acts once, wherever the focus goes, and still adds lines", async ({ page, server }) => {
  await composer(page).focus();
  for (const key of ["Shift", "Enter", "Enter"]) await page.keyboard.down(key);
  for (const key of ["Shift", "Enter"]) await page.keyboard.up(key);
  await expect(composer(page)).toHaveValue("\n\n");

  await sendAndWait(page, "Shared");
  for (const name of ["ana", "ben"]) await server.api("POST", "users", { name });
  await button(page, "Share").click();
  const writes = await watchWrites(page);
  await button(page, "Add").focus();
  await page.keyboard.down("Enter");
  await expect(button(page, "Remove ana")).toBeVisible();
  await expect(button(page, "Add")).toBeFocused();
  await page.keyboard.down("Enter");
  expect(await writes()).toEqual(["PUT"]);
  await page.keyboard.up("Enter");
  await page.keyboard.press("Enter");
  expect(await writes()).toEqual(["PUT", "PUT"]);
});

test("a double click still selects a word, and steps through versions", async ({ page, model }) => {
  model.say("One", "Two", "Three words here");
  await sendAndWait(page, "Count");
  for (const text of ["Two", "Three words here"]) {
    await button(page, "Regenerate").focus();
    await page.keyboard.press("Enter");
    await expect(answers(page)).toHaveText(text);
  }
  await expect(button(page, "Regenerate")).toBeVisible();
  await answers(page)
    .getByText("Three words here")
    .dblclick({ position: { x: 8, y: 10 } });
  expect(await page.evaluate(() => getSelection().toString().trim())).toBe("Three");
  const previous = button(page, "Previous version");
  await doubleClick(previous, () => expect(answers(page)).toHaveText("Two"), previous);
  await expect(answers(page)).toHaveText("One");
});

test("a double click on an invitation's button sends it once", async ({ openBrowser, server }) => {
  const guest = await openBrowser((await server.api("POST", "users", { name: "ana", invite: true })).link);
  await guest.locator("form").evaluate((form) => {
    window.sent = 0;
    form.addEventListener("submit", (event) => {
      event.preventDefault();
      window.sent++;
    });
  });
  await button(guest, "Sign in").dblclick();
  expect(await guest.evaluate(() => window.sent)).toBe(1);
});
