// Zoom a flame graph to one box, whose id is its path: "host_sync-0.0.2".

function showFlames(article, chosen) {
  const within = (inner, outer) => `${inner}.`.startsWith(`${outer}.`);
  for (const graph of article.querySelectorAll(".flame")) {
    const boxes = [...graph.querySelectorAll("button")];
    const zoomed = boxes.some((box) => box.dataset.flame === chosen);
    for (const { dataset, parentElement: column } of boxes) {
      const above = zoomed && within(chosen, dataset.flame);
      column.hidden = zoomed && !above && !within(dataset.flame, chosen);
      column.classList.toggle("above", above);
      column.classList.toggle("chosen", dataset.flame === chosen);
    }
  }
  article.querySelector(".flames .unzoom")?.toggleAttribute("hidden", !article.querySelector(".flame .chosen"));
}

document.addEventListener("mousemove", (event) => {
  const box = event.target.closest?.(".flame button");
  if (box) showTip(event, [...box.children].map((part) => part.textContent));
});
document.addEventListener("mouseout", (event) => event.target.closest?.(".flame") && showTip(null, null));
