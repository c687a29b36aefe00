// Click every link, and tell where each led. In one call, as a round trip for each would take minutes.
async () => {
  const frame = () => new Promise(requestAnimationFrame);
  const shown = (selector) => document.querySelector(`.run:not([hidden]) ${selector}`);
  const runs = [...document.querySelectorAll(".run")];
  const clickable = "main :is(a, tr[tabindex], button:not(.copy, th *, .timeline *))";
  const visits = [];
  await Promise.all(runs.map(timelineOf));
  for (const link of document.querySelectorAll(clickable)) {
    const home = link.closest(".run");
    if (home?.hidden) document.querySelectorAll(".tabs button")[runs.indexOf(home)].click();
    while (home?.hidden) await frame();
    for (let up = link; (up = up.parentElement.closest("details:not([open]):has(details)")); ) up.open = true;
    const says = (link.querySelector(".linked") ?? link.querySelector(".name") ?? link).cloneNode(true);
    says.querySelectorAll("small").forEach((aside) => aside.remove());
    link.focus();
    link.click();
    await frame();
    await frame();
    const [focus, plot] = [document.activeElement, shown(".lanes")];
    const { x, y, height } = focus.getBoundingClientRect();
    const top = Math.max(y, focus.closest(".run") && document.querySelector(".tabs")?.getBoundingClientRect().bottom || 0);
    const outline = plot?.layout.shapes.find(({ type }) => type === "rect");
    visits.push({
      ...link.dataset,
      says: says.textContent.trim(),
      cells: [...(link.cells ?? [])].map((cell) => cell.textContent.trim()),
      isTab: Boolean(link.closest(".tabs")),
      home: runs.indexOf(home) + 1,
      landed: runs.findIndex((run) => !run.hidden) + 1,
      label: shown(".of-run")?.textContent,
      focused: focus.closest("[data-place]")?.dataset.place,
      inSight: focus.contains(document.elementFromPoint(x + 9, Math.min(top + 9, y + height - 1))),
      text: focus.textContent.slice(0, 300),
      chosen: focus.dataset.flame,
      caption: link.closest(".heat")?.querySelector("[data-caption]:not([hidden])").textContent,
      span: plot?.layout.xaxis.range,
      outline: outline && [outline.x0, outline.x1],
      matches: shown(".matches")?.value,
      drawn: plot?.data.at(-1).text,
    });
  }
  return visits;
}
