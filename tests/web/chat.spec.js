// Talking to a model: streaming, versions, attachments, threads and rendering.

import { readFile } from "node:fs/promises";
import {
  answers,
  button,
  checkScreen,
  chooseFromMenu,
  clipboard,
  composer,
  conversationId,
  expect,
  send,
  sendAndWait,
  test,
} from "./support.js";

const CODE = `fn pause(attempt: u32) -> Duration {
    // Full jitter spreads the retries out.
    let ceiling = 250 * 2_u64.pow(attempt.min(5));
    Duration::from_millis(rand::random_range(0..ceiling))
}`;
const RICH = `Use **exponential backoff with jitter**. Attempt $n$ waits a random time of up to $t_n = t_0 \\cdot 2^n$.

| Attempt | Longest wait | Mean wait |
| --- | ---: | ---: |
| 1 | 500 ms | 250 ms |
| 5 | 8 s | 4 s |

\`\`\`rust
${CODE}
\`\`\`

The expected total over $k$ attempts is

$$\\sum_{n=1}^{k} \\frac{t_n}{2} = t_0 (2^k - 1)$$
`;
const PNG = "iVBORw0KGgoAAAANSUhEUgAAAAgAAAAICAIAAABLbSncAAAAEklEQVR4nGP4z8CAFWEXHbQSACj/P8Fu7N9hAAAAAElFTkSuQmCC";

test("an answer streams with a timer, thinking, a table, code that can be copied, math and its usage", async ({
  page,
  model,
  server,
}) => {
  for (const title of [
    "Plan the move to PostgreSQL 18",
    "Why is the nightly build slow?",
    "Draft the incident review",
  ]) {
    await server.runTurn((await server.api("POST", "conversations", {})).id, title);
  }
  await checkScreen(page, "new");
  const asked = model.next();
  await send(page, "How should our client retry a failed request?");
  await expect(page.locator("main")).toContainText(/Waiting for acme\s*0:01/);
  await expect(page).toHaveURL(/#\/c\/\w{26}$/);
  await expect(page.getByRole("navigation").getByLabel("Running")).toBeVisible();
  const answer = await asked;
  answer.think("Retries must not arrive together.");
  await page.getByText("Thinking…").click();
  await expect(page.getByText("Retries must not arrive together.")).toBeVisible();
  await page.getByText("Thinking…").click();
  answer.write(RICH);
  await expect(page.getByRole("cell", { name: "250 ms" })).toBeVisible();
  await expect(page.locator("pre .keyword").first()).toHaveText("fn");
  await expect(page.locator("math mfrac")).toBeVisible();
  answer.end();
  await expect(page.locator(".usage")).toContainText("1.2K in · 340 out");
  await expect(page.getByRole("navigation").getByLabel("Running")).toBeHidden();
  await checkScreen(page, "chat");
  await button(page, "Copy code").click();
  expect(await clipboard(page)).toBe(CODE);
  await button(page, "Copy answer").click();
  expect(await clipboard(page)).toBe(RICH);
});

test("a growing answer is never rendered again from its start, and ends as it would have whole", async ({
  page,
  model,
}) => {
  const rendered = [];
  page.on("request", (request) => request.url().endsWith("/render") && rendered.push(request.postDataJSON()));
  const asked = model.next();
  await send(page, "Go");
  const answer = await asked;
  for (let number = 0; number < 12; number++) {
    answer.write(`Paragraph **${number}**.\n\n`);
    await expect(answers(page).locator("strong").last()).toHaveText(String(number));
  }
  answer.write("```python\n");
  for (let number = 0; number < 60; number++) {
    answer.write(`x = ${number}\n`);
    await expect(page.locator("pre")).toContainText(`x = ${number}`);
  }
  expect(rendered.filter(({ texts }) => texts[0].includes("**0**")).length).toBeLessThan(3);
  expect(rendered.filter(({ texts }) => texts[0].includes("x = 0")).length).toBeLessThan(25);
  answer.end("```\n\nSee [it][1].\n\n[1]: https://example.com/");
  await expect(answers(page).getByRole("link", { name: "it" })).toBeVisible();
  await expect(button(page, "Regenerate")).toBeVisible();
  const html = await answers(page).innerHTML();
  await page.reload();
  await expect.poll(() => answers(page).innerHTML()).toBe(html);
});

test("messages queue behind an answer, can be withdrawn, and run when it is stopped", async ({ page, model }) => {
  const asked = model.next();
  await send(page, "First");
  (await asked).write("Half an");
  await send(page, "Second");
  await send(page, "Third");
  await expect(page.getByText("Queued")).toHaveCount(2);
  await checkScreen(page, "queue");
  await button(page, "Withdraw").first().click();
  await expect(page.getByText("Withdrawn")).toBeVisible();
  await button(page, "Stop").click();
  await expect(page.getByText("Stopped.", { exact: true }).first()).toBeVisible();
  await expect(answers(page).locator("visible=true")).toHaveText(["Half an", "Noted."]);
  expect(JSON.stringify(model.requests)).not.toContain("Second");
});

test("regenerating and editing keep every version, and a fork and an export have the current one", async ({
  page,
  model,
}) => {
  model.say("One", "Two", "Three");
  await sendAndWait(page, "Count");
  await button(page, "Regenerate").click();
  await expect(answers(page)).toHaveText("Two");
  await button(page, "Edit").click();
  await page.getByLabel("New wording").fill("Count on");
  await checkScreen(page, "edit");
  await page.keyboard.press("Enter");
  await expect(answers(page)).toHaveText("Three");
  await expect(page.locator(".versions")).toHaveText("3 / 3");
  await button(page, "Previous version").click();
  await expect(answers(page)).toHaveText("Two");

  const original = conversationId(page);
  await button(page, "Fork from here").click();
  await expect.poll(() => conversationId(page)).not.toBe(original);
  await expect(answers(page)).toHaveText("Two");
  const download = page.waitForEvent("download");
  await chooseFromMenu(page, "More", "Export as Markdown");
  expect(await readFile(await (await download).path(), "utf8")).toContain("Two");
});

test("a conversation can be renamed, found and deleted", async ({ page, model, server }) => {
  await server.runTurn((await server.api("POST", "conversations", {})).id, "Other");
  model.say("A zebra crossing");
  await sendAndWait(page, "Stripes");
  await chooseFromMenu(page, "More", "Rename");
  await page.getByLabel("Title").fill("Roads");
  await page.keyboard.press("Enter");
  await expect(page.getByRole("heading", { level: 1 })).toHaveText("Roads");
  const listed = page.getByRole("navigation").getByRole("listitem");
  await expect(listed).toHaveText(["Roads", "Other"]);
  await expect.poll(async () => (await server.api("GET", "conversations?q=zebra")).conversations.length).toBe(1);
  await page.keyboard.press("Control+k");
  await page.keyboard.type("ZEBRA");
  await expect(listed).toHaveText(["Roads"]);
  await chooseFromMenu(page, "More", "Delete");
  await button(page, "Delete").click();
  await expect(page.getByText("Nothing matches.")).toBeVisible();
});

test("a choice is a button that sends itself", async ({ page, model }) => {
  model.say('Both work.\nCHOICE_REQUEST: {"question": "Which first?", "choices": ["Fix the tests", "Write the docs"]}');
  await sendAndWait(page, "What now?");
  await checkScreen(page, "choices");
  await button(page, "Write the docs").click();
  await expect(answers(page)).toHaveText(["Both work.", "Noted."]);
  expect(model.requests[1].messages.at(-1).content).toBe("Write the docs");
  await expect(button(page, "Fix the tests")).toBeDisabled();
});

test("a cut answer offers to continue, and a failure says what to do", async ({ page }) => {
  await page.getByLabel("Model").selectOption("sim (simulator)");
  await sendAndWait(page, "tokens=3 truncate=2");
  await expect(page.getByText("This answer was cut short.")).toBeVisible();
  await button(page, "Continue").click();
  await expect(answers(page).nth(1)).toContainText("t7 t8 t9");
  await sendAndWait(page, "fail=auth");
  await expect(page.locator(".failure")).toContainText("api_key");
  await expect(button(page, "Try again")).toBeVisible();
  await checkScreen(page, "failure");
});

test("pasted, dropped and chosen files become chips, outlive a reload, and reach the model", async ({
  page,
  model,
}) => {
  await composer(page).evaluate((box, png) => {
    const carrying = (file) => {
      const transfer = new DataTransfer();
      transfer.items.add(file);
      return transfer;
    };
    const image = new File([Uint8Array.from(atob(png), (byte) => byte.charCodeAt(0))], "square.png", {
      type: "image/png",
    });
    box.dispatchEvent(new ClipboardEvent("paste", { clipboardData: carrying(image) }));
    const notes = new File(["\ufeffcafé notes"], "notes.txt");
    box.dispatchEvent(new DragEvent("drop", { dataTransfer: carrying(notes), bubbles: true }));
  }, PNG);
  const printer = await page.context().newPage();
  await printer.setContent("Quarterly figures");
  await page.locator("input[type=file]").setInputFiles([
    { name: "report.pdf", mimeType: "application/pdf", buffer: await printer.pdf() },
    { name: "spare.txt", mimeType: "text/plain", buffer: Buffer.from("spare") },
    { name: "tool.bin", mimeType: "application/octet-stream", buffer: Buffer.from([0, 255, 1]) },
  ]);
  await printer.close();
  await expect(page.getByRole("alert")).toContainText("“tool.bin” is not an image, a PDF or UTF-8 text");
  await button(page, "Remove spare.txt").click();
  await page.reload();
  await expect(page.locator(".composer .chip")).toHaveText(["square.png", "notes.txt", "report.pdf"]);
  await checkScreen(page, "attaching");
  await sendAndWait(page, "Read these");
  await expect(page.getByRole("img", { name: "Attached image" })).toHaveJSProperty("naturalWidth", 8);
  await expect(page.locator(".user-message .chip")).toHaveText(["notes.txt", "report.pdf"]);
  for (const part of ["café notes", "Quarterly figures", PNG]) expect(JSON.stringify(model.requests)).toContain(part);
});

test("timestamps in notes on a video link to it", async ({ page, model }) => {
  await chooseFromMenu(page, "Attach", "Text or a video's transcript");
  await page.getByLabel("Kind").selectOption("video");
  await page.getByLabel("Title").fill("A talk");
  await page.getByLabel("Address").fill("https://www.youtube.com/watch?v=abc");
  await page.getByLabel("Text", { exact: true }).fill("[01:05] Hello");
  await button(page.getByRole("dialog"), "Attach").click();
  await expect(page.getByRole("dialog")).toBeHidden();
  model.say("## Opening [01:05]\n\nNot a[0:23] or `[0:24]`.");
  await sendAndWait(page, "Notes, please");
  await expect(answers(page).getByRole("link")).toHaveAttribute("href", "https://www.youtube.com/watch?v=abc&t=65");
});

test("selected text opens a thread beside the answer, which closing stops and a chip reopens", async ({
  page,
  model,
}) => {
  model.say("Add jitter to the wait.\n\nThen cap it.");
  await sendAndWait(page, "How do I retry?");
  await page.getByText("Add jitter to the wait.", { exact: true }).selectText();
  await button(page, "Ask about this").click();
  const thread = page.getByRole("region", { name: "Detail thread" });
  const asked = model.next();
  await thread.getByRole("textbox").fill("Why?");
  await page.keyboard.press("Enter");
  (await asked).write("So that clients **spread out**");
  await expect(thread.locator("strong")).toHaveText("spread out");
  expect(JSON.stringify(model.requests[1])).toMatch(/> Add jitter to the wait/);
  await checkScreen(page, "thread");
  await button(page, "Close thread").click();
  await expect(answers(page)).toHaveCount(1);
  await page.getByRole("link", { name: "Why?" }).click();
  await expect(thread).toContainText("Stopped.");
});

test("hostile Markdown runs nothing, loads nothing and leads nowhere unsafe", async ({ page, model }) => {
  model.say(
    [
      "<script>window.pwned = 1</script>",
      '<img src="https://example.com/a" onerror="window.pwned = 1"> <iframe src="/"></iframe>',
      "![leak](https://example.com/b?secret) [run](javascript:window.pwned=1) [in](/api/me) [out](https://example.com/)",
      '<button class="primary">Allow once</button> <style>* { display: none }</style>',
      "$\\operatorname{<img src=x onerror=alert(1)>}$ $\\color{red} x$ $\\begin{aligned} a &= b \\end{aligned}$",
      "```sh\nls \u202e# rm\n```",
    ].join("\n\n"),
  );
  await sendAndWait(page, "<img src=x onerror=alert(1)>");
  await expect(answers(page).locator("mark")).toHaveText("U+202E");
  await expect(answers(page)).toContainText("<script>window.pwned = 1</script>");
  await expect(page.locator("article").locator("script, img, iframe, style, [style], button.primary")).toHaveCount(0);
  const links = answers(page).locator("a[href]");
  for (const link of await links.all()) {
    await expect(link).toHaveAttribute("href", /^https:\/\/example\.com/);
    await expect(link).toHaveAttribute("rel", /noopener noreferrer/);
  }
  await expect(links.last()).toHaveText("out");
  await answers(page).getByText("run").click();
  expect(await page.evaluate(() => window.pwned)).toBeUndefined();
  await checkScreen(page, "hostile");
});
