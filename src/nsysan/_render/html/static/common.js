// What every chart shares: units, colours, and ways to show a name as plain text.

const LABELS = {}; // of tones
const WORKING = ["compute", "communication", "copy"];
const PLOT_CONFIG = { displayModeBar: false, doubleClick: false, showTips: false };
const FONT = getComputedStyle(document.body).fontFamily;

async function unpack(text) {
  const bytes = Uint8Array.from(atob(text), (letter) => letter.charCodeAt(0));
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  return new Response(stream).json();
}

function figure(value) {
  return value >= 99.95 || !value ? Math.round(value).toLocaleString("en") : value.toPrecision(3);
}

function timeUnit(ns) {
  const units = [["s", 1e9], ["ms", 1e6], ["µs", 1e3]];
  return units.find(([, size]) => ns >= size * 0.9995) ?? ["ns", 1];
}

function duration(ns) {
  const [unit, size] = timeUnit(ns);
  return `${size === 1 ? Math.round(ns) : figure(ns / size)} ${unit}`;
}

function byteSize(count) {
  const units = [["GB", 1e9], ["MB", 1e6], ["kB", 1e3]];
  const [unit, size] = units.find(([, size]) => count >= size * 0.9995) ?? [];
  return unit ? `${figure(count / size)} ${unit}` : `${count} B`;
}

// A time on the trace's clock, to a resolution of `fine` nanoseconds.
function instant(ns, fine) {
  return `${(ns / 1e9).toFixed(clamp(9 - Math.floor(Math.log10(fine)), 0, 9))} s`;
}

// Round numbers of nanoseconds, about `count` of them in `span`, and a way to write them.
function tickScale(span, count) {
  const power = 10 ** Math.floor(Math.log10(Math.max(span / count, 1)));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power >= span / count);
  const [unit, size] = timeUnit(step * 2);
  return { step, text: (ns) => (ns ? `${(ns / size).toLocaleString("en")} ${unit}` : "0") };
}

function timeAxis(end, count) {
  const { step, text } = tickScale(end, count);
  const tickvals = Array.from({ length: Math.floor(end / step) + 1 }, (_, i) => i * step);
  return { range: [0, end], tickvals, ticktext: tickvals.map(text), ...axisLook() };
}

function clamp(value, low, high) {
  return Math.min(Math.max(value, low), high);
}

// The first index whose value exceeds `value`.
function after(sorted, value) {
  let [low, high] = [0, sorted.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (sorted[middle] > value) high = middle;
    else low = middle + 1;
  }
  return low;
}

function color(name) {
  return getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
}

function blend(over, under, share) {
  const channel = (hex, at) => parseInt(hex.slice(at, at + 2), 16);
  const mixed = [1, 3, 5].map((at) => share * channel(over, at) + (1 - share) * channel(under, at));
  return `#${mixed.map((value) => Math.round(value).toString(16).padStart(2, "0")).join("")}`;
}

function toneLabel(tone) {
  return WORKING.includes(tone) ? LABELS[tone] : `Idle: ${LABELS[tone]}`;
}

function axisLook() {
  return { gridcolor: color("line"), zeroline: false, fixedrange: true, ticks: "", ticklabelstandoff: 4 };
}

function baseLayout(element) {
  return {
    width: Math.max(element.clientWidth, 50),
    margin: { l: 0, r: 0, t: 0, b: 0 },
    paper_bgcolor: "rgba(0,0,0,0)",
    plot_bgcolor: "rgba(0,0,0,0)",
    font: { family: FONT, size: 11, color: color("muted") },
    showlegend: false,
  };
}

// Plotly reads a subset of HTML in every label.
function plain(text) {
  return text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
}

function element(tag, text, className = "") {
  return Object.assign(document.createElement(tag), { textContent: text, className });
}

function showTip(event, lines) {
  const tip = document.getElementById("tip");
  tip.hidden = !lines;
  if (!lines) return;
  tip.replaceChildren(...lines.filter(Boolean).map((line) => element("div", line)));
  tip.style.left = "0";
  const below = event.clientY + 18;
  const fits = below + tip.offsetHeight < innerHeight;
  tip.style.top = `${fits ? below : event.clientY - tip.offsetHeight - 10}px`;
  tip.style.left = `${clamp(event.clientX + 12, 0, innerWidth - tip.offsetWidth - 24)}px`;
}
