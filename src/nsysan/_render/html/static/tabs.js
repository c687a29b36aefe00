// Another run's tab opens on the same section, search and zoom.

const handedOn = new Map(); // the view with which a tab last opened each run

async function switchTab(run) {
  const [from, to] = [shownRun(), articles[run - 1]];
  if (from === to) return jump({ ...currentPlace(), at: "run" });
  const now = currentPlace();
  const seen = viewFor(to, await timelineOf(to), from);
  reading.look();
  const anchor = from.contains(reading.anchor?.part ?? null) ? twinOf(reading.anchor, to) : null;
  const at = anchor?.part.dataset.place ?? "run";
  await jump({ heat: now.heat, find: now.find, run, ...seen, at }, () => {
    if (anchor) reading.goTo(anchor);
    else to.scrollIntoView();
  });
  if (!seen.own) handedOn.set(to, timelines.get(to)?.place().view);
}

// The same section of another run, at the same height on the screen.
function twinOf({ part }, article) {
  for (; !part.matches(".run"); part = part.parentElement) {
    const twin = part.dataset.place && partNamed(article, part.dataset.place);
    if (twin && article.contains(twin) && !twin.parentElement.closest("details:not([open])")) {
      return { ...reading.offsetOf(part), part: twin };
    }
  }
  return null;
}

// Ranks show the same moment. Other runs keep a view that the reader chose in them.
function viewFor(article, data, from) {
  const [left, known] = [timelines.get(from), timelines.get(article)];
  if (!left) return {};
  const shift = from.dataset.clock - article.dataset.clock;
  if (!Number.isNaN(shift) && !left.preset) {
    const moved = (start, end) => spanText(start + shift, end + shift);
    return { view: moved(...left.view), mark: left.marked && moved(left.marked.start, left.marked.end) };
  }
  if (Number.isNaN(shift) && known && known.place().view !== (handedOn.get(article) ?? known.presets[0])) {
    const { view, mark, gpu } = known.place();
    return { view, mark, gpu, own: true };
  }
  if (left.preset) return { view: left.preset };
  if (left.search?.positionOf(left.marked) >= 0) return {}; // it goes to a match of its own
  // The same point of a step, at the same scale.
  const [middle, half] = [(left.view[0] + left.view[1]) / 2, (left.view[1] - left.view[0]) / 2];
  const step = stepAt(left.data, middle) ?? left.data.typical;
  const share = (middle - step.start) / (step.end - step.start);
  const centre = data.typical.start + share * (data.typical.end - data.typical.start);
  return { view: spanText(Math.max(centre - half, 0), Math.max(centre - half, 0) + 2 * half) };
}

function stepAt(data, time) {
  const row = data.rows.find(({ lane }) => lane.kind === "steps");
  const index = row ? eventAt(row, time, 1) : -1;
  return index < 0 ? null : stretchOf(row, index);
}
