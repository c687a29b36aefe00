// How much of each narrow column of a row each style takes.

class Columns {
  constructor(from, to, width) {
    Object.assign(this, { from, to, width, count: Math.ceil((to - from) / width) });
    this.pools = new Map();
  }

  // The style null is for events that are drawn one by one, over the columns.
  add(style, left, right, density) {
    if (!this.pools.has(style)) this.pools.set(style, new Float64Array(this.count + 1));
    const pool = this.pools.get(style);
    const [first, last] = [(left - this.from) / this.width, (right - this.from) / this.width];
    for (let column = Math.floor(first); column < last && first < last; column++) {
      pool[column] += density * (Math.min(last, column + 1) - Math.max(first, column));
    }
  }

  addBins(edges, cover, strength) {
    const first = Math.max(after(edges, this.from) - 1, 0);
    for (const [tone, times] of Object.entries(cover)) {
      for (let bin = first; bin < times.length && edges[bin] < this.to; bin++) {
        if (!times[bin]) continue;
        const [left, right] = [Math.max(edges[bin], this.from), Math.min(edges[bin + 1], this.to)];
        this.add(`${tone} ${strength}`, left, right, times[bin] / (edges[bin + 1] - edges[bin]));
      }
    }
  }

  // Stacked boxes, as [style, left, right, low, high]. Equal neighbours are joined.
  *boxes() {
    const taken = this.pools.get(null);
    const floor = new Float64Array(this.count);
    const round = (share) => Math.round(share * 100) / 100;
    for (const [style, pool] of this.pools) {
      if (style === null) continue;
      let open = null;
      for (let column = 0; column < this.count; column++) {
        const free = 1 - (taken?.[column] ?? 0);
        const low = round(floor[column]);
        if (free > 0.01) floor[column] = Math.min(1, floor[column] + pool[column] / free);
        const high = round(floor[column]);
        const left = this.from + column * this.width;
        const right = Math.min(left + this.width, this.to);
        if (open && open[3] === low && open[4] === high) {
          open[2] = right;
          continue;
        }
        if (open) yield open;
        open = high > low ? [style, left, right, low, high] : null;
      }
      if (open) yield open;
    }
  }
}
