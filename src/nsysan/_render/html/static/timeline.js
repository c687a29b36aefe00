// A timeline's view, and the ways to move it.

const NARROWEST_VIEW_NS = 200;
const STEP_ROOM = 0.03;
const LANE_HELP = {
  steps: "On the GPU's clock. The CPU runs ahead, so it may be in a later step.",
  projected: "Each range, from the first GPU operation launched in it to the end of the last.",
  kernels: "The GPU's compute and communication.",
  copies: "Copies and memsets. Those under a kernel cost nothing.",
  idle: "Nothing runs on the GPU. The colour says what held back the next operation.",
  ranges: "The program's own names for what this thread does.",
  python: "Your innermost function; a sample stands for the time around it. Hover for its line, and the library function that it calls.",
  calls: "Launches, copies and syncs, as the CPU sees them. Grey ones cost little or no idle time.",
  os: "Waits, I/O and memory calls. Where all is blank, the thread runs untraced code.",
};

function around({ start, end }, room) {
  return [start - (end - start) * room, end + (end - start) * room];
}

class Timeline {
  // `moved(isJump)` is called whenever the reader moves it.
  constructor(card, data, place, moved) {
    Object.assign(this, { card, data, moved, search: null, marked: null, frame: null });
    this.plot = card.querySelector(".lanes");
    this.presets = [...card.querySelectorAll("[data-view]")].map((button) => button.dataset.view);
    this.overview = new Overview(card.querySelector(".overview"), data, (time) => this.centre(time));
    this.writeLabels();
    this.restore(place);
    this.draw();
    this.listenToControls();
    this.listenToPointer();
  }

  place() {
    const { marked } = this;
    const mark = marked && spanText(marked.start, marked.end);
    return { view: this.preset ?? spanText(...this.view), mark, gpu: marked?.gpu, find: this.search?.text };
  }

  // Without a view, it shows what is outlined or searched for.
  restore({ view, mark, gpu, find }) {
    const before = this.view && !this.frame && JSON.stringify(this.place());
    this.setSearch(find ?? "");
    this.showPreset(this.presets.includes(view) ? view : this.presets[0]);
    this.marked = spanOf(mark) && { ...spanOf(mark), gpu: parseInt(gpu) };
    if (spanOf(view)) this.setView(...around(spanOf(view), 0));
    else if (!view && this.marked) this.focus(this.marked);
    else if (!view && this.search?.found.length) this.showLongestMatch();
    if (before === JSON.stringify(this.place())) this.cancelDrawing();
  }

  // The view stays if a match in it is wide enough to bear its name.
  showLongestMatch() {
    const [from, to] = this.view;
    const longest = (length) => this.search.found.reduce((a, b) => (length(b) > length(a) ? b : a));
    const inView = ({ start, end }) => Math.min(end, to) - Math.max(start, from);
    const near = longest(inView);
    if (inView(near) > ((to - from) * 2 * LABELLED_PX) / this.plot.clientWidth) return;
    this.focus(inView(near) > 0 ? near : longest(({ start, end }) => end - start), 2);
  }

  // Several GPUs may not fit on the screen.
  bringIntoSight(edge) {
    const group = this.data.groups.find(({ device }) => device !== null && device === this.marked?.gpu);
    if (!group) return;
    const { top } = this.plot.getBoundingClientRect();
    if (top + group.bottom > innerHeight) scrollBy(0, top + group.top - edge);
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

  showPreset(preset) {
    this.marked = null;
    this.setView(...around(this.data[preset] ?? { start: 0, end: this.data.end }, STEP_ROOM), preset);
  }

  // Zooms to a stretch, with room to see what came before and after, and outlines it.
  focus(stretch, room = 0.5) {
    this.marked = stretch;
    this.setView(...around(stretch, room));
  }

  move(start, end) {
    this.setView(start, end);
    this.moved(false);
  }

  pan(ns) {
    this.move(this.view[0] + ns, this.view[1] + ns);
  }

  zoom(factor, about = (this.view[0] + this.view[1]) / 2) {
    this.move(...this.view.map((time) => about + (time - about) * factor));
  }

  centre(time) {
    const span = this.view[1] - this.view[0];
    const half = (span > this.data.end / 2 ? this.data.end / 10 : span) / 2;
    this.move(time - half, time + half);
  }

  setSearch(text) {
    this.card.querySelector("input").value = text;
    if (text.trim() === this.search?.text) return;
    this.search = text.trim() ? new Search(this.data, text.trim()) : null;
  }

  nextMatch(direction) {
    if (this.search?.found.length) this.focus(this.search.next(direction, this.view, this.marked), 1);
  }

  cancelDrawing() {
    cancelAnimationFrame(this.frame);
    this.frame = null;
  }

  redraw() {
    this.overview.draw();
    this.draw();
  }

  draw() {
    this.cancelDrawing();
    const [start, end] = this.view;
    Plotly.react(this.plot, laneFigure(this.plot, this.data, this.view, this.search, this.marked));
    this.overview.frame(start, end);
    const named = this.data[this.preset]?.name && this.data[this.preset];
    const coarse = !inDetail(this.data, (start + end) / 2) ? ", aggregated" : "";
    const several = this.data.groups.some(({ gpu }) => gpu !== this.data.device);
    const outlined = several && this.marked?.gpu >= 0 ? `, outlined on GPU ${this.marked.gpu}` : "";
    this.card.querySelector(".showing").value = named
      ? `${named.name}: ${duration(named.end - named.start)}`
      : `${duration(end - start)} in view${coarse}${outlined}`;
    this.card.querySelector(".matches").value = this.search?.summary(this.marked) ?? "";
    for (const button of this.card.querySelectorAll("[data-view]")) {
      button.setAttribute("aria-pressed", button.dataset.view === this.preset);
    }
  }

  listenToControls() {
    const step = (direction) => {
      this.nextMatch(direction);
      this.moved(false);
    };
    const find = (text) => {
      this.setSearch(text);
      this.setView(...this.view, this.preset);
      this.moved(false);
    };
    this.card.querySelector(".toolbar").addEventListener("click", ({ target }) => {
      const { view, zoom, match } = (target.closest("button") ?? target).dataset;
      if (zoom) this.zoom(Number(zoom));
      if (match) step(Number(match));
      if (!view) return;
      // A search that a table began would wash out the step that is asked for now.
      if (view !== "whole" && this.search?.isExact) this.setSearch("");
      this.showPreset(view);
      this.moved(true);
    });
    const input = this.card.querySelector("input");
    input.addEventListener("input", () => find(input.value));
    input.addEventListener("keydown", (event) => {
      if (event.key === "Enter") step(event.shiftKey ? -1 : 1);
    });
    this.plot.addEventListener("keydown", (event) => {
      const fifth = (this.view[1] - this.view[0]) / 5;
      const action = {
        ArrowLeft: () => this.pan(-fifth),
        ArrowRight: () => this.pan(fifth),
        ArrowUp: () => this.zoom(0.5),
        ArrowDown: () => this.zoom(2),
        Enter: () => step(event.shiftKey ? -1 : 1),
        Escape: () => {
          this.marked = null;
          find("");
        },
      }[event.key];
      if (!action || event.altKey || event.metaKey || event.ctrlKey) return; // Alt-← is Back
      event.preventDefault();
      action();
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
    plot.on("plotly_relayout", () => this.move(...plot.layout.xaxis.range));
    // Plotly keeps the browser from focusing what is pressed.
    for (const part of [plot, this.overview.strip]) {
      part.addEventListener("pointerup", () => plot.focus({ preventScroll: true }));
      part.addEventListener("pointerdown", () => plot.focus({ preventScroll: true }));
    }
    plot.addEventListener("mousemove", (event) => {
      const { time, row, index } = this.pointedAt(event);
      plot.classList.toggle("pointing", index >= 0);
      showTip(event, index >= 0 ? describeEvent(data, row, index) : row && describeBin(data, row, time));
    });
    plot.addEventListener("mouseleave", (event) => showTip(event, null));
    // Plotly sends this only for a press that was no drag.
    plot.addEventListener("click", (event) => {
      const { row, index } = this.pointedAt(event);
      showTip(event, null);
      if (index < 0) return;
      if (!this.search?.matches(row, index)) this.setSearch("");
      this.focus(stretchOf(row, index), row.lane.kind === "steps" ? STEP_ROOM : 0.5);
      this.moved(true);
    });
    const wheel = (event) => {
      const sideways = Math.abs(event.deltaX) > Math.abs(event.deltaY);
      const pixel = (this.view[1] - this.view[0]) / plot.clientWidth;
      if (event.ctrlKey || event.metaKey) {
        this.zoom(Math.exp(clamp(event.deltaY, -50, 50) / 120), this.pointedAt(event).time);
      } else if (sideways) this.pan(event.deltaX * pixel);
      else return; // the page scrolls
      event.preventDefault();
    };
    plot.addEventListener("wheel", wheel, { passive: false });
  }
}
