// Sort a table by the column whose heading is clicked. Unknown values go last.

function sortBy(heading) {
  const before = heading.getAttribute("aria-sort");
  const descending = before ? before === "ascending" : heading.classList.contains("number");
  sortTable(heading.closest(".scroll"), heading.cellIndex, descending);
}

// What `sortTable` was last given, if anything.
function orderOf(table) {
  const heading = table.querySelector("th[aria-sort]");
  return heading && [heading.cellIndex, heading.getAttribute("aria-sort") === "descending"];
}

function sortTable(table, column, descending) {
  const headings = [...table.querySelectorAll(".sortable th")];
  if (!headings[column]) return;
  for (const other of headings) other.removeAttribute("aria-sort");
  headings[column].setAttribute("aria-sort", descending ? "descending" : "ascending");

  const [body, numeric] = [table.querySelector("tbody"), headings[column].classList.contains("number")];
  const key = ({ cells }) => (numeric ? cells[column].dataset.sort : cells[column].textContent.trim());
  const order = (a, b) => (numeric ? a - b : a.localeCompare(b, "en", { numeric: true }));
  const rows = [...body.rows].sort((first, second) => {
    const [a, b] = [key(first), key(second)];
    return !a || !b ? !a - !b : order(a, b) * (descending ? -1 : 1);
  });
  body.append(...rows);
}
