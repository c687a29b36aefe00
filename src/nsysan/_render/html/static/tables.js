// Sort a table by the column whose heading is clicked. Unknown values go last.

function sortBy(heading) {
  const numeric = heading.classList.contains("number");
  const before = heading.getAttribute("aria-sort");
  const descending = before ? before === "ascending" : numeric;
  for (const other of heading.parentElement.children) other.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", descending ? "descending" : "ascending");

  const body = heading.closest("table").tBodies[0];
  const key = ({ cells }) => {
    const cell = cells[heading.cellIndex];
    return numeric ? cell.dataset.sort : cell.textContent.trim();
  };
  const order = (a, b) => (numeric ? a - b : a.localeCompare(b, "en", { numeric: true }));
  const rows = [...body.rows].sort((first, second) => {
    const [a, b] = [key(first), key(second)];
    return !a || !b ? !a - !b : order(a, b) * (descending ? -1 : 1);
  });
  body.append(...rows);
}
