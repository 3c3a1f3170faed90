// A file has no server, so it searches and sorts its list of jobs by itself.
"use strict";
const table = document.querySelector("table.jobs");
const search = document.querySelector("#search input");

function valueOf(body, column) {
  const cell = body.rows[0].cells[column];
  return "value" in cell.dataset ? parseFloat(cell.dataset.value) : cell.textContent.trim().toLowerCase();
}

function sortBy(heading, first) {
  const was = heading.getAttribute("aria-sort");
  const descending = was ? was === "ascending" : first === "-";
  for (const other of table.tHead.rows[0].cells) other.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", descending ? "descending" : "ascending");
  const rows = [...table.tBodies].map((body) => [valueOf(body, heading.cellIndex), body]);
  rows.sort(([a], [b]) => Number.isNaN(a) - Number.isNaN(b) || ((a > b) - (a < b)) * (descending ? -1 : 1));
  table.append(...rows.map(([, body]) => body));
}

if (table) {
  search.form.onsubmit = () => false;
  search.oninput = () => {
    const words = search.value.toLowerCase().split(/\s+/);
    for (const body of table.tBodies) body.hidden = !words.every((word) => body.dataset.text.includes(word));
  };
  for (const link of table.tHead.querySelectorAll("a")) {
    link.onclick = () => (sortBy(link.parentElement, link.dataset.first), false);
  }
}
