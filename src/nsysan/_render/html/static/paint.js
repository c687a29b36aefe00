// Rows of events as a few plotly traces: one filled outline for each colour, and one for labels.
// Events too narrow to see are pooled by column, and the column is as tall as they are busy,
// so the inked area is the time spent at any zoom.

const [COLUMN_PX, NARROWEST_PX, SHADED_PX, LABELLED_PX] = [2, 3, 10, 34];
const CROWD_GAP_PX = 24;
const ruler = Object.assign(document.createElement("canvas").getContext("2d"), {
  font: `11px ${FONT}`,
});

function cutToFit(text, room) {
  const width = ruler.measureText(text).width;
  if (width <= room) return text;
  let kept = Math.floor((text.length * room) / width) - 2;
  while (kept >= 3 && ruler.measureText(`${text.slice(0, kept)}…`).width > room) kept--;
  return kept >= 3 ? `${text.slice(0, kept)}…` : "";
}

class Painting {
  constructor(nsPerPixel, leftEdge = 0) {
    this.pixel = nsPerPixel;
    // On whole pixels, since the seam between two blurred edges would look like idle time.
    this.snap = (time) => leftEdge + Math.round((time - leftEdge) / nsPerPixel) * nsPerPixel;
    this.outlines = new Map();
    this.labels = { x: [], y: [], text: [], inks: [] };
  }

  // A style is a tone and how strongly to show it. All boxes wind one way, or overlaps would cancel.
  box(style, left, right, top, bottom) {
    if (!this.outlines.has(style)) this.outlines.set(style, { x: [], y: [] });
    const { x, y } = this.outlines.get(style);
    x.push(...[left, right, right, left].map(this.snap), null);
    y.push(top, top, bottom, bottom, null);
  }

  // Draws the row from `from` to `to`, with its labels inside `labelled`, all moved by `shift`.
  row(data, row, place) {
    const { from, to, top, height, shift = 0, matches = null, labelled = [from, to] } = place;
    const columns = new Columns(from, to, COLUMN_PX * this.pixel);
    const isRange = NESTING.includes(row.lane.kind) || ["steps", "python"].includes(row.lane.kind);
    const isWork = row.lane.kind === "kernels" || row.lane.kind === "copies";
    const captions = [];
    let [pooled, flagged] = [from, from];
    for (let i = after(row.reach, from); i < row.start.length && row.start[i] < to; i++) {
      const [left, right] = [Math.max(row.start[i], from), Math.min(row.end[i], to)];
      if (right <= left) continue;
      const faint = matches && !matches(row, i);
      const wide = row.end[i] - row.start[i] >= NARROWEST_PX * this.pixel;
      const style = `${row.tone[i]} ${faint ? 0.2 : 1}`;
      columns.add(wide ? null : style, Math.max(left, pooled), right, 1);
      pooled = Math.max(pooled, right);
      if (matches && !faint && !wide && left >= flagged) {
        flagged = left + COLUMN_PX * this.pixel;
        this.box("ink 1", left, flagged, top - 1, top + 3); // a match may be too small to see
      }
      if (!wide) continue;
      // A gap between neighbouring kernels would read as idle time, so they alternate in shade.
      const apart = isWork && !faint && !place.plainly && right - left >= SHADED_PX * this.pixel;
      const shaded = apart && i % 2 ? `${row.tone[i]} 0.85` : style;
      const edge = right - (isRange ? this.pixel : 0);
      this.box(shaded, left + shift, edge + shift, top, top + height);
      if (faint || height < 14 || row.start[i + 1] < left + (right - left) / 2) continue;
      // A brief call cuts one wait into pieces, which get one label between them.
      const [before, ns] = [captions.at(-1), row.end[i] - row.start[i]];
      const goesOn = row.lane.kind === "idle" && before && left - before.right < this.pixel;
      if (goesOn && row.tone[before.i] === row.tone[i] && row.name[before.i] === row.name[i]) {
        Object.assign(before, { right, ns: before.ns + ns });
      } else captions.push({ i, left, right, ns });
    }
    for (const { i, left, right, ns } of captions) {
      const [first, last] = [Math.max(left, labelled[0]), Math.min(right, labelled[1])];
      const room = (last - first) / this.pixel;
      if (room < LABELLED_PX) continue;
      const name = eventLabel(data, row, i);
      const choices = [`${name} · ${duration(ns)}`, name];
      if (row.lane.kind === "idle") choices.push(LABELS[row.tone[i]], data.names[row.name[i]][0]);
      const fits = (choice) => choice && ruler.measureText(choice).width < room - 8;
      const text = choices.find(fits) ?? cutToFit(name, room - 8);
      this.label(text, (first + last) / 2 + shift, top + height / 2, row.tone[i]);
    }
    if (row.lane.kind === "calls" && !matches) this.labelCrowds(data, row, labelled, top - 7);
    columns.addBins(data.edges, row.cover, matches ? 0.2 : 1);
    this.columns(columns, place);
  }

  // Calls too short for a label each get one between them, which names those that take longest.
  labelCrowds(data, row, [from, to], y) {
    const crowds = [];
    let crowd = null;
    for (let i = after(row.reach, from); i < row.start.length && row.start[i] < to; i++) {
      if (row.end[i] - row.start[i] >= LABELLED_PX * this.pixel) {
        crowd = null;
        continue;
      }
      if (!crowd || row.start[i] - crowd.right > CROWD_GAP_PX * this.pixel) {
        crowds.push((crowd = { left: Math.max(row.start[i], from), count: 0, names: new Map() }));
      }
      Object.assign(crowd, { right: Math.min(row.end[i], to), count: crowd.count + 1 });
      crowd.names.set(row.name[i], (crowd.names.get(row.name[i]) ?? 0) + row.end[i] - row.start[i]);
    }
    for (const { left, right, count, names } of crowds) {
      const longest = [...names].sort((a, b) => b[1] - a[1]).map(([name]) => data.names[name][0]);
      const calls = `${count.toLocaleString("en")} calls`;
      const naming = (most) => `${calls}: ${longest.slice(0, most).join(", ")}${longest[most] ? ", …" : ""}`;
      const choices = count > 1 ? [naming(2), naming(1), calls] : [];
      const text = choices.find((choice) => ruler.measureText(choice).width < (right - left) / this.pixel);
      if (text) this.label(text, (left + right) / 2, y, "crowd");
    }
  }

  columns(columns, { top, height, shift = 0, hanging = false }) {
    for (const [style, left, right, low, high] of columns.boxes()) {
      const [upper, lower] = hanging ? [low, high] : [1 - high, 1 - low];
      this.box(style, left + shift, right + shift, top + height * upper, top + height * lower);
    }
  }

  label(text, x, y, tone) {
    this.labels.x.push(x);
    this.labels.y.push(y);
    this.labels.text.push(plain(text));
    this.labels.inks.push(tone);
  }

  traces() {
    const card = color("card");
    const filled = [...this.outlines].map(([style, { x, y }]) => {
      const [tone, strength] = style.split(" ");
      // A range's own colour is a tint, so that it is not taken for one with a meaning.
      const full = tone.startsWith("#") ? blend(tone, color("tint"), 0.3) : color(tone);
      return {
        x, y, name: tone, mode: "lines", fill: "toself", hoverinfo: "skip",
        fillcolor: blend(full, card, Number(strength)), line: { width: 0, simplify: false },
      };
    });
    const ink = (tone) => (tone.startsWith("#") ? color("ink") : color(`on-${tone}`) || color("on-light"));
    const { x, y, text, inks } = this.labels;
    return [...filled, { x, y, text, mode: "text", hoverinfo: "skip", textfont: { color: inks.map(ink) } }];
  }
}
