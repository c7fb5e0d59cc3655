// Getting in, getting back in, and changing accounts.

import { TOKEN } from "./servers.js";
import {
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

const SIGNED_OUT = [/status of 401/, /WebSocket/];

const ownConversations = (page) =>
  page.evaluate(async () => (await (await fetch("/api/conversations")).json()).conversations);

test("an older tab stores nothing in the account that an invitation signs its browser in to", async ({
  page,
  server,
  expectedErrors,
}) => {
  expectedErrors.push(...SIGNED_OUT, /ERR_FAILED/);
  // The tab hears nothing of the change, and has a message in its outbox.
  await page.routeWebSocket(/ws$/, () => {});
  await page.reload();
  await page.route("**/api/conversations", (route) => route.abort());
  await send(page, "The owner's secret");
  await composer(page).fill("The owner's draft");

  const other = await page.context().newPage();
  await other.goto((await server.api("POST", "users", { name: "ana", invite: true })).link);
  await expect(other.getByText("This browser is signed in as owner.")).toBeVisible();
  await checkScreen(other, "invitation-signed-in");
  await button(other, "Sign in").click();
  await expect(composer(other)).toHaveValue("");

  await page.unrouteAll();
  await expect(page.getByRole("alert")).toContainText("This tab was signed in as owner");
  await checkScreen(page, "changed-accounts");
  await button(page, "Continue").click();
  await expect(page.getByRole("link", { name: "ana Settings" })).toBeVisible();
  await expect(composer(page)).toHaveValue("");
  expect(await ownConversations(other)).toEqual([]);

  await other.goto(`${server.url}/#token=${TOKEN}`);
  await expect(other.getByRole("link", { name: "The owner's secret" })).toBeVisible();
  await expect(composer(other)).toHaveValue("The owner's draft");
});

test("a link with someone else's token asks first, and then stops the other tabs", async ({
  page,
  server,
  expectedErrors,
}) => {
  expectedErrors.push(...SIGNED_OUT);
  const other = await page.context().newPage();
  const link = `${server.url}/#token=${(await server.api("POST", "users", { name: "ana" })).token}`;
  await other.goto(link);
  await expect(other.getByRole("alert")).toContainText("This link signs you in as ana");
  await checkScreen(other, "token-link-signed-in");
  await button(other, "Stay signed in").click();
  await expect(other.getByRole("link", { name: "owner Settings" })).toBeVisible();

  await other.goto(link);
  await button(other, "Sign in as ana").press("Enter");
  await expect(page.getByRole("heading", { name: /changed accounts|Sign in to greenroom/ })).toBeVisible();
  await expect(composer(page)).toBeHidden();
});

test("a recovery link is announced on every session, and each dismisses it for itself", async ({
  openBrowser,
  server,
}) => {
  const signedIn = await openBrowser(`/#token=${(await server.api("POST", "users", { name: "ana" })).token}`);
  await sendAndWait(signedIn, "Mine");
  const { link } = await server.api("POST", "users/ana/recovery");
  const notice = (page) => page.getByRole("alert").filter({ hasText: "made a recovery link for your account" });
  await expect(notice(signedIn)).toContainText("It has not been used.");
  await checkScreen(signedIn, "recovery-notice");
  await button(signedIn, "Dismiss").click();

  const lockedOut = await openBrowser("/");
  await expect(lockedOut.getByText("Ask the server's owner for a recovery link.")).toBeVisible();
  await lockedOut.goto(link);
  await checkScreen(lockedOut, "recovery");
  await button(lockedOut, "Sign in").click();
  await expect(lockedOut.getByRole("link", { name: "Mine" })).toBeVisible();
  await button(notice(lockedOut), "Dismiss").click();
  await expect(notice(signedIn)).toContainText("It was used on");
  await navigate(lockedOut, "#/settings/tokens");
  await expect(lockedOut.getByRole("table", { name: "Recovery links" }).getByRole("row")).toHaveCount(2);
  await expect(notice(lockedOut)).toBeHidden();
});

test("an admin ends a person's tokens, removes them and erases their conversations", async ({
  page,
  openBrowser,
  server,
  expectedErrors,
}) => {
  expectedErrors.push(...SIGNED_OUT);
  const { token } = await server.api("POST", "users", { name: "Ana María" });
  const hers = await openBrowser(`/#token=${token}`);
  await sendAndWait(hers, "Handover");
  const id = conversationId(hers);
  await server.api("PUT", `conversations/${id}/members/owner`, { role: "viewer" }, token);
  await navigate(page, "#/settings/people");
  await chooseFromMenu(page, "Change Ana María", "End all tokens");
  await button(page, "End tokens").click();
  await expect(hers.getByRole("heading", { name: "Sign in to greenroom" })).toBeVisible();

  await chooseFromMenu(page, "Change Ana María", "Remove");
  await button(page, "Remove").click();
  await expect(page.getByRole("table", { name: "Removed people" })).toContainText("Ana María");
  await server.api("POST", "users", { name: "Ana María", invite: true });
  await navigate(page, `#/c/${id}`);
  await expect(page.locator(".author")).toHaveText("Ana María (removed)");
  for (const section of ["audit", "usage"]) {
    await navigate(page, `#/settings/${section}`);
    await expect(page.getByRole("cell", { name: "Ana María (removed)" }).first()).toBeVisible();
  }
  await navigate(page, "#/settings/people");
  await expect(page.getByText("id:ana-mar-a-2")).toBeVisible();
  await checkScreen(page, "removed-people");
  await button(page, "Erase conversations of Ana María").click();
  await button(page, "Erase").click();
  await expect(page.getByText("No conversations yet.")).toBeVisible();
});

test.describe("with single sign-on", () => {
  test.use({
    config: `public_url = "http://greenroom.test"
      oidc = { issuer = "MODEL", client_id = "greenroom", domains = ["example.com"] }`,
  });

  test("a refusal is a page with a way back", async ({ openBrowser, expectedErrors }) => {
    expectedErrors.push(/status of 400/);
    const page = await openBrowser("/auth/callback?code=a&state=b");
    await checkScreen(page, "sign-on-refused");
    await page.getByRole("link", { name: "Back to the sign-in page" }).click();
    await expect(page.getByRole("link", { name: "Continue with single sign-on" })).toBeVisible();
  });
});
