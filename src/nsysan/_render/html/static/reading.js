// What the reader has before their eyes, in terms that outlast a reload or another width.

const all = (selector) => [...document.querySelectorAll(selector)];
const PARTS = all("main :is(.hero, .card:not(.findings), .finding)");
const STOPS = all("main :is(button, input, summary, [tabindex], [data-place])");
const TABLES = all(".scroll");
const FOLDS = all("details");
const OPEN_AT_FIRST = FOLDS.map((fold) => fold.open);
const SLIVER_PX = 40;

// The folds that the reader has opened or closed, as "0.3".
function toggledFolds() {
  return [...FOLDS.keys()].filter((i) => FOLDS[i].open !== OPEN_AT_FIRST[i]).join(".");
}

function toggleFolds(text = "") {
  const toggled = text.split(".");
  FOLDS.forEach((fold, i) => (fold.open = OPEN_AT_FIRST[i] !== toggled.includes(String(i))));
}

class Reading {
  constructor() {
    Object.assign(this, { anchor: null, touched: null, width: innerWidth, settledAt: 0, edge: 0 });
    this.measureTabs();
    const touch = ({ target }) => {
      this.touched = PARTS.findLast((part) => part.contains(target)) ?? this.touched;
      this.look();
    };
    for (const type of ["pointerdown", "focusin"]) document.addEventListener(type, touch, true);
    // A scroll that a new width or this class brought about is not the reader's.
    addEventListener("scroll", () => innerWidth === this.width && scrollY !== this.settledAt && this.look());
  }

  // `edge` is where the page shows under the tabs. Too many of those to stay on top scroll away.
  measureTabs() {
    const tabs = document.querySelector(".tabs");
    const sticks = tabs?.classList.toggle("sticky", tabs.offsetHeight < innerHeight / 4);
    this.edge = sticks ? tabs.offsetHeight : 0;
    document.documentElement.style.setProperty("--edge", `${this.edge}px`);
  }

  // The anchor is the part last used if that is in sight, else the first that is.
  look() {
    const inSight = PARTS.filter((part) => {
      if (part.closest("[hidden]") || part.parentElement.closest("details:not([open])")) return false;
      const { top, bottom } = part.getBoundingClientRect();
      return bottom > this.edge + SLIVER_PX && top < innerHeight - SLIVER_PX;
    });
    const part = inSight.includes(this.touched) ? this.touched : inSight[0];
    this.settledAt = scrollY;
    this.anchor = part && scrollY ? { part, ...this.offsetOf(part) } : null;
  }

  // How far below the edge it begins, or what share of it has gone past.
  offsetOf(part) {
    const { top, height } = part.getBoundingClientRect();
    return { below: Math.max(top - this.edge, 0), past: Math.max(this.edge - top, 0) / height };
  }

  goTo(anchor) {
    this.measureTabs();
    if (anchor) {
      const { top, height } = anchor.part.getBoundingClientRect();
      const below = Math.min(anchor.below, innerHeight - this.edge - SLIVER_PX);
      scrollBy(0, top + anchor.past * height - this.edge - below);
    } else scrollTo(0, 0);
    Object.assign(this, { anchor, touched: anchor?.part, width: innerWidth, settledAt: scrollY });
  }

  // For the browser's history, which takes no elements.
  snapshot() {
    if (innerWidth === this.width && scrollY !== this.settledAt) this.look();
    return {
      anchor: this.anchor && { ...this.anchor, part: PARTS.indexOf(this.anchor.part) },
      focus: STOPS.indexOf(document.activeElement),
      tables: TABLES.map((table) => ({ order: orderOf(table), top: table.scrollTop })),
    };
  }

  resume({ anchor, focus, tables }) {
    TABLES.forEach((table, i) => {
      if (tables?.[i]?.order) sortTable(table, ...tables[i].order);
      table.scrollTop = tables?.[i]?.top ?? 0;
    });
    if (STOPS[focus]) giveFocus(STOPS[focus]);
    this.goTo(PARTS[anchor?.part] ? { ...anchor, part: PARTS[anchor.part] } : null);
  }
}

function giveFocus(part) {
  if (part.tabIndex < 0) part.tabIndex = -1;
  part.focus({ preventScroll: true });
}
