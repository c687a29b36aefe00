// What lies under the pointer, in words.

// The innermost event at `time`, else the nearest within `slack`, else -1.
function eventAt(row, time, slack) {
  let [best, nearest] = [-1, slack];
  for (let i = after(row.start, time + slack) - 1; i >= 0 && row.reach[i] >= time - slack; i--) {
    const distance = Math.max(row.start[i] - time, time - row.end[i], 0);
    if (distance < nearest) [best, nearest] = [i, distance];
  }
  return best;
}

function describeEvent(data, row, i) {
  const [tone, length] = [row.tone[i], row.end[i] - row.start[i]];
  const isCall = ["python", "calls", "os"].includes(row.lane.kind);
  return [
    (row.lane.kind === "idle" ? "Idle: " : "") + eventLabel(data, row, i),
    `${duration(length)}, from ${instant(data.origin + row.start[i], Math.min(length, 1e5))}`,
    row.bytes[i] && `${figure(row.bytes[i] / length)} GB/s`,
    isCall && tone !== "call" && `Kept the GPU idle: ${LABELS[tone]}`,
    row.lane.kind === "projected" && "From the first operation it launched to the last",
    ["kernels", "python"].includes(row.lane.kind) && data.names[row.name[i]][1],
  ];
}

function describeBin(data, row, time) {
  const bin = after(data.edges, time) - 1;
  const length = data.edges[bin + 1] - data.edges[bin];
  const shares = Object.entries(row.cover)
    .filter(([, times]) => times[bin])
    .map(([tone, times]) => `${LABELS[tone] ?? "Busy"}: ${figure((100 * times[bin]) / length)}%`);
  return shares.length ? [`${duration(length)}, aggregated`, ...shares] : null;
}
