// The budget of each step, as stacked bars.

function stepTicks(x, names) {
  const shown = [...x.keys()].filter((bar) => bar % Math.ceil(x.length / 5) === 0);
  return { tickvals: shown.map((bar) => x[bar]), ticktext: shown.map((bar) => plain(cutToFit(names[bar], 96))) };
}

function drawSteps(chart, steps, show) {
  const { edges, counts, names, longest, cover } = steps;
  let passed = 0;
  const x = counts.map((count) => (passed += count) - (count - 1) / 2);
  const means = counts.map((count, bar) => (edges[bar + 1] - edges[bar]) / count);
  const traces = Object.entries(cover).map(([tone, times]) => ({
    type: "bar", name: tone, x, y: times.map((ns, bar) => ns / counts[bar]), hoverinfo: "none",
    marker: { color: color(tone), line: { width: 0 } },
  }));
  const grouped = counts[0] > 1;
  if (grouped) {
    traces.push({ x, y: longest, mode: "lines", hoverinfo: "skip", line: { color: color("ink"), width: 1 } });
  }
  const layout = {
    ...baseLayout(chart),
    height: chart.clientHeight,
    margin: { l: 56, r: 24, t: 6, b: 22 },
    barmode: "stack",
    bargap: x.length > 80 ? 0 : 0.18,
    hovermode: "x",
    xaxis: { ...axisLook(), showgrid: false, tickangle: 0, ...stepTicks(x, names) },
    yaxis: timeAxis(Math.max(...longest) * 1.04, 6),
  };
  const first = !chart.data;
  Plotly.react(chart, traces, layout, PLOT_CONFIG);
  if (!first) return;
  chart.on("plotly_hover", ({ event, points: [{ pointIndex: bar }] }) => {
    const parts = Object.entries(cover)
      .map(([tone, times]) => [tone, times[bar] / counts[bar]])
      .filter(([, ns]) => ns >= 0.005 * means[bar])
      .map(([tone, ns]) => `${toneLabel(tone)} ${duration(ns)}`);
    const which = grouped ? `The mean of ${counts[bar]} steps from ${names[bar]}` : names[bar];
    showTip(event, [`${which}: ${duration(means[bar])}`, ...parts]);
  });
  chart.on("plotly_unhover", () => showTip(null, null));
  chart.on("plotly_click", ({ points: [{ pointIndex: bar }] }) => show(edges[bar], edges[bar + 1]));
}
