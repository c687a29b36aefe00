// Start the page, and show the place that the address names.

const articles = all(".run");
const timelines = new Map();
const upToDate = new Set(); // what is drawn for this width and theme
const reading = new Reading();
const address = new Address(comeBack, () => reading.snapshot());
let place = {};

function shownRun() {
  return articles.find((article) => !article.hidden);
}

function currentPlace() {
  return { ...place, ...timelines.get(shownRun())?.place() };
}

function jump(to, arrive) {
  to = { ...to, toggled: toggledFolds() };
  address.note(to, true);
  return visit(to, arrive);
}

// By reload, Back or a pasted link. Only the last has no state.
function comeBack(to, state) {
  toggleFolds(to.toggled);
  return visit(to, state && (() => reading.resume(state)));
}

// `arrive` scrolls to the place once it is drawn, if that is not to be by its `at`.
async function visit(to, arrive) {
  const article = articles[to.run - 1] ?? articles[0];
  const mine = (place = { ...to, run: document.querySelector(".tabs") ? String(articles.indexOf(article) + 1) : null });
  for (const each of articles) each.hidden = each !== article;
  for (const tab of document.querySelectorAll(".tabs button")) {
    tab.setAttribute("aria-pressed", tab.dataset.run === place.run);
  }
  await drawShown();
  if (place !== mine) return;
  timelines.get(article)?.restore(to);
  if (arrive) arrive();
  else if (to.at) landOn(article, to.at);
  address.soon();
}

async function drawShown() {
  const article = shownRun();
  for (const card of document.querySelectorAll("[data-heat]")) {
    if (card.offsetParent) await drawHeat(card, place.heat);
  }
  const strips = document.querySelector(".strips");
  if (strips && !upToDate.has(strips)) {
    upToDate.add(strips);
    drawStrips(strips, await Promise.all(articles.map(timelineOf)));
  }
  if (!article) return;
  const data = await timelineOf(article);
  showFlames(article, place.flame ?? "");
  if (article.hidden || upToDate.has(article)) return;
  upToDate.add(article);
  if (timelines.has(article)) timelines.get(article).redraw();
  else timelines.set(article, new Timeline(article.querySelector(".timeline"), data, place, noteMove));
  // It lies far below, so the timeline is shown first.
  if (data.steps) requestAnimationFrame(() => setTimeout(drawBudgets, 100, article, data));
}

function noteMove(isJump) {
  place.at = "timeline";
  address.note(currentPlace(), isJump);
}

function noteFold({ target: fold }) {
  if (toggledFolds() === (place.toggled ?? "")) return;
  place.toggled = toggledFolds();
  if (fold.open && fold.querySelector("summary").matches(":focus")) place.at = fold.closest("[data-place]")?.dataset.place;
  reading.look();
  address.amend(currentPlace());
}

function drawBudgets(article, data) {
  if (article.hidden) return upToDate.delete(article);
  drawSteps(article.querySelector(".step-chart"), data.steps, (start, end) => {
    followLink({ start: String(start), end: String(end), gpu: data.device, step: true });
  });
}

function redraw() {
  upToDate.clear();
  return drawShown();
}

async function startPage() {
  Object.assign(LABELS, await unpack(document.getElementById("tip").dataset.labels));
  await address.follow();
  addEventListener("themed", redraw);
  document.addEventListener("click", act);
  document.addEventListener("toggle", noteFold, true);
  document.addEventListener("keydown", (event) => {
    if (event.key === "Enter" && event.target.matches("tr")) act(event);
  });
  addEventListener("scroll", () => showTip(null, null));
  let resizing;
  addEventListener("resize", () => {
    if (innerWidth === reading.width) return reading.measureTabs();
    reading.goTo(reading.anchor);
    clearTimeout(resizing);
    resizing = setTimeout(() => redraw().then(() => reading.goTo(reading.anchor)), 100);
  });
  document.documentElement.dataset.ready = "true";
}

startPage();
