// The address holds the reader's place, so that reload, Back and a pasted link land on it.
// A place has some of KEYS; `at` is the part to scroll to. Finer things go in the history's state.

const KEYS = ["run", "view", "mark", "gpu", "find", "flame", "heat", "toggled", "at"];

class Address {
  constructor(arrive, snapshot) {
    Object.assign(this, { arrive, snapshot, moving: false, pending: null, timer: null });
    history.scrollRestoration = "manual"; // the browser's comes before the charts have their height
    addEventListener("popstate", () => this.follow());
    addEventListener("scroll", () => this.soon(), true);
    addEventListener("beforeunload", () => this.save());
  }

  follow() {
    clearTimeout(this.timer);
    Object.assign(this, { moving: false, pending: null });
    const place = Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
    return this.arrive(place, history.state);
  }

  // A jump is one step for Back, and so is all the panning, zooming and typing between two.
  note(place, isJump) {
    const hash = hashOf(place);
    if (this.moving && !isJump) {
      this.pending = hash;
      return this.soon();
    }
    this.save();
    if (hash === location.hash) return;
    history.pushState(this.snapshot(), "", hash);
    this.moving = !isJump;
  }

  // For what is no step for Back.
  amend(place) {
    this.pending = hashOf(place);
    this.save();
  }

  // Browsers refuse a page that writes its history at every frame.
  soon() {
    clearTimeout(this.timer);
    this.timer = setTimeout(() => this.save(), 120);
  }

  save() {
    history.replaceState(this.snapshot(), "", this.pending);
    this.pending = null;
  }
}

function hashOf(place) {
  const given = KEYS.map((key) => [key, place[key]]).filter(([, value]) => value || value === 0);
  return `#${new URLSearchParams(given)}`;
}

// Nanoseconds from the window's start, as "START-END".
function spanText(start, end) {
  return `${Math.round(Math.max(start, 0))}-${Math.round(Math.max(end, 0))}`;
}

function spanOf(text) {
  const [, start, end] = /^(\d{1,18})-(\d{1,18})$/.exec(text ?? "")?.map(Number) ?? [];
  return end > start ? { start, end } : null;
}
