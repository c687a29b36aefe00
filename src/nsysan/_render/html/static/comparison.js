// A typical step of each run, on one time scale.

const STRIP_HEIGHT = 42;
const STRIP_PLACES = {
  kernels: { top: 2, height: 24 },
  idle: { top: 2, height: 24, hanging: true },
  copies: { top: 28, height: 6 },
};

function drawStrips(chart, runs) {
  const length = ({ typical }) => typical.end - typical.start;
  const layout = baseLayout(chart);
  const end = (Math.max(...runs.map(length)) * layout.width) / Math.max(layout.width - 80, 1);
  const painting = new Painting(end / layout.width);
  const rowsOfRun = (data) => data.rows.filter((row) => {
    return row.group.device === data.device && row.lane.kind in STRIP_PLACES;
  });
  const topOf = (row, run) => run * STRIP_HEIGHT + STRIP_PLACES[row.lane.kind].top;
  // Copies lie under the kernels too, where they show just as far as they are exposed.
  runs.forEach((data, run) => {
    const { start: from, end: to } = data.typical;
    const place = { ...STRIP_PLACES.kernels, top: run * STRIP_HEIGHT + STRIP_PLACES.kernels.top };
    for (const row of rowsOfRun(data).filter(({ lane }) => lane.kind === "copies")) {
      painting.row(data, row, { ...place, from, to, labelled: [0, 0], shift: -from, plainly: true });
    }
  });
  runs.forEach((data, run) => {
    const { start: from, end: to } = data.typical;
    for (const row of rowsOfRun(data)) {
      const labelled = row.lane.kind === "idle" ? [from, to] : [0, 0];
      const place = { ...STRIP_PLACES[row.lane.kind], top: topOf(row, run) };
      painting.row(data, row, { ...place, from, to, labelled, shift: -from, plainly: true });
    }
  });
  const caption = (data, run) => {
    const { note } = chart.previousElementSibling.children[run].dataset;
    const roomy = (end - length(data)) / painting.pixel > 400;
    const aside = note && roomy ? `<span style="color:${color("muted")}"> · ${plain(note)}</span>` : "";
    return (data.worst ? duration(length(data)) : "no steps") + aside;
  };
  Object.assign(layout, {
    height: runs.length * STRIP_HEIGHT + AXIS_HEIGHT,
    margin: { l: 0, r: 0, t: 0, b: AXIS_HEIGHT },
    hovermode: false,
    xaxis: timeAxis(end, Math.min(layout.width / 80, 10)),
    yaxis: { range: [runs.length * STRIP_HEIGHT, 0], visible: false, fixedrange: true },
    annotations: runs.map((data, run) => ({
      x: length(data), y: run * STRIP_HEIGHT + 14, xanchor: "left", xshift: 4, showarrow: false,
      text: caption(data, run), font: { color: color("ink"), size: 12 },
    })),
  });
  Plotly.react(chart, painting.traces(), layout, PLOT_CONFIG);
  // The run under the pointer, and its event there, if any.
  const pointedAt = (event) => {
    const box = chart.getBoundingClientRect();
    const [offset, y] = [(event.clientX - box.left) * painting.pixel, event.clientY - box.top];
    const run = Math.floor(y / STRIP_HEIGHT);
    const data = runs[run];
    if (!data || offset >= length(data)) return {};
    for (const row of rowsOfRun(data)) {
      const depth = y - topOf(row, run);
      const index = eventAt(row, data.typical.start + offset, 1);
      if (index >= 0 && depth >= 0 && depth <= STRIP_PLACES[row.lane.kind].height) return { run, data, row, index };
    }
    return { run, data };
  };
  chart.onmouseleave = () => showTip(null, null);
  chart.onmousemove = (event) => {
    const { data, row, index } = pointedAt(event);
    chart.classList.toggle("pointing", Boolean(data));
    showTip(event, row && describeEvent(data, row, index));
  };
  chart.onclick = (event) => {
    const { run, data, row, index } = pointedAt(event);
    if (!data) return;
    const stretch = row && stretchOf(row, index);
    jump({ run: run + 1, view: "typical", mark: row && spanText(stretch.start, stretch.end), gpu: stretch?.gpu, at: "timeline" });
  };
}
