// A timeline's view, and the ways to move it.

const NARROWEST_VIEW_NS = 200;
const LANE_HELP = {
  steps: "On the GPU's clock. The CPU runs ahead, so it may be in a later step.",
  projected: "Each range, from the first GPU operation launched in it to the end of the last.",
  kernels: "The GPU's compute and communication.",
  copies: "Copies and memsets. Those under a kernel cost nothing.",
  idle: "Nothing runs on the GPU. The colour says what held back the next operation.",
  ranges: "The program's own names for what this thread does.",
  calls: "Launches, copies and syncs, as the CPU sees them.",
  os: "Waits, I/O and memory calls. Where all is blank, the thread runs untraced code.",
};

class Timeline {
  constructor(card, data) {
    Object.assign(this, { card, data, search: null, marked: null, frame: null });
    this.plot = card.querySelector(".lanes");
    this.overview = new Overview(card.querySelector(".overview"), data, (time) => this.centre(time));
    this.writeLabels();
    this.goTo(card.querySelector("[data-view]").dataset.view);
    this.draw();
    this.listenToControls();
    this.listenToPointer();
  }

  writeLabels() {
    const put = (text, className, top, height, help = "") => {
      const label = Object.assign(element("span", text, className), { title: `${text}\n${help}`.trim() });
      Object.assign(label.style, { top: `${top}px`, lineHeight: `${height}px` });
      this.card.querySelector(".lane-labels").append(label);
    };
    for (const group of this.data.groups) {
      put(group.title, "group", group.top + 3, GROUP_HEIGHT - 3);
      for (const lane of group.lanes) put(lane.label, "", lane.top, lane.height, LANE_HELP[lane.kind]);
    }
  }

  setView(start, end, preset = null) {
    const span = Math.min(Math.max(end - start, NARROWEST_VIEW_NS), this.data.end);
    const left = clamp((start + end - span) / 2, 0, this.data.end - span);
    Object.assign(this, { view: [left, left + span], preset });
    this.frame ??= requestAnimationFrame(() => this.draw());
  }

  goTo(preset) {
    const { start, end } = this.data[preset] ?? { start: 0, end: this.data.end };
    const margin = (end - start) * 0.03;
    this.marked = null;
    this.setView(start - margin, end + margin, preset);
  }

  // Zooms to a stretch, with room to see what came before and after, and outlines it.
  focus(start, end, room = 0.5) {
    this.marked = { start, end };
    this.setView(start - (end - start) * room, end + (end - start) * room);
  }

  zoom(factor, about = (this.view[0] + this.view[1]) / 2) {
    this.setView(...this.view.map((time) => about + (time - about) * factor));
  }

  centre(time) {
    const span = this.view[1] - this.view[0];
    const half = (span > this.data.end / 2 ? this.data.end / 10 : span) / 2;
    this.setView(time - half, time + half);
  }

  reveal() {
    this.card.scrollIntoView({ block: "nearest" });
  }

  find(text) {
    this.card.querySelector("input").value = text;
    this.search = text.trim() ? new Search(this.data, text.trim()) : null;
    this.setView(...this.view, this.preset);
  }

  // In the typical step if it holds any.
  showMatches() {
    const { start, end } = this.data.typical;
    this.goTo("typical");
    if (!this.search?.found.some((match) => match.end > start && match.start < end)) this.nextMatch(1);
  }

  nextMatch(direction) {
    if (!this.search?.found.length) return;
    const { start, end } = this.search.move(direction, this.view[0]);
    this.focus(start, end, 1);
  }

  draw() {
    cancelAnimationFrame(this.frame);
    this.frame = null;
    const [start, end] = this.view;
    Plotly.react(this.plot, laneFigure(this.plot, this.data, this.view, this.search, this.marked));
    this.overview.frame(start, end);
    const named = this.data[this.preset]?.name && this.data[this.preset];
    const coarse = !inDetail(this.data, (start + end) / 2) ? ", aggregated" : "";
    this.card.querySelector(".showing").value = named
      ? `${named.name}: ${duration(named.end - named.start)}`
      : `${duration(end - start)} in view${coarse}`;
    this.card.querySelector(".matches").value = this.search?.summary() ?? "";
    for (const button of this.card.querySelectorAll("[data-view]")) {
      button.setAttribute("aria-pressed", button.dataset.view === this.preset);
    }
  }

  listenToControls() {
    this.card.querySelector(".toolbar").addEventListener("click", ({ target }) => {
      const { dataset } = target.closest("button") ?? target;
      if (dataset.view) this.goTo(dataset.view);
      if (dataset.zoom) this.zoom(Number(dataset.zoom));
      if (dataset.match) this.nextMatch(Number(dataset.match));
    });
    const input = this.card.querySelector("input");
    input.addEventListener("input", () => this.find(input.value));
    input.addEventListener("keydown", (event) => {
      if (event.key === "Enter") this.nextMatch(event.shiftKey ? -1 : 1);
    });
    this.plot.addEventListener("keydown", (event) => {
      const pan = { ArrowLeft: -0.2, ArrowRight: 0.2 }[event.key];
      const zoom = { ArrowUp: 0.5, ArrowDown: 2 }[event.key];
      if (pan) this.setView(...this.view.map((time) => time + pan * (this.view[1] - this.view[0])));
      if (zoom) this.zoom(zoom);
      if (pan || zoom) event.preventDefault();
    });
  }

  pointedAt(event) {
    const box = this.plot.getBoundingClientRect();
    const pixel = (this.view[1] - this.view[0]) / box.width;
    const [time, y] = [this.view[0] + (event.clientX - box.left) * pixel, event.clientY - box.top];
    const row = this.data.rows.find(({ top, height }) => top <= y && y <= top + height);
    return { time, row, index: row ? eventAt(row, time, 2 * pixel) : -1 };
  }

  listenToPointer() {
    const { plot, data } = this;
    plot.on("plotly_relayout", () => this.setView(...plot.layout.xaxis.range));
    plot.addEventListener("mousemove", (event) => {
      const { time, row, index } = this.pointedAt(event);
      plot.classList.toggle("pointing", index >= 0);
      showTip(event, index >= 0 ? describeEvent(data, row, index) : row && describeBin(data, row, time));
    });
    plot.addEventListener("mouseleave", (event) => showTip(event, null));
    // Plotly sends this only for a press that was no drag.
    plot.addEventListener("click", (event) => {
      const { row, index } = this.pointedAt(event);
      if (index >= 0) this.focus(row.start[index], row.end[index]);
      showTip(event, null);
    });
    const wheel = (event) => {
      const sideways = Math.abs(event.deltaX) > Math.abs(event.deltaY);
      const pixel = (this.view[1] - this.view[0]) / plot.clientWidth;
      if (event.ctrlKey || event.metaKey) {
        this.zoom(Math.exp(clamp(event.deltaY, -50, 50) / 120), this.pointedAt(event).time);
      } else if (sideways) this.setView(...this.view.map((time) => time + event.deltaX * pixel));
      else return; // the page scrolls
      event.preventDefault();
    };
    plot.addEventListener("wheel", wheel, { passive: false });
  }
}
