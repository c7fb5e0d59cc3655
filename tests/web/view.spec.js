// The view mechanism by itself: what survives an update, and what an update skips.

import { expect, test } from "./support.js";

/**
 * Mounts `view(state, describe)` in a fresh container, and returns a function that changes the state and draws.
 * The view runs in the browser, so it can use nothing from this file.
 */
async function mountView(page, initialState, view) {
  await page.evaluate(`(async () => {
    const describe = await import("/assets/view/describe.js");
    const { mount, drawNow } = await import("/assets/view/draw.js");
    const container = Object.assign(document.createElement("div"), { id: "subject" });
    document.body.replaceChildren(container);
    window.state = ${JSON.stringify(initialState)};
    window.update = (change) => drawNow(Object.assign(window.state, change));
    const view = ${view};
    mount(container, () => view(window.state, describe));
  })()`);
  return (change) => page.evaluate((given) => window.update(given), change);
}

test("focus, caret, typed text, scroll and an open details survive any reordering of a keyed list", async ({
  page,
}) => {
  const update = await mountView(page, { ids: ["a", "b", "c"] }, ({ ids }, { h }) =>
    ids.map((id) =>
      h(
        "section",
        { key: id, id },
        h("input", { initial: id }),
        h("details", {}, h("summary", {}, id)),
        h("div", { style: { height: "40px", overflow: "auto" } }, h("p", { style: { height: "400px" } })),
      ),
    ),
  );
  await page.locator("#a summary").click();
  await page.locator("#a div").evaluate((element) => element.scrollTo(0, 120));
  await page.locator("#a input").fill("kept");
  await page.locator("#b input").fill("typed");
  await page.keyboard.press("ArrowLeft");
  for (const order of ["bac", "cab", "xabc", "cbxa", "ab", "ba"]) {
    await update({ ids: [...order] });
    expect(await page.locator("section").evaluateAll((all) => all.map(({ id }) => id).join(""))).toBe(order);
    await expect(page.locator("#b input")).toBeFocused();
    await expect(page.locator("#a input")).toHaveValue("kept");
    await expect(page.locator("#a details")).toHaveJSProperty("open", true);
    await expect(page.locator("#a div")).toHaveJSProperty("scrollTop", 120);
  }
  await page.keyboard.type("_");
  await expect(page.locator("#b input")).toHaveValue("type_d");
});

test("a selection survives while its text grows and siblings appear, and markup stays text", async ({ page }) => {
  const update = await mountView(page, { text: "one two", before: [] }, ({ text, before }, { h }) => [
    before.map((item) => h("p", {}, item)),
    before.length > 0 && h("p", {}, "conditional"),
    h("p", { id: "text" }, text),
  ]);
  await page
    .locator("#text")
    .evaluate(({ firstChild }) => getSelection().setBaseAndExtent(firstChild, 0, firstChild, 3));
  await update({ text: "one two <b>three</b>", before: ["x", "y"] });
  expect(await page.evaluate(() => getSelection().toString())).toBe("one");
  await expect(page.locator("p")).toHaveText(["x", "y", "conditional", "one two <b>three</b>"]);
});

test("a controlled value follows the state without moving the caret", async ({ page }) => {
  const update = await mountView(page, { text: "ad" }, (state, { h }) =>
    h("input", { value: state.text, input: ({ target }) => (state.text = target.value) }),
  );
  await page.locator("input").press("End");
  await page.keyboard.press("ArrowLeft");
  await page.keyboard.type("bc");
  await expect(page.locator("input")).toHaveValue("abcd");
  await update({ text: "" });
  await expect(page.locator("input")).toHaveValue("");
});

test("a memo runs only when an input changes or an event happens in it, and a component keeps its state", async ({
  page,
}) => {
  const update = await mountView(page, { label: "a", isShown: true, runs: 0 }, (state, { h, memo, component }) => {
    window.counter ??= component((self) => {
      let clicks = 0;
      self.signal.addEventListener("abort", () => (state.wasRemoved = true));
      return ({ label }) => h("button", { click: () => clicks++ }, `${label} ${clicks}`);
    });
    const view = () => {
      state.runs++;
      return window.counter({ label: state.label });
    };
    return h("div", { tabindex: 0, id: "region" }, state.isShown && memo([state.label], view));
  });
  await update({ unrelated: 1 });
  expect(await page.evaluate(() => window.state.runs)).toBe(1);
  await page.getByRole("button", { name: "a 0" }).click();
  await update({ label: "b" });
  await expect(page.getByRole("button")).toHaveText("b 1");
  await update({ isShown: false });
  expect(await page.evaluate(() => window.state)).toMatchObject({ runs: 3, wasRemoved: true });
  await expect(page.locator("#region")).toBeFocused();
});

test("a view that throws keeps its last output, and the rest of the page is still drawn", async ({
  page,
  expectedErrors,
}) => {
  expectedErrors.push(/toUpperCase/);
  const update = await mountView(page, { first: "a", second: "b" }, ({ first, second }, { h, memo }) => [
    memo([first], () => h("p", {}, first.toUpperCase())),
    h("p", {}, second),
  ]);
  await update({ first: null, second: "c" });
  await expect(page.locator("p")).toHaveText(["A", "c"]);
});
