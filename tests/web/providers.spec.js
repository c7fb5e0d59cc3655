// Providers in the settings and the picker.

import { answers, button, checkScreen, expect, navigate, sendAndWait, test } from "./support.js";

test("a ping tries a provider, puts it first in the picker, and makes it the default once", async ({ page }) => {
  await expect(page.locator("option:checked")).toHaveText("acme · large");
  await navigate(page, "#/settings/providers");
  await button(page.getByRole("group", { name: "acme" }), "Ping").click();
  await expect(page.getByText(/Answered in \d+ ms/)).toBeVisible();
  await checkScreen(page, "providers");
  await page.getByRole("tab", { name: "LLMs" }).press("ArrowRight");
  await expect(button(page, "Ping")).toBeHidden();
  await page.getByText("coder").click();
  await button(page, "Ping").click();
  await expect(page.getByText(/Answered in \d+ ms/)).toBeVisible();
  await checkScreen(page, "agents");
  await navigate(page, "#/");
  await expect(page.locator("option")).toHaveText([
    "acme · large",
    "acme · small",
    "sim (simulator)",
    "coder (agent)",
    /coder · /,
  ]);
  await expect(page.locator("option:checked")).toHaveText("acme · large");
  const stored = page.waitForResponse("**/providers/default");
  await page.getByLabel("Model").selectOption("acme · small");
  await stored;
  await page.reload();
  await expect(page.locator("option:checked")).toHaveText("acme · small");
});

test.describe("on a first run", () => {
  test.use({ config: "" });

  test("the page says that it has only the simulator, and leads to a real provider", async ({ page, model }) => {
    await expect(page.getByText("Only the simulator is connected.")).toBeVisible();
    await checkScreen(page, "first-run");
    await page.getByRole("link", { name: "Add a real provider" }).click();
    await page.getByLabel("Start from").selectOption("");
    await page.getByLabel("Name", { exact: true }).fill("mine");
    await page.getByLabel("Base URL").fill(model.url);
    model.next().then(({ response }) => response.writeHead(401).end('{"error": {"message": "Bad key"}}'));
    await button(page, "Add and ping").click();
    await expect(page.getByRole("dialog").getByRole("alert")).toContainText("did not answer");
    await checkScreen(page, "add-provider");
    await page.getByLabel("API key").fill("a-key");
    await button(page, "Add and ping").click();
    await expect(page.locator(".picker option:checked")).toHaveText("mine · large");
    await sendAndWait(page, "Hello");
    await expect(answers(page)).toHaveText("Noted.");

    await navigate(page, "#/settings/providers");
    await button(page, "Change key").click();
    await page.getByLabel("API key").fill("another-key");
    const changed = page.waitForResponse("**/providers/mine");
    await button(page, "Save").click();
    expect([(await changed).status(), (await changed).request().postDataJSON()]).toEqual([
      204,
      { api_key: "another-key" },
    ]);
    await button(page, "Remove").click();
    await button(page.getByRole("dialog"), "Remove").click();
    await expect(page.getByRole("group", { name: "mine" })).toBeHidden();
    await page.getByRole("link", { name: "Hello" }).click();
    await expect(page.locator(".picker option:checked")).toHaveText("mine · large (not available)");
  });
});
