// The address holds the reader's place, so that reload, Back and a pasted link land on it.
// A place has some of: run, view, mark, gpu, find, flame, heat, and `at`, the part to scroll to.

class Address {
  constructor(arrive) {
    Object.assign(this, { arrive, moving: false, pending: null, timer: null });
    history.scrollRestoration = "manual"; // the browser's comes before the charts have their height
    addEventListener("popstate", () => this.follow());
    addEventListener("scroll", () => this.soon());
    addEventListener("pagehide", () => this.save());
  }

  follow() {
    clearTimeout(this.timer);
    Object.assign(this, { moving: false, pending: null });
    const place = Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
    return this.arrive(place, history.state?.scroll);
  }

  // A jump is one step for Back, and so is all the panning, zooming and typing between two.
  note(place, isJump) {
    const given = Object.entries(place).filter(([, value]) => value || value === 0);
    const hash = `#${new URLSearchParams(given)}`;
    if (this.moving && !isJump) {
      this.pending = hash;
      return this.soon();
    }
    this.save();
    if (hash === location.hash) return;
    history.pushState({ scroll: scrollY }, "", hash);
    this.moving = !isJump;
  }

  // Browsers refuse a page that writes its history at every frame.
  soon() {
    clearTimeout(this.timer);
    this.timer = setTimeout(() => this.save(), 120);
  }

  save() {
    history.replaceState({ scroll: scrollY }, "", this.pending);
    this.pending = null;
  }
}

// Nanoseconds from the window's start, as "START-END".
function spanText(start, end) {
  return `${Math.round(Math.max(start, 0))}-${Math.round(Math.max(end, 0))}`;
}

function spanOf(text) {
  const [, start, end] = /^(\d{1,18})-(\d{1,18})$/.exec(text ?? "")?.map(Number) ?? [];
  return end > start ? { start, end } : null;
}
