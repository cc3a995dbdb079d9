// Sorting, filtering, dialogs and copying. The pages are readable without this script.
// The URL holds all state, so that Back restores it and a link shares it.
document.documentElement.classList.add("scripted");

function getParameter(name) {
  return new URL(location.href).searchParams.get(name) ?? "";
}

function setParameter(name, value) {
  const url = new URL(location.href);
  if (value) url.searchParams.set(name, value);
  else url.searchParams.delete(name);
  history.replaceState(history.state, "", url);
}

// `order` is the column's number from 1, negative for descending. Any other value restores `rows`.
function sortRows(table, rows, order) {
  const heading = table.tHead.rows[0].cells[Math.abs(order) - 1];
  for (const cell of table.tHead.rows[0].cells) cell.ariaSort = null;
  if (!heading) return table.tBodies[0].append(...rows);
  const isNumeric = heading.classList.contains("n");
  const getValue = (row) => {
    const cell = row.cells[heading.cellIndex];
    return isNumeric ? parseFloat(cell.dataset.order) : cell.textContent;
  };
  const isMissing = (value) => value === "" || Number.isNaN(value);
  const compareRows = (first, second) => {
    const [a, b] = [getValue(first), getValue(second)];
    if (isMissing(a) || isMissing(b)) return isMissing(a) - isMissing(b);
    return (isNumeric ? a - b : a.localeCompare(b, "en", { numeric: true })) * Math.sign(order);
  };
  table.tBodies[0].append(...rows.toSorted(compareRows));
  heading.ariaSort = order > 0 ? "ascending" : "descending";
}

// A word that is a whole name matches only that name. Any other word matches part of a row's text.
function filterRows(rows, query) {
  const listTexts = (row, selector) => [...row.querySelectorAll(selector)].map((node) => node.textContent.toLowerCase());
  const names = rows.map((row) =>
    listTexts(row, ".name > a").flatMap((text) => text.split(" ")).flatMap((name) => [name, name.split(":")[0]]));
  const allNames = new Set(names.flat());
  const words = query.toLowerCase().split(/\s+/).filter(Boolean);
  for (const [index, row] of rows.entries()) {
    const text = listTexts(row, ":scope > :not(.n)").join(" ");
    row.hidden = !words.every((word) => (allNames.has(word) ? names[index].includes(word) : text.includes(word)));
  }
}

// Adds the controls of one table, and returns a function that applies the URL's state to it.
function initializeBoard(board) {
  const table = board.querySelector("table");
  const rows = [...table.tBodies[0].rows];
  const filter = board.querySelector(".filter");
  const [filterName, sortName] = [board.dataset.key, `${board.dataset.key}-sort`];
  let appliedOrder = 0;

  function applyState() {
    const order = Number(getParameter(sortName));
    // Moving a row takes the focus from its links.
    if (order !== appliedOrder) sortRows(table, rows, (appliedOrder = order));
    if (!filter) return;
    const query = getParameter(filterName);
    const input = filter.querySelector("input");
    if (input.value !== query) input.value = query;
    filterRows(rows, query);
    const count = rows.filter((row) => !row.hidden).length;
    filter.querySelector("output").textContent = query ? `${count} of ${rows.length} rows` : "";
  }

  for (const heading of rows.length > 1 ? table.tHead.rows[0].cells : []) {
    const button = document.createElement("button");
    const columnNumber = heading.cellIndex + 1;
    button.ariaLabel = `Sort by ${heading.firstChild.textContent.trim()}`;
    button.addEventListener("click", () => {
      setParameter(sortName, heading.ariaSort === "ascending" ? -columnNumber : columnNumber);
      applyState();
    });
    heading.append(button);
  }
  if (filter) {
    filter.hidden = false;
    filter.addEventListener("input", (event) => {
      setParameter(filterName, event.target.value);
      applyState();
    });
  }
  return applyState;
}

function initializeCommand(container) {
  const field = container.querySelector("textarea");
  const button = document.createElement("button");
  button.textContent = "Copy";
  button.ariaLive = "polite";
  button.addEventListener("click", async () => {
    try {
      await navigator.clipboard.writeText(field.value);
      button.textContent = "Copied";
    } catch {
      // A page without HTTPS has no clipboard API.
      field.select();
      button.textContent = document.execCommand("copy") ? "Copied" : "Selected";
    }
    setTimeout(() => (button.textContent = "Copy"), 2000);
  });
  field.addEventListener("focus", () => field.select());
  container.append(button);
}

function findDialog(hash) {
  const element = document.getElementById(hash.slice(1));
  return element instanceof HTMLDialogElement ? element : null;
}

// Opens the dialog that the URL names, and closes any other.
function applyDialogState() {
  const dialog = findDialog(location.hash);
  for (const other of document.querySelectorAll("dialog[open]")) if (other !== dialog) other.close();
  if (dialog && !dialog.open) {
    dialog.showModal();
    dialog.querySelector(".close").focus();
  }
}

document.addEventListener("click", (event) => {
  const link = event.target.closest("a[href^='#']");
  if (link?.matches(".close")) {
    event.preventDefault();
    link.closest("dialog").close();
  } else if (link && findDialog(link.hash) && !(event.ctrlKey || event.metaKey || event.shiftKey)) {
    event.preventDefault();
    history.pushState({ openedDialog: true }, "", link.hash);
    applyDialogState();
  }
});

// Escape, the backdrop and the Close link leave the history as it was before the dialog opened.
document.addEventListener("close", (event) => {
  if (event.target.open || event.target !== findDialog(location.hash)) return;
  if (history.state?.openedDialog) history.back();
  else history.replaceState(null, "", location.pathname + location.search);
}, true);

document.querySelectorAll(".command").forEach(initializeCommand);
const stateListeners = [...[...document.querySelectorAll(".board")].map(initializeBoard), applyDialogState];
for (const listener of stateListeners) {
  addEventListener("popstate", listener);
  listener();
}
