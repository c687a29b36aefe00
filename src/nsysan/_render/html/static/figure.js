// The plotly figure of a timeline's lanes, for one view.

const AXIS_HEIGHT = 22;
const BAND_PX = 12;

function laneFigure(plot, data, [start, end], search, marked) {
  const layout = baseLayout(plot);
  const painting = new Painting((end - start) / layout.width, start);
  // Some more is drawn on both sides, for plotly to reveal while the reader drags.
  const spare = COLUMN_PX * Math.round(layout.width / 8) * painting.pixel;
  const [from, to] = [Math.max(start - spare, 0), Math.min(end + spare, data.end)];
  for (const row of data.rows) {
    const { top, height } = row;
    const matches = search?.dims(row) ? search.matches : null;
    painting.row(data, row, { from, to, top, height, matches, labelled: [start, end] });
  }
  const coarse = aggregatedParts(data, from, to);
  const tracks = data.rows.filter((row) => !NESTING.includes(row.lane.kind));
  const bands = idleBands(data, from, to, painting.pixel);
  const shapes = [
    ...backdrop(tracks.map(({ top, height }) => [from, to, top, top + height]), "sunken", 1),
    ...backdrop(coarse.map(([left, right]) => [left, right, 4, data.height]), "line", 0.6),
    ...backdrop(data.groups.slice(1).map(({ top }) => [from, to, top + 1, top + 2]), "line", 1),
    ...[...new Set(bands.map(({ tone }) => tone))].flatMap((tone) => {
      return backdrop(bands.filter((band) => band.tone === tone).map(({ box }) => box), tone, 0.16);
    }),
  ];
  for (const [left, right] of coarse) {
    const [first, last] = [Math.max(left, start), Math.min(right, end)];
    if (last - first > 160 * painting.pixel) painting.label("aggregated", last - 40 * painting.pixel, 15, "call");
  }
  if (marked && marked.end > from && marked.start < to) {
    const line = { color: color("ink"), width: 1.5, dash: "dot" };
    const [x0, x1] = [Math.max(marked.start, from), Math.min(marked.end, to)];
    for (const [y0, y1] of heightsOf(data, marked.gpu)) shapes.push({ type: "rect", x0, x1, y0: y0 - 3, y1: y1 - 1, line });
  }
  Object.assign(layout, {
    shapes,
    height: data.height + AXIS_HEIGHT,
    margin: { ...layout.margin, b: AXIS_HEIGHT },
    dragmode: "pan",
    hovermode: false,
    xaxis: { ...axisLook(), ...clockTicks(data, start, end, layout.width), range: [start, end], fixedrange: false, showgrid: false, ticks: "outside", tickcolor: color("muted"), ticklen: 4 },
    yaxis: { range: [data.height, 0], fixedrange: true, visible: false },
  });
  return { data: painting.traces(), layout, config: PLOT_CONFIG };
}

// The top and bottom of each run of groups that work for a GPU; failing any, of all.
function heightsOf(data, gpu) {
  const own = data.groups.filter(({ gpus }) => gpus.includes(gpu));
  const heights = [];
  for (const { top, bottom } of own.length ? own : data.groups) {
    if (heights.at(-1)?.[1] === top) heights.at(-1)[1] = bottom;
    else heights.push([top + GROUP_HEIGHT, bottom]);
  }
  return heights;
}

// Ticks are on the trace's clock. Where that takes many digits, the others count from the first.
function clockTicks(data, start, end, width) {
  const { step, text } = tickScale(end - start, width / 100);
  const margin = (40 * (end - start)) / width;
  const first = Math.ceil((start + margin + (data.origin % step)) / step) * step - (data.origin % step);
  const count = Math.max(Math.floor((end - margin - first) / step) + 1, 0);
  const tickvals = Array.from({ length: count }, (_, i) => first + i * step);
  const ticktext = tickvals.map((at, i) => (i && step < 1e5 ? `+${text(i * step)}` : instant(data.origin + at, step)));
  return { tickvals, ticktext };
}

// One shape for all the boxes, since plotly is slow with many.
function backdrop(boxes, tone, opacity) {
  const path = boxes.map(([x0, x1, y0, y1]) => `M${x0},${y0}H${x1}V${y1}H${x0}Z`).join("");
  const look = { fillcolor: color(tone), fillrule: "nonzero", opacity, line: { width: 0 } };
  return path ? [{ type: "path", layer: "below", path, ...look }] : [];
}

function aggregatedParts(data, from, to) {
  const edges = [0, ...data.detail.flat(), data.end];
  const parts = [];
  for (let i = 0; i < edges.length; i += 2) {
    const [left, right] = [Math.max(edges[i], from), Math.min(edges[i + 1], to)];
    if (right > left) parts.push([left, right]);
  }
  return parts;
}

// A wide hole casts its colour over the threads below, where its cause lies.
function idleBands(data, from, to, pixel) {
  const bands = [];
  for (const row of data.rows.filter((each) => each.lane.kind === "idle")) {
    const heights = heightsOf(data, row.group.gpu);
    for (let i = after(row.reach, from); i < row.start.length && row.start[i] < to; i++) {
      const [left, right] = [Math.max(row.start[i], from), Math.min(row.end[i], to)];
      if (right - left < BAND_PX * pixel) continue;
      for (const height of heights) bands.push({ tone: row.tone[i], box: [left, right, ...height] });
    }
  }
  return bands;
}
