// Where a click leads. The templates say so in data attributes.

const LINKS = "[data-run], [data-start], [data-find], [data-flame], [data-at], [data-measure], [data-command]";

function act(event) {
  const heading = event.target.closest(".sortable th");
  if (heading) {
    sortBy(heading);
    return address.save();
  }
  const source = event.target.closest(LINKS);
  if (!source) return;
  event.preventDefault(); // a button in a finding's heading does not fold it
  if (source.closest(".tabs")) return switchTab(source.dataset.run);
  followLink(source.dataset, source.closest(".card"));
}

function followLink({ run, start, end, gpu, step, find, flame, at, measure, command, rank }, card) {
  const now = currentPlace();
  if (command) return sayHowToGet(rank, command, card);
  if (measure) return jump({ ...now, heat: measure, at: null });
  if (flame !== undefined) return jump({ ...now, flame, at: "flame" });
  if (at && !run) return jump({ ...now, at });
  // Whatever was searched for or outlined before would only confuse.
  const place = { run: run ?? now.run, heat: now.heat, at: at ?? "timeline" };
  if (String(place.run) === String(now.run)) place.flame = now.flame;
  if (find) place.find = `"${find}"`;
  if (start) Object.assign(place, { mark: spanText(start, end), gpu });
  if (step) place.view = spanText(...around({ start: Number(start), end: Number(end) }, STEP_ROOM));
  return jump(place);
}

function sayHowToGet(rank, command, card) {
  const notice = document.querySelector(".no-detail");
  notice.querySelector("b").textContent = document.querySelector(`[data-rank="${rank}"][data-command] span`).textContent;
  notice.querySelector("code").textContent = command;
  notice.hidden = false;
  card.append(notice);
  notice.scrollIntoView({ block: "nearest" });
  giveFocus(notice);
}

// In the run, or else above the tabs. A later row of the plan may word a fix otherwise than a finding does.
function partNamed(article, name) {
  const inside = [".later [data-place]", "[data-place]"].flatMap((among) => [...article?.querySelectorAll(among) ?? []]);
  return [article, ...inside, ...all("[data-place]:not(.run, .run *)")].find((part) => part?.dataset.place === name);
}

function landOn(article, name) {
  const part = partNamed(article, name);
  if (!part) return;
  for (let fold = part.closest("details"); fold; fold = fold.parentElement.closest("details")) fold.open = true;
  const fits = (each) => each.offsetHeight < innerHeight - reading.edge - SLIVER_PX;
  const finding = part.closest(".finding");
  const whole = finding && fits(finding) ? finding : part;
  whole.scrollIntoView({ block: fits(whole) && (name === "timeline" || name === "flame") ? "nearest" : "start" });
  if (name === "timeline") timelines.get(article).bringIntoSight(reading.edge);
  const inner = { timeline: ".lanes", flame: ".chosen > button" }[name];
  giveFocus((inner && part.querySelector(inner)) ?? part);
}
