// Uses the web page in Chromium, as a reader would.
// Usage: page.cjs SCENARIO URL PATHPROBE

const assert = require("node:assert/strict");
const { execFileSync } = require("node:child_process");
const { chromium } = require("playwright-core");

const HOSTILE = '<img src=x onerror="window.owned=1"></div><script>window.owned=1</script>';
const [scenario, url, program] = process.argv.slice(2);
const { origin } = new URL(url);

const pathprobe = (line) => execFileSync(program, line.split(" "), { encoding: "utf8", stdio: "pipe" });
const sees = (page, text) => page.getByText(text).first().waitFor();
const hasRows = (page, count) => page.waitForFunction((it) => document.querySelectorAll("tbody tr").length === it, count);

async function isInert(page) {
  const found = await page.evaluate(() => [window.owned, document.querySelectorAll("body img[src=x], body script").length]);
  assert.deepEqual(found, [undefined, 0]);
}

async function findsAndReads(page) {
  await hasRows(page, 50);
  await page.getByRole("button", { name: "Show older" }).click();
  await hasRows(page, 62);
  await page.keyboard.press("/");
  await page.keyboard.type("no such words");
  await sees(page, "No pathway matches");
  await page.getByRole("searchbox").fill("C-60");
  await hasRows(page, 1);
  assert.equal(page.url(), `${origin}/#/pathways?q=C-60`);
  for (const key of ["Escape", "j", "Enter"]) await page.keyboard.press(key);
  await sees(page, "✓ verified");
  assert.equal(await page.locator("summary .critical").count(), 4);
  for (const key of ["j", "j", "j", "Enter"]) await page.keyboard.press(key);
  await page.locator(".detail .message", { hasText: "Holder-60-Lindqvist" }).waitFor();

  const other = await page.context().newPage();
  await other.goto(page.url());
  await other.locator(".detail .message", { hasText: "Holder-60-Lindqvist" }).waitFor();
  await other.close();

  await page.keyboard.press("2");
  await page.getByRole("button", { name: "intake to assessor: handoff" }).focus();
  await sees(page, "the earlier step's output is in the later one's input");
  await page.keyboard.press("3");
  await page.getByText(HOSTILE, { exact: true }).waitFor();
  await isInert(page);
}

async function exportsEvidence(page) {
  await page.keyboard.press("6");
  for (const name of ["Bundle", "HTML"]) {
    const saved = page.waitForEvent("download");
    await page.getByRole("button", { name }).click();
    await (await saved).saveAs(`saved.${name.toLowerCase()}`);
  }
  assert.equal(JSON.parse(pathprobe("verify saved.bundle --json")).steps, 4);
  pathprobe("export --format html --outcome error --out failed.html");
  for (const name of ["saved", "failed"]) {
    const report = await page.context().newPage();
    await report.goto(`file://${process.cwd()}/${name}.html`);
    await report.getByText(HOSTILE, { exact: true }).first().waitFor();
    await sees(report, "Verified: this pathway");
    await isInert(report);
    await report.setViewportSize({ width: 680, height: 960 });
    await report.emulateMedia({ media: "print" });
    assert.equal(await report.evaluate(() => document.documentElement.scrollWidth), 680, "it fits the paper");
    await report.close();
  }
}

async function keepsMarkupAsText(page) {
  await page.goto(`${origin}/#/pathways?outcome=error`);
  await hasRows(page, 1);
  await sees(page, HOSTILE);
  await page.locator("tbody a").click();
  for (const [tab, shown] of [["Waterfall", HOSTILE], ["Agents", "Nothing passed"], ["Messages", "Hello"], ["Findings", /Caused by .* at #1/], ["Logs", "No log line"]]) {
    await page.getByRole("link", { name: tab }).click();
    await sees(page, shown);
    await isInert(page);
  }
}

async function followsTheStore(page) {
  await page.keyboard.press("p");
  await hasRows(page, 50);
  pathprobe("import later.pcap --config claims.toml");
  await page.locator("tbody tr").first().getByText("C-70").waitFor();
  await page.keyboard.press("c");
  await page.getByRole("heading", { name: "intake → assessor" }).waitFor();
  assert.equal(await page.locator(".trend circle").count(), 12);
  await isInert(page);
  await page.keyboard.press("v");
  await sees(page, "246 of 246 steps");

  const background = () => page.evaluate(() => getComputedStyle(document.body).backgroundColor);
  assert.equal(await background(), "rgb(255, 255, 255)");
  await page.keyboard.press("t");
  await page.reload();
  assert.equal(await background(), "rgb(20, 23, 28)");
}

async function saysWhatIsWrong(page) {
  await page.goto(`${origin}/#/pathways/ffffffffffffffff`);
  await sees(page, "no pathway or step has an id");
  await page.goto(`${origin}/#/pathways?since=soon`);
  await sees(page, "write a time like");
  const stranger = await page.context().browser().newPage();
  await stranger.goto(`${origin}/#/coverage`);
  await stranger.getByLabel("Token").fill("wrong");
  await stranger.keyboard.press("Enter");
  await sees(stranger, "That token was refused");
  await stranger.getByLabel("Token").fill(url.split("=")[1]);
  await stranger.keyboard.press("Enter");
  await sees(stranger, "What was not captured");
  // A name that leads to loopback, as in DNS rebinding.
  assert.equal((await stranger.goto(origin.replace("127.0.0.1", "rebound.test"))).status(), 403);
}

async function marksLoss(page) {
  await page.locator("tbody a").click();
  await page.locator("summary").click();
  const track = page.locator(".detail .track");
  await track.locator(".loss").first().waitFor();
  const box = await track.boundingBox();
  const ticks = (await track.locator("path").getAttribute("d")).match(/(?<=M)[\d.]+/g).map((it) => box.x + (it / 1000) * box.width);
  assert.equal(ticks.length, 60);
  const losses = await Promise.all((await track.locator(".loss").all()).map((it) => it.boundingBox()));
  const among = losses.filter(({ x }) => ticks[0] < x && x < ticks.at(-1));
  assert.ok(among.length > 0);
  for (const { x, width } of among) assert.ok(!ticks.some((tick) => x + 2 < tick && tick < x + width - 2), "no token comes during a loss");
}

(async () => {
  const args = ["--host-resolver-rules=MAP rebound.test 127.0.0.1"];
  const browser = await chromium.launch({ executablePath: "/usr/bin/chromium", args });
  const [context, troubles] = [await browser.newContext(), []];
  context.on("weberror", (error) => troubles.push(error.error().message));
  context.on("console", (line) => /Content Security|Trusted/.test(line.text()) && troubles.push(line.text()));
  context.on("request", (request) => [origin, "file:", "blob:"].some((it) => request.url().startsWith(it)) || troubles.push(request.url()));
  const page = await context.newPage();
  await page.goto(url);
  const parts = { claims: [findsAndReads, exportsEvidence, keepsMarkupAsText, followsTheStore, saysWhatIsWrong], loss: [marksLoss] };
  for (const part of parts[scenario]) await part(page);
  assert.deepEqual(troubles, []);
  await browser.close();
  console.log(`${scenario} passed`);
})();
