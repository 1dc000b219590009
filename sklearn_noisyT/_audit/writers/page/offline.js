// The report's form: its answers stay in the browser, and are downloaded for --verified.

const report = JSON.parse(byId("form-data").textContent);
const batch = new Deck(report.cards.slice(0, report.nAsked));
const recordedAnswers = new Map(report.cards.map((card) => [card, card.answers]));

// ---- The answers. A page can't know whether a download worked, so it keeps them until a later
// report shows that the audit's record has them.

const ACTIONS = `noisyt:${report.origin}:actions:`;
const FILES = `noisyt:${report.origin}:unsaved:`; // for the reports that replace this one

let actions = []; // oldest first
let canStore = true;
let downloaded = null; // the text of the last download

const latest = (list) => new Map(list.map((action) => [action.rows[0], action]));
const idInFile = (action) => action.laterId ?? action.id;
const storedActions = (key) => JSON.parse(withStorage((storage) => storage.getItem(ACTIONS + key)) ?? "[]");

function showActions() {
  const answers = latest(actions);
  for (const [card, recorded] of recordedAnswers) card.answers = answers.has(card.key) ? [answers.get(card.key)] : recorded;
  page.classes = [...new Set([...report.classes, ...actions.flatMap((action) => namesIn(action.label))])];
}

function keep(action) {
  const isUndo = action.kind === "undo";
  actions = isUndo ? actions.filter(({ id }) => id !== action.id) : [...actions, action];
  // An answer that counts again must be later than the one that an earlier download may have.
  const restored = isUndo && latest(actions).get(action.rows[0]);
  if (restored) restored.laterId = newId();
  const stored = withStorage((storage) => {
    storage.setItem(ACTIONS + report.key, JSON.stringify(actions));
    storage.setItem(FILES + report.key, toCsv());
  });
  canStore = stored !== undefined;
}

// ---- The file

// As in writers/spreadsheets.py: text must not become a formula.
const inert = (text) =>
  /^[-+]\d+(\.\d+)?$/.test(text) ? text : text.replace(/(?:^|(?<=[;\t\r\n]))(?=[ "]*[=+@＝＋－＠-])|^(?=[\t\r\n])/g, "'");

function toCsv() {
  const answers = latest(actions);
  const records = report.records.map(([key, cells]) => {
    const action = answers.get(key);
    if (!action) return [...cells, "", "", "", ""];
    const more = [action.comment ?? "", action.reviewer, action.kind, idInFile(action)].map(inert);
    return [...cells.with(report.header.indexOf("true_label"), inert(action.label ?? "can't tell")), ...more];
  });
  const header = [...report.header, "comment", "reviewer", "answer_kind", "answer_id"];
  const quote = (cell) => `"${cell.replaceAll('"', '""')}"`;
  return "\ufeff" + [header, ...records].map((row) => row.map(quote).join(",") + "\r\n").join("");
}

function download(csv) {
  element("a", { href: URL.createObjectURL(new Blob([csv], { type: "text/csv" })), download: "answers.csv" }).click();
}

function offerEarlierAnswers(storage) {
  const recordedIds = new Set(report.recordedIds);
  for (const name of Object.keys(storage).filter((name) => name.startsWith(FILES))) {
    const key = name.slice(FILES.length);
    if (key === report.key) continue;
    const remove = () => [name, ACTIONS + key].forEach((one) => storage.removeItem(one));
    if (ACTIONS + key in storage && [...latest(storedActions(key)).values()].every((one) => recordedIds.has(idInFile(one)))) {
      remove();
      continue;
    }
    const discard = () => {
      if (!confirm("Delete those answers from this browser?")) return;
      remove();
      offer.remove();
    };
    const offer = element(
      "p",
      { className: "warning" },
      "This browser has answers from an earlier report that the audit may not have. ",
      element("button", { onclick: () => download(storage.getItem(name)) }, "Download them"),
      " ",
      element("button", { onclick: discard }, "Discard them"),
    );
    byId("earlier").append(offer);
  }
}

// ---- The page

function showStatus() {
  const nAnswers = latest(actions).size;
  const isDownloaded = nAnswers && downloaded === toCsv();
  const said = [
    nAnswers ? `${nAnswers} answered.` : "",
    isDownloaded ? "The download was started: check that you have answers.csv." : nAnswers ? "Download the answers when you stop." : "",
    canStore ? "" : "This browser won't keep your progress.",
  ];
  for (const status of document.querySelectorAll(".status")) status.textContent = said.join(" ");
  for (const button of document.querySelectorAll(".download")) button.disabled = !nAnswers;
  byId("start").textContent = !report.nAsked ? "See the answers" : nAnswers ? "Go on checking" : "Check the labels";
  byId("progress").value = 1 - batch.unanswered.length / (report.nAsked || 1);
  const position = batch.current ? `${batch.position + 1} of ${report.nAsked}` : "The end";
  setText("position", form.deck === batch ? position : "Earlier row");
}

function showList(isShown) {
  byId("list").hidden = !isShown;
  byId("form").hidden = isShown;
  byId("toggle").textContent = isShown ? "One row" : "All rows";
  if (!isShown) return byId("item").focus();
  const query = byId("query").value.trim().toLowerCase();
  const tiles = report.cards.map((card, index) =>
    tileOf(card, card.picture, () => {
      if (index < report.nAsked) batch.position = index;
      form.show(index < report.nAsked ? batch : new Deck([card]));
      showList(false);
    }),
  );
  byId("tiles").classList.toggle("pictures", report.hasPictures);
  byId("tiles").replaceChildren(...tiles.filter((tile) => tile.textContent.toLowerCase().includes(query)));
}

const page = {
  classes: report.classes,
  buttons: report.buttons,
  hasPictures: report.hasPictures,
  get reviewer() {
    return byId("name").value.trim();
  },
  pictureOf: (card) => card.picture,
  submit(action, deck) {
    keep(action);
    if (action.kind !== "undo" && deck === batch) batch.goToOpen(batch.position);
    form.show(action.kind === "undo" ? deck : batch);
  },
  onShow: showStatus,
};
const form = new ReviewForm(page);

// Not on the form's submit, which a notebook's frame does not allow.
byId("start").onclick = (event) => {
  event.preventDefault();
  if (!byId("name").reportValidity()) return;
  withStorage((storage) => storage.setItem("noisyt:reviewer", page.reviewer));
  form.show();
  byId("checking").showModal();
  showList(!report.nAsked);
  form.waitUntilSeen();
};
byId("close").onclick = () => byId("checking").close();
byId("toggle").onclick = () => showList(byId("list").hidden);
byId("query").oninput = () => showList(true);
byId("name").value = withStorage((storage) => storage.getItem("noisyt:reviewer")) ?? "";
for (const button of document.querySelectorAll(".download")) {
  button.onclick = () => {
    download((downloaded = toCsv()));
    showStatus();
  };
}
// Another tab with this report has moved on.
window.onstorage = (event) => {
  if (event.key !== ACTIONS + report.key || event.newValue === null) return;
  actions = storedActions(report.key);
  showActions();
  form.show();
};
window.onbeforeunload = (event) => {
  if (!canStore && actions.length) event.preventDefault();
};

canStore = withStorage(offerEarlierAnswers) !== undefined;
actions = storedActions(report.key);
showActions();
batch.goToOpen(0);
form.show(batch);
