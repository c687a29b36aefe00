// The events whose name holds some text, in order of time.

class Search {
  constructor(data, text) {
    const wanted = text.toLowerCase();
    const holds = (name) => name.toLowerCase().includes(wanted);
    // The table of ranges lists "Batch 7" and "Batch 8" as "Batch N".
    const named = data.names.map(([short, full]) => {
      return holds(short) || holds(full) || short.replace(/\d+/g, "N") === text;
    });
    const causes = new Set(Object.keys(LABELS).filter((tone) => tone === wanted || holds(LABELS[tone])));
    this.matches = (row, i) => named[row.name[i]] || (row.lane.kind === "idle" && causes.has(row.tone[i]));

    // A range and its projection, or a call and the idle time it caused, are one match.
    const copies = ["projected", "steps", "idle"];
    const collect = (rows) => rows.flatMap((row) => {
      return row.start.flatMap((start, i) => (this.matches(row, i) ? [{ start, end: row.end[i] }] : []));
    });
    this.found = collect(data.rows.filter((row) => !copies.includes(row.lane.kind)));
    if (!this.found.length) this.found = collect(data.rows);
    this.found.sort((a, b) => a.start - b.start);
    this.position = null;
  }

  // The first move goes to the match nearest after `time`.
  move(direction, time) {
    const count = this.found.length;
    const next = Math.max(this.found.findIndex((match) => match.end > time), 0);
    this.position = this.position === null ? next : (this.position + direction + count) % count;
    return this.found[this.position];
  }

  summary() {
    const count = this.found.length.toLocaleString("en");
    if (!this.found.length) return "No match";
    if (this.position !== null) return `${(this.position + 1).toLocaleString("en")} of ${count}`;
    return `${count} ${this.found.length === 1 ? "match" : "matches"}`;
  }
}
