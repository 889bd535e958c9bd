for (const header of document.querySelectorAll("th[data-first]")) {
  header.querySelector("button").addEventListener("click", () => {
    const flipped = { ascending: "descending", descending: "ascending" };
    const order = flipped[header.getAttribute("aria-sort")] || header.dataset.first;
    for (const other of header.parentNode.children) other.removeAttribute("aria-sort");
    header.setAttribute("aria-sort", order);
    const body = header.closest("table").tBodies[0];
    const sign = order === "ascending" ? 1 : -1;
    // An undefined value goes last in either order.
    const key = (row) => {
      const value = sign * Number(row.cells[header.cellIndex].dataset.value);
      return Number.isNaN(value) ? Number.MAX_VALUE : value;
    };
    body.append(...[...body.rows].sort((a, b) => key(a) - key(b)));
  });
}
