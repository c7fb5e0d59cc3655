// Several people: sharing, tokens, budgets and the admin pages.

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

test("two people share a conversation, each within their role, until it is taken back", async ({
  page,
  openBrowser,
  model,
  server,
}) => {
  await sendAndWait(page, "Kick-off");
  const id = conversationId(page);
  await navigate(page, "#/settings/people");
  await button(page, "Invite someone").click();
  await page.getByLabel("Name").fill("reviewer");
  await page.getByLabel("Groups").fill("platform");
  await button(page, "Make invitation").click();
  const link = await page.locator(".copyable code").textContent();
  await page.keyboard.press("Escape");
  await checkScreen(page, "people");
  const guest = await openBrowser(link);
  await checkScreen(guest, "invitation");
  await button(guest, "Sign in").click();
  await expect(guest.getByText("No conversations yet.")).toBeVisible();

  await navigate(page, `#/c/${id}`);
  await button(page, "Share").click();
  await page.getByLabel("Role", { exact: true }).selectOption("viewer");
  await button(page, "Add").click();
  await guest.getByRole("link", { name: "Kick-off" }).click();
  await expect(guest.getByText("You can read this conversation, but not write in it.")).toBeVisible();
  await page.getByLabel("Role of reviewer").selectOption("writer");
  await checkScreen(page, "share");
  await page.keyboard.press("Escape");

  const asked = model.next();
  await send(guest, "May I add something?");
  (await asked).write("Of course");
  for (const person of [page, guest]) {
    await expect(answers(person).last()).toHaveText("Of course");
    await expect(person.locator(".author")).toHaveText(["owner", "reviewer"]);
  }
  await checkScreen(guest, "shared");
  await button(page, "Stop").click();

  await server.api("PATCH", `conversations/${id}`, { provider: "coder" });
  await send(guest, "approve=1 tokens=1");
  await expect(guest.getByText("Waiting for someone who may answer.")).toBeVisible();
  await button(page, "Deny").click();
  await expect(answers(guest).last()).toContainText("was denied");

  await button(page, "Share").click();
  await button(page, "Remove reviewer").click();
  await expect(guest.getByText("This conversation is not here")).toBeVisible();
  await expect(guest.getByText("No conversations yet.")).toBeVisible();
  await navigate(page, "#/settings/audit");
  await expect(page.getByRole("row", { name: /denied.*rm scratch-1/ })).toBeVisible();
  await checkScreen(page, "audit");

  const late = await openBrowser(link);
  await button(late, "Sign in").click();
  await expect(late.getByRole("alert").first()).toContainText("has been used or has expired");
});

test("a token of one's own signs a browser in, until it signs out or the person is removed", async ({
  page,
  openBrowser,
  server,
  expectedErrors,
}) => {
  expectedErrors.push(/status of 401/, /WebSocket/);
  await navigate(page, "#/settings/tokens");
  await button(page, "New token").click();
  await page.getByLabel("Name").fill("laptop");
  await button(page, "Make token").click();
  const token = await page.locator(".copyable code").textContent();
  await page.keyboard.press("Escape");
  await checkScreen(page, "tokens");

  const other = await openBrowser("/#/inbox");
  const signIn = async (given) => {
    await other.getByLabel("Token").fill(given);
    await other.keyboard.press("Enter");
  };
  await signIn("wrong");
  await expect(other.getByRole("alert")).toContainText("That token is wrong");
  await checkScreen(other, "sign-in");
  await signIn(token);
  await expect(other.getByRole("heading", { name: "Inbox" })).toBeVisible();
  await chooseFromMenu(other, "Theme and sign-out", "Sign out");
  await button(other, "Sign out").click();
  await button(page, "Revoke laptop").click();
  await button(page, "Revoke").click();
  await expect(page.getByRole("cell", { name: "laptop", exact: true })).toBeHidden();

  await signIn((await server.api("POST", "users", { name: "leaver" })).token);
  await other.getByRole("link", { name: "Settings" }).click();
  await expect(other.getByRole("navigation", { name: "Settings" }).getByRole("link")).toHaveCount(6);
  await navigate(page, "#/settings/people");
  await chooseFromMenu(page, "Change leaver", "Remove");
  await button(page, "Remove").click();
  await expect(other.getByRole("heading", { name: "Sign in to greenroom" })).toBeVisible();
});

test("one's own instructions and reply language reach the model", async ({ page, model }) => {
  await page.getByRole("link", { name: "Settings" }).click();
  await page.getByLabel("Instructions").fill("Keep it short.");
  await page.getByLabel("Reply language").selectOption("Spanish");
  await checkScreen(page, "profile");
  await button(page, "Save").click();
  await expect(page.getByText("Saved.")).toBeVisible();
  await navigate(page, "#/");
  await sendAndWait(page, "Hello");
  expect(model.requests[0].messages[0].content).toMatch(/^Keep it short\.\n\nReply in Spanish/);
});

test("a budget that an admin sets refuses a message, which goes back to the composer", async ({
  page,
  expectedErrors,
}) => {
  expectedErrors.push(/status of 429/);
  await sendAndWait(page, "Spend");
  const id = conversationId(page);
  await navigate(page, "#/settings/budgets");
  await button(page, "Edit limits for owner").click();
  await page.getByLabel("Tokens in a period").fill("1000");
  await page.getByLabel("Storage in MiB").fill("5");
  await button(page, "Save").click();
  await expect(page.getByRole("row", { name: /owner/ })).toContainText("1.5K of 1K");
  await expect(page.getByRole("row", { name: /owner/ })).toContainText("1 of 5 MiB");
  await checkScreen(page, "budgets");
  await navigate(page, "#/settings/usage");
  await expect(page.getByRole("row", { name: /acme · large/ }).getByRole("cell")).toHaveText([
    /acme/,
    "1",
    "1,200",
    "340",
    "0.01",
  ]);
  await expect(page.getByRole("img", { name: "Tokens a day, at most 1,540" })).toBeVisible();
  await checkScreen(page, "usage");
  await navigate(page, `#/c/${id}`);
  await send(page, "More");
  await expect(page.getByRole("alert")).toContainText("Not sent: your budget of 1000 tokens is used up");
  await expect(composer(page)).toHaveValue("More");
});

test("the live view follows a provider's places and queue", async ({ page, server, model }) => {
  await navigate(page, "#/settings/live");
  const held = [model.next(), model.next()];
  for (const text of ["a", "b", "c"]) {
    await server.api("POST", `conversations/${(await server.api("POST", "conversations", {})).id}/messages`, { text });
  }
  const cells = page.getByRole("row", { name: /acme/ }).getByRole("cell");
  await expect(cells).toHaveText(["acme", /./, "2 of 2", "1"]);
  await checkScreen(page, "live");
  for (const answer of await Promise.all(held)) answer.end("Done.");
  await expect(cells).toHaveText(["acme", "Reachable", "0 of 2", "0"]);
});
