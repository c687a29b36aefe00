// The whole run's budget as one strip, with a frame around the part in view.

class Overview {
  constructor(strip, data, goTo) {
    Object.assign(this, { strip, data });
    const follow = (event) => {
      const box = strip.getBoundingClientRect();
      if (event.buttons === 1) goTo(((event.clientX - box.left) / box.width) * data.end);
    };
    strip.addEventListener("pointerdown", (event) => {
      strip.setPointerCapture(event.pointerId);
      follow(event);
    });
    strip.addEventListener("pointermove", follow);
    this.draw();
  }

  draw() {
    const { strip, data } = this;
    const layout = {
      ...baseLayout(strip),
      height: strip.clientHeight,
      xaxis: { range: [0, data.end], visible: false },
      yaxis: { range: [1, 0], visible: false },
    };
    const painting = new Painting(data.end / layout.width);
    const columns = new Columns(0, data.end, COLUMN_PX * painting.pixel);
    columns.addBins(data.edges, data.overview, 1);
    painting.columns(columns, { top: 0, height: 1 });
    Plotly.react(strip.firstElementChild, painting.traces(), layout, { staticPlot: true });
  }

  frame(start, end) {
    const percent = (time) => `${(100 * time) / this.data.end}%`;
    Object.assign(this.strip.lastElementChild.style, { left: percent(start), width: percent(end - start) });
  }
}
