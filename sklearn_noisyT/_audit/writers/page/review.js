// Going through the rows of the review form, and saving the answers for --verified.
"use strict";

const byId = (id) => document.getElementById(id);
const form = JSON.parse(byId("form-data").textContent);

// ---- Progress. It is a list of steps, [item, class], so that undoing drops the last one.

const SKIP = -1; // in place of a class
const CANNOT_TELL = -2; // likewise
const AGAIN = -1; // in place of an item: the skipped rows are asked again
const stepsKey = `noisyt:${form.origin}:steps:${form.key}`;
// Answers stay here until they are saved, since another audit may replace this report.
const unsavedPrefix = `noisyt:${form.origin}:unsaved:`;
const unsavedKey = unsavedPrefix + form.key;

let steps = [];
let canStore = true;
let isSaved = true;

function withStorage(action) {
  try {
    action(localStorage);
  } catch {
    canStore = false; // it is full, or the browser's settings forbid it
  }
}

function load() {
  withStorage((storage) => {
    steps = JSON.parse(storage.getItem(stepsKey)) ?? [];
    isSaved = storage.getItem(unsavedKey) === null;
  });
}

function change(newSteps) {
  steps = newSteps;
  isSaved = answers().size === 0;
  withStorage((storage) => {
    storage.setItem(stepsKey, JSON.stringify(steps));
    if (isSaved) storage.removeItem(unsavedKey);
    else storage.setItem(unsavedKey, toCsv());
  });
  show();
}

function answers() {
  return new Map(steps.filter(([item, answer]) => item !== AGAIN && answer !== SKIP));
}

// The first item without an answer that has not been skipped in this pass, or -1.
function currentItem() {
  const pass = steps.slice(steps.findLastIndex(([item]) => item === AGAIN) + 1);
  const done = new Set([...answers().keys(), ...pass.map(([item]) => item)]);
  return form.items.findIndex((_, index) => !done.has(index));
}

function answer(classIndex) {
  if (currentItem() >= 0) change([...steps, [currentItem(), classIndex]]);
}

// ---- The file.

function toCsv() {
  const given = answers();
  const labelColumn = form.header.indexOf("true_label");
  // The records after those of the items are the answers of earlier rounds.
  const records = form.records.map((record, index) => {
    if (!given.has(index)) return record;
    const label = given.get(index) === CANNOT_TELL ? "can't tell" : form.savedClasses[given.get(index)];
    return record.with(labelColumn, label);
  });
  const quote = (cell) => `"${cell.replaceAll('"', '""')}"`;
  return "\ufeff" + [form.header, ...records].map((row) => row.map(quote).join(",") + "\r\n").join("");
}

function download(csv, key) {
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob([csv], { type: "text/csv" }));
  link.download = "answers.csv";
  link.click();
  withStorage((storage) => storage.removeItem(key));
}

function offerEarlierAnswers(storage) {
  for (const key of Object.keys(storage)) {
    if (!key.startsWith(unsavedPrefix) || key === unsavedKey) continue;
    const csv = storage.getItem(key);
    const button = element("button", "Save the answers left in an earlier report");
    button.onclick = () => download(csv, key);
    byId("earlier").append(button);
  }
}

// ---- The page. Users' text only ever becomes a text node.

function element(tag, text) {
  const made = document.createElement(tag);
  made.textContent = text;
  return made;
}

// A long name may break after its punctuation, but not within a word.
function showName(parent, name) {
  const parts = name.split(/(?<=[_/.:,;|>])/);
  parent.replaceChildren(...parts.flatMap((part) => [part, document.createElement("wbr")]));
  return parent;
}

function showItem(item) {
  byId("picture").hidden = !item?.thumbnail;
  if (item?.thumbnail) byId("picture").src = item.thumbnail;
  byId("text").textContent = item?.text ?? "";
  const cells = (item?.cells ?? []).map(([name, value]) => {
    const cell = element("div", "");
    cell.append(showName(element("dt", ""), name), element("dd", value));
    return cell;
  });
  byId("cells").replaceChildren(...cells);
  const place = item ? [`Row ${item.row}`, item.id, item.source] : [];
  byId("place").textContent = place.filter(Boolean).join(" · ");
  byId("choices").hidden = byId("skip").hidden = byId("unknown").hidden = !item;
  byId("keep").hidden = !item?.given;
  showName(byId("keep").lastElementChild, item?.given ?? "");
}

function showProgress(index, nAnswers) {
  byId("position").textContent = index < 0 ? "Done" : `${index + 1} of ${form.items.length}`;
  byId("progress").value = nAnswers / form.items.length;
  byId("end").textContent = index < 0 ? "Save the answers, and pass that file to the same command with --verified." : "";
  byId("again").hidden = index >= 0 || nAnswers === form.items.length;
  byId("undo").disabled = !steps.length;
  byId("start").textContent = steps.length ? "Go on checking" : "Check the labels";

  const [item, label] = steps.at(-1) ?? [AGAIN];
  const outcome = label === SKIP ? "was skipped" : label === CANNOT_TELL ? "can't be told" : `is “${form.classes[label]}”`;
  byId("last").textContent = item === AGAIN ? "" : `Row ${form.items[item].row} ${outcome}.`;
}

function showStatus(nAnswers) {
  const counted = nAnswers ? `${nAnswers} answered${isSaved ? " and saved" : ", not yet saved"}.` : "";
  const risk = canStore ? "" : " This browser won't keep your progress, so save before you leave.";
  for (const status of document.querySelectorAll(".status")) status.textContent = counted + risk;
  for (const button of document.querySelectorAll(".save")) button.disabled = !nAnswers;
}

function show() {
  showItem(form.items[currentItem()]);
  showProgress(currentItem(), answers().size);
  showStatus(answers().size);
  closeSearch();
  byId("item").scrollTop = 0;
}

// ---- Picking a class by typing.

const MAX_MATCHES = 200;
const plain = (text) => text.normalize("NFKD").replace(/\p{M}/gu, "").toLowerCase();
const plainClasses = form.classes.map(plain);
let matches = [];
let marked = 0;

// Classes that hold every word: first the very name, and then those that start with it.
function findClasses(typed) {
  const query = plain(typed.trim());
  const words = query.split(/\s+/);
  const merit = (index) =>
    (form.classes[index] === typed.trim()) + (plainClasses[index] === query) + plainClasses[index].startsWith(query);
  return [...plainClasses.keys()]
    .filter((index) => words.every((word) => plainClasses[index].includes(word)))
    .sort((first, second) => merit(second) - merit(first))
    .slice(0, MAX_MATCHES);
}

function showMatches() {
  const options = matches.map((classIndex, position) => {
    const option = showName(element("li", ""), form.classes[classIndex]);
    Object.assign(option, { id: `match-${position}`, role: "option", ariaSelected: position === marked });
    option.onclick = () => answer(classIndex);
    return option;
  });
  byId("matches").replaceChildren(...(options.length ? options : [element("li", "No class has that name.")]));
  byId("matches").hidden = false;
  byId("search").ariaExpanded = true;
  byId("search").setAttribute("aria-activedescendant", `match-${marked}`);
  options[marked]?.scrollIntoView({ block: "nearest" });
}

function openSearch() {
  matches = findClasses(byId("search").value);
  // With nothing typed, Enter must not pick the first class.
  marked = byId("search").value.trim() ? 0 : -1;
  showMatches();
}

function closeSearch() {
  byId("search").value = "";
  byId("search").ariaExpanded = false;
  byId("matches").hidden = true;
  if (byId("form").open) byId("item").focus();
}

function onSearchKey(event) {
  const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (event.isComposing || !(step || ["Enter", "Escape"].includes(event.key))) return;
  event.preventDefault();
  if (event.key === "Escape") closeSearch();
  else if (step) {
    marked = Math.min(Math.max(marked + step, 0), matches.length - 1);
    showMatches();
  } else if (marked in matches) answer(matches[marked]);
}

// ---- Buttons and keys.

const KEYS = { k: "keep", t: "unknown", c: "search", n: "skip", u: "undo", arrowright: "skip", arrowleft: "undo" };

function onKey(event) {
  if (event.target === byId("search")) return onSearchKey(event);
  const control = byId(KEYS[event.key.toLowerCase()]);
  // A key that is held down would answer rows that nobody has seen.
  if (!control?.offsetParent || event.repeat || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  if (control === byId("search")) control.focus();
  else control.click();
}

byId("start").onclick = () => byId("form").showModal();
byId("close").onclick = () => byId("form").close();
byId("keep").onclick = () => answer(form.classes.indexOf(form.items[currentItem()].given));
byId("unknown").onclick = () => answer(CANNOT_TELL);
byId("skip").onclick = () => answer(SKIP);
byId("undo").onclick = () => change(steps.slice(0, -1));
byId("again").onclick = () => change([...steps, [AGAIN, SKIP]]);
byId("search").onfocus = byId("search").oninput = openSearch;
document.onkeydown = onKey;
for (const button of document.querySelectorAll(".save")) {
  button.onclick = () => {
    download(toCsv(), unsavedKey);
    isSaved = true;
    show();
  };
}
// Another tab with this report has moved on.
window.onstorage = () => {
  load();
  show();
};
window.onbeforeunload = (event) => {
  if (!canStore && !isSaved) event.preventDefault();
};

load();
withStorage(offerEarlierAnswers);
show();
