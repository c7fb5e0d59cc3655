// Agents: approval and question cards, the inbox, and an agent's session.

import {
  answers,
  button,
  checkScreen,
  clipboard,
  conversationId,
  expect,
  navigate,
  send,
  sendAndWait,
  test,
} from "./support.js";

/** @import { Page } from "@playwright/test" */

/** @param {Page} page */
const approvals = (page) => page.getByRole("group", { name: "coder needs approval" });
/** @param {Page} page */
const pickAgent = (page) => page.getByLabel("Model").selectOption("coder (agent)");

test("an approval shows its command and a countdown everywhere, and closes everywhere once answered", async ({
  page,
}) => {
  await pickAgent(page);
  await send(page, "Clean up the scratch files: tool=2 approve=1 tokens=2");
  await expect(approvals(page).locator("pre")).toContainText("rm scratch-1");
  const countdown = approvals(page).getByRole("timer");
  await expect(countdown).toHaveText(/Expires in \d:\d\d/);
  await expect(countdown).not.toHaveText(await countdown.textContent());
  await expect(page.locator(".tool code")).toHaveText([/echo 1/, /echo 2/, /rm scratch-1/]);
  await expect(page.getByRole("navigation").getByLabel("Waiting for you")).toBeVisible();
  await expect(page).toHaveTitle(/^\(1\)/);
  await checkScreen(page, "approval");

  const other = await page.context().newPage();
  await other.goto(new URL("/", page.url()).href);
  await other.getByRole("link", { name: "Inbox 1" }).click();
  await expect(button(other, "Allow once")).toBeEnabled();
  await checkScreen(other, "inbox");
  await button(other, "Always allow").click();
  await expect(other.getByText("Nothing is waiting for you")).toBeVisible();
  await checkScreen(other, "inbox-empty");
  await other.close();
  await expect(approvals(page)).toBeHidden();
  await expect(answers(page)).toContainText("Command 1 was allowed");

  await navigate(page, "#/settings/grants");
  await expect(page.getByRole("cell", { name: /rm scratch-1/ })).toBeVisible();
  await expect(page.getByRole("cell", { name: /rm scratch-1/ })).toContainText(/ in \/|names no folder/);
  await checkScreen(page, "grants");
  await button(page, "Revoke").click();
  await expect(page.getByText("You have given no lasting permission.")).toBeVisible();
});

test("a card that has just moved under the pointer takes no click", async ({ page, server }) => {
  await page.clock.install();
  await pickAgent(page);
  await send(page, "approve=2 tokens=1");
  await expect(approvals(page)).toHaveCount(2);
  await expect(button(page, "Allow once").last()).toBeEnabled();
  await page.clock.pauseAt(Date.now() + 2000);
  await server.api("POST", `pending/${(await server.api("GET", "pending")).pending[0].id}`, { decision: "deny" });
  await expect.poll(() => page.clock.runFor(16).then(() => approvals(page).count())).toBe(1);
  await button(page, "Allow once").click({ force: true });
  await page.clock.resume();
  await button(page, "Deny").click();
  await expect(answers(page)).toContainText("Command 1 was denied. Command 2 was denied.");
});

test("cards that a teammate's message pushes up take no click either", async ({ page, server }) => {
  await pickAgent(page);
  await send(page, "approve=3 tool=8");
  await expect(approvals(page)).toHaveCount(3);
  const allow = button(page, "Allow once").nth(1);
  await expect(allow).toBeEnabled();
  await allow.evaluate((element) =>
    new MutationObserver(() => (window.wasDisabled ||= element.ariaDisabled === "true")).observe(element, {
      attributes: true,
    }),
  );
  await server.api("POST", `conversations/${conversationId(page)}/messages`, { text: "line\n".repeat(7) });
  await expect.poll(() => page.evaluate(() => window.wasDisabled)).toBe(true);
  await expect(allow).toBeEnabled();
});

test("a question takes a suggestion or other words", async ({ page }) => {
  await pickAgent(page);
  await send(page, "ask=2 tokens=1");
  await expect(button(page, "blue")).toBeVisible();
  await checkScreen(page, "question");
  const first = await page.locator(".card").elementHandle();
  await button(page, "blue").click();
  await first.waitForElementState("hidden");
  await page.getByLabel("Your answer").fill("teal");
  await page.keyboard.press("Enter");
  await expect(answers(page)).toContainText("You chose blue. You chose teal.");
});

test("a card shows hidden characters, a whole diff and several fields, and can notify", async ({ page }) => {
  const base = { conversation: "0".repeat(26), author: "owner", provider: "coder", deadline: Date.now() + 99_000 };
  const approval = { ...base, kind: "approval", choices: ["once", "deny"] };
  const diff =
    "--- a/retry.rs\n+++ b/retry.rs\n@@ -1,2 +1,2 @@\n-let pause = 250;\n+let pause = jitter(250);\n sleep(pause);";
  const fields = [
    {
      name: "env",
      text: "Where to?\n- staging: safe to break",
      choices: ["staging", "production"],
      multiple: true,
      required: true,
    },
    { name: "why", text: "Why now?", choices: [], multiple: false, required: true },
  ];
  const formText = ["The release is ready.", ...fields.map(({ text }) => text)].join("\n");
  const pending = [
    { ...approval, id: "a", tool: "bash", text: "echo safe\u202e\u200b\r\u00a0; rm -r ~" },
    { ...approval, id: "b", tool: "edit", text: diff, folder: "/srv/app" },
    { ...base, id: "c", kind: "clarification", text: formText, choices: [], fields },
  ];
  const sockets = [];
  await page.routeWebSocket(/ws$/, (socket) => sockets.push(socket));
  await page.addInitScript(() => {
    document.hasFocus = () => false;
    window.notified = [];
    window.Notification = class extends EventTarget {
      static permission = "granted";
      static requestPermission = async () => "granted";
      constructor(title) {
        super();
        window.notified.push(title);
      }
    };
  });
  await navigate(page, "#/inbox");
  await page.reload();
  await page.getByLabel("Desktop notifications").check();
  await expect.poll(() => sockets.length).toBe(1);
  sockets[0].send(JSON.stringify({ type: "inbox", pending }));
  await expect(page.locator("pre").first()).toHaveText("echo safeU+202EU+200BU+000DU+00A0; rm -r ~");
  await expect(page.locator("pre").last()).toHaveText(diff);
  await expect(approvals(page).last()).toContainText("In /srv/app");
  await expect(page.locator(".card .plain")).toHaveText("The release is ready.");
  expect(await page.locator(".card legend").innerText()).toBe(fields[0].text);
  expect(await page.evaluate(() => window.notified)).toContain("coder has a question");
  await page.getByLabel("staging", { exact: true }).check();
  await page.getByLabel("Why now?").fill("A fix");
  await expect(button(page, "Deny").first()).toBeEnabled();
  await checkScreen(page, "cards");
  await page.route("**/pending/c", (route) => route.fulfill({ json: {} }));
  const answered = page.waitForRequest("**/pending/c");
  await button(page, "Answer").click();
  expect((await answered).postDataJSON()).toEqual({ answer: { env: ["staging"], why: "A fix" } });
});

test("moving to an agent offers to carry the conversation, and its session can be copied", async ({ page, server }) => {
  await sendAndWait(page, "The code word is heron");
  await page.getByLabel("Model").selectOption("acme · small");
  await expect.poll(async () => (await server.api("GET", `conversations/${conversationId(page)}`)).model).toBe("small");
  await pickAgent(page);
  await checkScreen(page, "carry");
  await page.keyboard.press("Escape");
  await expect(page.locator("option:checked")).toHaveText("acme · small");
  await pickAgent(page);
  await button(page, "Carry it over").click();
  await expect(page.getByRole("dialog")).toBeHidden();
  await sendAndWait(page, "Go on");
  await expect(answers(page).last()).toContainText("heron");

  await button(page, "Agent session").click();
  await checkScreen(page, "session");
  const { agent_session: session } = await server.api("GET", `conversations/${conversationId(page)}`);
  await button(page, "Copy session id").click();
  expect(await clipboard(page)).toBe(session.id);
  await button(page, "Copy resume command").click();
  expect(await clipboard(page)).toBe(session.resume);
});

test.describe("with an agent that does not ask", () => {
  test.use({ config: 'providers.coder = { api = "runs", base_url = "AGENT", approvals = { ask = ["echo *"] } }' });

  test("admins see what it did, on the provider and in the audit log", async ({ openBrowser, server }) => {
    await server.runTurn((await server.api("POST", "conversations", {})).id, "tool=1");
    const page = await openBrowser();
    await page.getByRole("link", { name: "Settings" }).click();
    await navigate(page, "#/settings/providers");
    await page.getByRole("tab", { name: "Agents" }).click();
    await expect(page.getByRole("group", { name: "coder" })).toContainText(/Acted without asking.*echo 1/);
    await checkScreen(page, "unasked");
    await navigate(page, "#/settings/audit");
    await expect(page.getByRole("row", { name: /acted without asking.*echo 1/ })).toBeVisible();
  });
});
