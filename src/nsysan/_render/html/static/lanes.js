// A packed timeline, spread out into rows of events.

const NESTING = ["ranges", "projected"];
const ROW_HEIGHTS = { kernels: 26, copies: 20, idle: 26, python: 20, calls: 20, os: 20 };
const [ROW_HEIGHT, GROUP_HEIGHT, LANE_GAP] = [18, 28, 4];
const CROWD_HEIGHT = 11; // over a lane of calls, for the labels that they share

const unpacked = new Map();

function timelineOf(article) {
  if (!unpacked.has(article)) unpacked.set(article, unpack(article.dataset.timeline).then(spread));
  return unpacked.get(article);
}

function spread(data) {
  data.end = data.edges.at(-1);
  data.rows = [];
  let y = 0;
  for (const group of data.groups) {
    group.gpu = group.gpus.length === 1 ? group.gpus[0] : undefined; // a thread may feed several
    group.top = y;
    y += GROUP_HEIGHT;
    for (const lane of group.lanes) {
      if (lane.kind === "calls") y += CROWD_HEIGHT;
      lane.top = y;
      lane.height = ROW_HEIGHTS[lane.kind] ?? ROW_HEIGHT;
      for (const row of rowsOf(lane, data)) {
        data.rows.push(Object.assign(row, { group, lane, top: y, height: lane.height }));
        y += lane.height + 1;
      }
      y += LANE_GAP;
    }
    group.bottom = y;
  }
  data.height = y;
  return data;
}

// `reach` is the latest end so far, which makes overlapping events searchable.
function rowsOf(lane, data) {
  const newRow = (cover) => ({ start: [], end: [], reach: [], name: [], tone: [], bytes: [], cover });
  const rows = [newRow(lane.cover)];
  let start = 0;
  lane.delta.forEach((delta, i) => {
    start += delta;
    const end = start + lane.length[i];
    const free = (row) => !NESTING.includes(lane.kind) || !(row.reach.at(-1) > start);
    const row = rows.find(free) ?? rows[rows.push(newRow({})) - 1];
    row.start.push(start);
    row.end.push(end);
    row.reach.push(Math.max(end, row.reach.at(-1) ?? end));
    row.name.push(lane.name[i]);
    row.tone.push(data.tones[lane.tone[i]]);
    row.bytes.push(lane.bytes?.[i] ?? 0);
  });
  return rows;
}

function eventLabel(data, row, i) {
  const [name] = data.names[row.name[i]];
  if (row.lane.kind === "idle") return LABELS[row.tone[i]] + (name && ` · ${name}`);
  return row.bytes[i] ? `${name}, ${byteSize(row.bytes[i])}` : name;
}

function stretchOf(row, i) {
  return { start: Math.max(row.start[i], 0), end: row.end[i], gpu: row.group.gpu };
}

function inDetail(data, time) {
  return data.detail.some(([start, end]) => start <= time && time < end);
}
