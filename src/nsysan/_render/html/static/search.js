// The events whose name holds some text, or is the text in quotes, in order of time.

class Search {
  constructor(data, text) {
    const whole = /^"(.+)"$/s.exec(text)?.[1];
    const holds = (name) => name.toLowerCase().includes(text.toLowerCase());
    // The table of ranges lists "Batch 7" and "Batch 8" as "Batch N". A long name is cut.
    const is = (name) => {
      return name === whole || name.replace(/\d+/g, "N") === whole || (name.endsWith("…") && whole.startsWith(name.slice(0, -1)));
    };
    const named = data.names.map(([short, full]) => (whole ? is(short) : holds(short) || holds(full)));
    const isTone = (tone) => (whole ? LABELS[tone] === whole : !WORKING.includes(tone) && (tone === text.toLowerCase() || holds(LABELS[tone])));
    const tones = new Set(Object.keys(LABELS).filter(isTone));
    this.matches = (row, i) => named[row.name[i]] || (row.group.device !== null && tones.has(row.tone[i]));
    // What the CPU did is the answer to a search for a cause, and so it stays in full colour.
    const byName = named.includes(true);
    this.dims = (row) => this.found.length > 0 && (byName || row.group.device !== null);
    Object.assign(this, { text, isExact: Boolean(whole) });

    // A range and its projection, or a call and the idle time it caused, are one match.
    const copies = ["projected", "steps", "idle"];
    const collect = (rows) => rows.flatMap((row) => {
      return row.start.flatMap((_, i) => (this.matches(row, i) ? [stretchOf(row, i)] : []));
    });
    this.found = collect(data.rows.filter((row) => !copies.includes(row.lane.kind)));
    if (!this.found.length) this.found = collect(data.rows);
    this.found.sort((a, b) => a.start - b.start);
    // Two that coincide could not be stepped through.
    this.found = this.found.filter((match, i) => !i || this.differ(match, this.found[i - 1]));
  }

  differ(a, b) {
    return a.start !== b.start || a.end !== b.end || a.gpu !== b.gpu;
  }

  positionOf(marked) {
    return marked ? this.found.findIndex((match) => !this.differ(match, marked)) : -1;
  }

  // From the outlined match if that is in view, else from the view's edge.
  next(direction, [from, to], marked) {
    const { found } = this;
    const at = marked?.end > from && marked.start < to ? this.positionOf(marked) : -1;
    if (at >= 0) return found.at((at + direction) % found.length);
    if (direction > 0) return found.find((match) => match.end > from) ?? found[0];
    return found.findLast((match) => match.start < to) ?? found.at(-1);
  }

  summary(marked) {
    const [count, at] = [this.found.length.toLocaleString("en"), this.positionOf(marked)];
    if (!this.found.length) return "No match";
    if (at >= 0) return `${(at + 1).toLocaleString("en")} of ${count}`;
    return `${count} ${this.found.length === 1 ? "match" : "matches"}`;
  }
}
