// The map of ranks by steps.

const heats = new Map();

async function drawHeat(card, wanted) {
  if (!heats.has(card)) heats.set(card, unpack(card.dataset.heat));
  const heat = await heats.get(card);
  const tones = { waiting: heat.tone, compute: "compute", length: "bar" };
  const measure = Object.hasOwn(tones, wanted) ? wanted : "waiting";
  const chart = card.querySelector(".heat-map");
  if (upToDate.has(card) && card.dataset.shown === measure) return;
  upToDate.add(card);
  card.dataset.shown = measure;
  for (const button of card.querySelectorAll("[data-measure]")) {
    button.setAttribute("aria-pressed", button.dataset.measure === measure);
  }
  for (const caption of card.querySelectorAll("[data-caption]")) caption.hidden = caption.dataset.caption !== measure;
  const z = heat[measure];
  const zmax = Math.max(...z.map((row) => Math.max(...row)), 1);
  const { tickvals, ticktext } = timeAxis(zmax, 4);
  const spaced = (names, count, always = -1) => {
    const every = Math.ceil(names.length / count);
    const shown = (i) => i === always || (i % every === 0 && (always < 0 || Math.abs(i - always) >= every));
    const text = (i) => plain(cutToFit(names[i], 150) || names[i]);
    const tickvals = [...names.keys()].filter(shown);
    const ticktext = tickvals.map((i) => (i === always ? `<b>${text(i)}, straggler</b>` : text(i)));
    return { ...axisLook(), showgrid: false, automargin: true, tickvals, ticktext };
  };
  const gap = heat.steps.length <= 60 && heat.ranks.length <= 32 ? 2 : 0;
  const trace = {
    type: "heatmap", z, zmin: 0, zmax, xgap: gap, ygap: gap, hoverinfo: "none",
    colorscale: [[0, color("sunken")], [1, color(tones[measure])]],
    colorbar: { thickness: 8, outlinewidth: 0, ypad: 0, tickvals, ticktext },
  };
  const layout = {
    ...baseLayout(chart),
    height: clamp(heat.ranks.length * 40 + 30, 140, 520),
    margin: { l: 0, r: 0, t: 8, b: 22 },
    xaxis: { ...spaced(heat.steps, clamp(chart.clientWidth / 130, 2, 6)), tickangle: 0 },
    yaxis: { ...spaced(heat.ranks, 24, heat.ranks.indexOf(heat.straggler)), autorange: "reversed", ticklabelstandoff: 6 },
  };
  const first = !chart.data;
  Plotly.react(chart, [trace], layout, PLOT_CONFIG);
  if (!first) return;
  chart.on("plotly_hover", ({ event, points: [{ x, y }] }) => {
    showTip(event, [
      `${heat.ranks[y]} · ${heat.steps[x]}`,
      `Step length ${duration(heat.length[y][x])}`,
      `Computing ${duration(heat.compute[y][x])}`,
      `Waiting ${duration(heat.waiting[y][x])}`,
    ]);
  });
  // A cell leads where its rank's row does, but to its own step.
  chart.on("plotly_click", ({ points: [{ x, y }] }) => {
    const { dataset } = card.closest(".ranks").querySelector(`[data-rank="${heat.rows[y]}"]`);
    const [start, end] = heat.edges[y]?.slice(x, x + 2).map(String) ?? [];
    followLink({ ...dataset, start, end }, card);
  });
  chart.on("plotly_unhover", () => showTip(null, null));
}
