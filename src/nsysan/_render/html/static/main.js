// Start the page, and send each click to whatever it concerns.

const articles = [...document.querySelectorAll(".run")];
const timelines = new Map();

async function drawRun(article) {
  const data = await timelineOf(article);
  if (article.hidden) return;
  if (timelines.has(article)) {
    timelines.get(article).overview.draw();
    timelines.get(article).draw();
  } else timelines.set(article, new Timeline(article.querySelector(".timeline"), data));
  const heat = article.querySelector("[data-heat]");
  if (heat) await drawHeat(heat);
  // It lies far below, so the timeline is shown first.
  if (data.steps) requestAnimationFrame(() => setTimeout(drawBudgets, 100, article, data));
}

function drawBudgets(article, data) {
  if (article.hidden) return;
  drawSteps(article.querySelector(".step-chart"), data.steps, (start, end) => {
    timelines.get(article).focus(start, end, 0.03);
    timelines.get(article).reveal();
  });
}

async function drawAll() {
  const heat = document.querySelector("main > div > [data-heat]");
  if (heat) await drawHeat(heat);
  const strips = document.querySelector(".strips");
  if (strips) drawStrips(strips, await Promise.all(articles.map(timelineOf)));
  for (const article of articles.filter((each) => !each.hidden)) await drawRun(article);
}

function showRun(index) {
  articles.forEach((article, i) => (article.hidden = i !== index));
  for (const tab of document.querySelectorAll(".tabs button")) {
    tab.setAttribute("aria-pressed", Number(tab.dataset.run) === index);
  }
  document.querySelector(".tabs").scrollIntoView();
  drawRun(articles[index]);
}

function act(event) {
  const heading = event.target.closest(".sortable th");
  if (heading) return sortBy(heading);
  const source = event.target.closest("[data-start], [data-find], [data-run], [data-scroll]");
  if (!source) return;
  const { start, end, find, run, scroll } = source.dataset;
  const article = source.closest(".run");
  if (run) return showRun(Number(run));
  if (scroll) return article.querySelector(scroll).scrollIntoView();
  const timeline = timelines.get(article);
  if (!timeline) return;
  timeline.find(find ?? "");
  if (start) timeline.focus(Number(start), Number(end));
  else timeline.showMatches();
  timeline.reveal();
}

async function startPage() {
  const root = document.documentElement;
  Object.assign(LABELS, await unpack(document.getElementById("tip").dataset.labels));
  await drawAll();
  addEventListener("themed", drawAll);
  document.addEventListener("click", act);
  document.addEventListener("keydown", (event) => {
    if (event.key === "Enter" && event.target.matches("tr")) act(event);
  });
  addEventListener("scroll", () => showTip(null, null));
  let resizing;
  addEventListener("resize", () => {
    clearTimeout(resizing);
    resizing = setTimeout(drawAll, 100);
  });
  root.dataset.ready = "true";
}

startPage();
