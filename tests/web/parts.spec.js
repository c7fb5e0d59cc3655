// An answer's parts: in order while it streams and after a reload, with each tool step's details and decision.

import { button, checkScreen, conversationId, expect, navigate, send, sendAndWait, test } from "./support.js";

const PNG =
  "data:image/png;base64,iVBORw0KGgoAAAANSUhEUgAAAAgAAAAICAIAAABLbSncAAAAEklEQVR4nGP4z8CAFWEXHbQSACj/P8Fu7N9hAAAAAElFTkSuQmCC";

const pickAgent = (page) => page.getByLabel("Model").selectOption("coder (agent)");
const parts = (page) => page.locator(".answer > :is(.prose, .thinking, .tools, .notice, .answer-image)");

/** Runs `check` on the page as its events left it, and again on what a reload loads. */
async function liveAndReloaded(page, check) {
  await check();
  await page.reload();
  await check();
}

test("text and reasoning keep their order", async ({ page, model }) => {
  const asked = model.next();
  await send(page, "Go");
  const answer = await asked;
  answer.think("First thought");
  answer.write("First **words**");
  answer.think("Second thought");
  answer.write("Last words");
  const check = () => expect(parts(page)).toHaveText([/First thought/, "First words", /Second thought/, "Last words"]);
  await liveAndReloaded(page, check);
  answer.end();
  await expect(button(page, "Regenerate")).toBeVisible();
  await liveAndReloaded(page, check);
});

test("inline thinking is shown apart from the text", async ({ page, model, server }) => {
  await navigate(page, `#/c/${(await server.api("POST", "conversations", { thinking: "inline" })).id}`);
  await expect(button(page, "Share")).toBeVisible();
  const asked = model.next();
  await send(page, "Go");
  const answer = await asked;
  answer.think("A thought");
  answer.write("Words");
  await liveAndReloaded(page, () => expect(parts(page)).toHaveText(["ThinkingA thought", "Words"]));
});

test("an approver finds their denial on its step and among their decisions", async ({ page, openBrowser, server }) => {
  await pickAgent(page);
  await sendAndWait(page, "tokens=1");
  const { token } = await server.api("POST", "users", { name: "ana" });
  await server.api("PUT", `conversations/${conversationId(page)}/members/ana`, { role: "approver" });
  const approver = await openBrowser(`/#token=${token}`);
  await approver.getByRole("link", { name: "Inbox" }).click();
  await send(page, "approve=1 tokens=1");
  await button(approver, "Deny").click();
  await liveAndReloaded(page, () => expect(page.locator(".decision")).toHaveText("Denied by ana"));
  await approver.getByRole("link", { name: "Past decisions" }).click();
  await expect(approver.getByRole("row", { name: /rm scratch-1.*Denied by ana/ })).toBeVisible();
  await checkScreen(approver, "decisions");
});

test("a step says that a grant allowed it", async ({ page }) => {
  await pickAgent(page);
  await send(page, "approve=1 tokens=1");
  await button(page, "Always allow").click();
  await expect(button(page, "Regenerate")).toBeVisible();
  await sendAndWait(page, "Again: approve=1 tokens=1");
  const expected = ["Always allowed by owner", "Allowed by an earlier grant from owner"];
  await liveAndReloaded(page, () => expect(page.locator(".decision")).toHaveText(expected));
});

test.describe("with a rule and a short deadline", () => {
  test.use({
    config: `[providers.coder]
      api = "opencode"
      base_url = "AGENT"
      approval_seconds = 1
      approvals = { deny = ["rm scratch-1"] }`,
  });

  test("a step names the rule that denied it, or says that it expired", async ({ page }) => {
    await sendAndWait(page, "approve=2 tokens=1");
    const expected = ["Denied by the rule “rm scratch-1”", "Expired: nobody decided in time"];
    await liveAndReloaded(page, () => expect(page.locator(".decision")).toHaveText(expected));
  });
});

test("a notice that an image was left out outlives a reload", async ({ page, server }) => {
  const { id } = await server.api("POST", "conversations", { provider: "coder" });
  await navigate(page, `#/c/${id}`);
  await expect(button(page, "Share")).toBeVisible();
  // OpenCode takes no image links.
  await server.runTurn(id, { text: "tokens=1", images: [`${server.url}/assets/icon.svg`] });
  await liveAndReloaded(page, () => expect(parts(page)).toHaveText([/1 image was left out/, "t1."]));
});

test.describe("with OpenSquilla", () => {
  test.use({ config: 'providers.coder = { api = "squilla", base_url = "AGENT/ws" }' });

  test("a failed step shows its arguments, its output and who allowed it", async ({ page }) => {
    await send(page, "approve=1 exit=1 tokens=1");
    await button(page, "Allow once").click();
    await expect(button(page, "Regenerate")).toBeVisible();
    const step = page.locator(".tool");
    await liveAndReloaded(page, async () => {
      await expect(step.locator("summary")).toContainText(/rm scratch-1.*Failed.*Allowed by owner/);
      await step.locator("summary").click();
      await expect(step.locator("pre")).toHaveText([/rm scratch-1/, /FAILED/]);
    });
  });

  test("a cut result loads whole, also while its answer is still running", async ({ page, server }) => {
    // The simulated agent's results are short, so this marks one as cut on its way to the page.
    await page.routeWebSocket(/ws$/, (socket) => {
      socket.connectToServer().onMessage((frame) => {
        const event = JSON.parse(frame);
        const cut = event.type === "tool" && event.result && { result: "[…]", result_cut: true };
        socket.send(JSON.stringify({ ...event, ...cut }));
      });
    });
    await navigate(page, `#/c/${(await server.api("POST", "conversations", {})).id}`);
    await page.reload();
    await expect(button(page, "Share")).toBeVisible();
    await send(page, "tool=1 exit=1 approve=1 tokens=1");
    await expect(button(page, "Deny")).toBeVisible();
    await page.locator(".tool summary").first().click();
    await expect(page.locator(".tool .result")).toHaveText("[…]");
    await button(page, "Show the whole result").click();
    await expect(page.locator(".tool .result")).toContainText("FAILED");
  });
});

test("events build every kind of part in order", async ({ page, server }) => {
  // No simulated agent sends an image, so this test writes the events itself.
  const { id } = await server.api("POST", "conversations", {});
  let socket;
  let cursor = 2 ** 40;
  await page.routeWebSocket(/ws$/, (opened) => {
    socket = opened;
    opened.connectToServer();
  });
  await navigate(page, `#/c/${id}`);
  await page.reload();
  await expect(button(page, "Share")).toBeVisible();
  const message = { id: "m", turn: "t", author: "owner", status: "done", created_at: Date.now() };
  const step = { id: "call/1", name: "bash", preview: "cargo test", arguments: { command: "cargo test", timeout: 60 } };
  const decision = { outcome: "once", by: "owner" };
  const events = [
    { type: "started", message: { ...message, role: "user", text: "Run the tests" } },
    { type: "delta", text: "I will run them." },
    { type: "tool", ...step, status: "running" },
    { type: "notice", text: "The agent lost its session.", stored: true },
    { type: "image", url: PNG },
    { type: "delta", text: "One test fails." },
    { type: "tool", ...step, status: "failed", decision, result: "<b>start</b>\n[…]\nend", result_cut: true },
  ];
  for (const event of events)
    socket.send(JSON.stringify({ ...event, conversation_id: id, turn: "t", cursor: ++cursor }));
  await expect(parts(page)).toHaveText([
    "I will run them.",
    /cargo test.*Failed/,
    /lost its session/,
    "",
    "One test fails.",
  ]);
  await expect(page.getByRole("img", { name: "Image in the answer" })).toHaveJSProperty("naturalWidth", 8);
  await page.locator(".tool summary").click();
  await expect(page.locator(".tool pre")).toHaveText(["cargo test", "60", "<b>start</b> […] end"]);
  await checkScreen(page, "parts");
});
