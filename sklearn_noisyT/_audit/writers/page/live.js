// The live page: the rows to answer, the figures, and the views.

const N_AHEAD = 4; // the rows that are kept ready, with the one that is shown
const MAX_OPEN = 40; // a reviewer who has skipped so many rows gets no more
const SKIP_LENGTH = 10; // a skipped row comes back after so many others
const POLL = 1000; // milliseconds between requests, and if no row is ready:
const HURRIED_POLL = 200;
const AWAY = 120_000; // after so long without a key or a tap, the rows may go to others

const queue = new Deck([]);
const outbox = new Outbox();
let view = "review";
let state = { status: {}, panel: {} };
let failure = null;
let lastInput = Date.now();
let isListOld = false;
let isStopped = false;
let wake = () => {};

const page = {
  classes: start.classes,
  buttons: start.buttons,
  hasPictures: start.hasPictures,
  reviewer: withStorage((storage) => storage.getItem("noisyt:reviewer")) ?? "",
  pictureOf: (card) => (start.hasPictures ? addressOf(`/picture/${card.key}`) : null),
  thumbnailOf: (card) => (start.hasPictures ? addressOf(`/picture/${card.key}?small`) : null),

  submit(action, deck) {
    outbox.add(action);
    setText("remark", "");
    if (deck === queue && action.kind !== "undo") queue.goToOpen(queue.position);
    if (deck === queue && action.kind === "undo") queue.current.wasUndone = true;
    if (deck === queue && view !== "review") showView("review");
    if (deck !== queue && view !== "review") showParts("list");
    if (deck !== queue) form.show(queue);
    isListOld = view !== "review";
    wake();
  },
  open(deck) {
    showParts("form");
    form.show(deck);
    byId("item").focus();
  },
  accept(cards, label) {
    const action = { id: newId(), kind: "accepted", reviewer: page.reviewer, rows: cards.map(({ key }) => key), label };
    form.apply(action, cards, null, `Accepted ${quoted([label])} for ${counted(cards.length, "row")}.`);
  },
  onShow() {
    if (form.deck !== queue && !form.card) byId("to-list").click();
    setText("list-last", byId("last").textContent);
    byId("list-undo").hidden = !form.steps.length;
    showSaving();
    if (nMissing() || queue.current?.answers.length) wake();
  },
};
const form = new ReviewForm(page);
const lists = new Lists(page);

// ---- The rows to answer

const ahead = () => queue.cards.slice(queue.position).filter((card) => !card.answers.length);
const nMissing = () => (state.status.isDone || queue.unanswered.length >= MAX_OPEN ? 0 : Math.max(N_AHEAD - ahead().length, 0));

// The row that is shown never changes under the reviewer's eyes, unless the work is done.
function updateQueue(sent, { rows, cards, status }) {
  const current = queue.current;
  const isWanted = (card) => rows.includes(card.key) || !sent.includes(card) || (card === current && (card.wasUndone || !status.isDone));
  const kept = queue.cards.filter((card) => card.answers.length || isWanted(card));
  const isLongSkipped = (card, index) => !card.answers.length && index < kept.indexOf(current) - SKIP_LENGTH;
  const skipped = current?.answers.length ? [] : kept.filter(isLongSkipped);
  const open = new Set(queue.unanswered.map(({ key }) => key));
  const added = cards.filter(({ key }) => !open.has(key));
  queue.cards = [...kept.filter((card) => !skipped.includes(card)), ...skipped, ...added];
  queue.position = kept.includes(current) ? queue.cards.indexOf(current) : queue.cards.length - added.length;
  if (start.hasPictures) for (const card of added) card.preloaded = element("img", { src: page.pictureOf(card) });
}

// A row to which the reviewer has gone back may have been changed since, by anyone.
async function refreshAnswers(card) {
  const before = card?.answers;
  if (!before?.length) return;
  const [{ answers, replaced, nSeen }] = (await post("/list/rows", { rows: [card.key] })).cards;
  if (card.answers === before && !outbox.size) Object.assign(card, { answers, replaced, nSeen });
}

async function exchange() {
  await outbox.send((remark, refused) => {
    setText("remark", remark);
    if (refused && form.forget(refused.id)) setText("last", "");
  });
  failure = null;
  showSaving();
  if (isListOld && view in LISTS) lists.load();
  isListOld = false;
  await refreshAnswers(queue.current);

  const sent = queue.unanswered;
  const isActive = page.reviewer && view === "review" && Date.now() - lastInput < AWAY;
  const request = { reviewer: isActive ? page.reviewer : "", rows: sent.map(({ key }) => key), nMore: nMissing() };
  state = await post("/next", request);
  if (isActive || state.status.isDone) updateQueue(sent, state);
  page.classes = [...new Set([...state.panel.classes, ...form.steps.flatMap(({ action }) => namesIn(action.label))])];
  showFigures(state);
}

async function keepExchanging() {
  while (!isStopped) {
    await exchange().catch((error) => (failure = error));
    form.show();
    if (outbox.size && !failure) continue;
    await new Promise((resolve) => {
      wake = resolve;
      setTimeout(resolve, view === "review" && !queue.current && !state.status.isDone && !failure ? HURRIED_POLL : POLL);
    });
  }
}

// ---- The figures

function showSaving() {
  if (isStopped) return;
  const kept = outbox.canStore ? "kept in this browser" : "lost if you close this page";
  const unsaved = outbox.size ? ` Not saved yet, and ${kept}: ${counted(outbox.size, "answer")}.` : "";
  setText("saving", outbox.size ? (failure ? "Not saved" : "Saving…") : failure ? "Offline" : "All saved");
  setText("problem", failure ? describeFailure(failure) + unsaved : (state.status.problem ?? ""));
}

let shownCurve = null;
let shownTarget = null;
function showFigures({ status, panel }) {
  for (const [name, text] of Object.entries(panel.texts)) {
    for (const place of document.querySelectorAll(`[data-text=${name}]`)) if (place.textContent !== text) place.textContent = text;
  }
  setText("n-answers", status.nAnswers.toLocaleString("en"));
  setText("n-errors", status.nErrors.toLocaleString("en"));
  setText("n-disputed", status.nDisputed ? ` (${status.nDisputed})` : "");
  setText("menu", status.nDisputed ? `Menu (${status.nDisputed})` : "Menu");
  setText("present", status.present.length > 1 ? `Reviewing now: ${status.present.join(", ")}.` : "");
  if (panel.curve !== shownCurve) byId("curve").innerHTML = shownCurve = panel.curve;
  if (panel.maxError !== shownTarget && panel.maxError !== null) {
    shownTarget = panel.maxError;
    byId("max-error").value = Number((100 * panel.maxError).toPrecision(6));
  }
  byId("waiting").hidden = status.isDone;
  byId("certified").hidden = !(status.isDone && panel.isCertified);
  byId("uncertified").hidden = !status.isDone || panel.isCertified;
  byId("settle").hidden = !(status.isDone && status.nDisputed);
  // The report has suggestions for rows that may still be asked.
  for (const link of document.querySelectorAll("[data-file]")) {
    link.hidden = !status.isDone && (link.dataset.file === "report.html" || byId("end").contains(link));
    link.href = addressOf(`/${link.dataset.file}`);
  }
}

// ---- The views

function showParts(part) {
  for (const id of ["form", "list", "results"]) byId(id).hidden = id !== part;
  byId("to-list").hidden = part !== "form" || view === "review";
}

function showView(name) {
  view = name;
  byId("menu").ariaExpanded = false;
  for (const tab of document.querySelectorAll("nav button")) tab.ariaCurrent = tab.value === name ? "page" : null;
  showParts(name === "review" ? "form" : name === "results" ? name : "list");
  form.show(queue);
  if (name in LISTS) lists.show(name);
  if (name === "review") {
    form.waitUntilSeen();
    byId("item").focus();
  }
}

function askName() {
  byId("name").value = page.reviewer;
  byId("welcome").showModal();
}

for (const tab of document.querySelectorAll("nav button")) tab.onclick = () => showView(tab.value);
byId("menu").onclick = () => (byId("menu").ariaExpanded = byId("menu").ariaExpanded !== "true");
byId("settle").onclick = () => showView("disputed");
byId("list-undo").onclick = () => form.undo();
byId("to-list").onclick = () => {
  showParts("list");
  form.show(queue);
};
byId("reviewer").onclick = askName;
byId("naming").onsubmit = (event) => {
  event.preventDefault();
  page.reviewer = byId("name").value.trim();
  withStorage((storage) => storage.setItem("noisyt:reviewer", page.reviewer));
  byId("welcome").close();
};
byId("welcome").onclose = () => {
  if (!page.reviewer) return askName();
  setText("reviewer", page.reviewer);
  showView(view);
};
byId("targeting").onsubmit = (event) => {
  event.preventDefault();
  const maxError = Number((byId("max-error").value / 100).toPrecision(6));
  post("/target", { maxError }).then(wake, (error) => setText("remark", describeFailure(error)));
};
byId("stop").onclick = async () => {
  if (outbox.size) return setText("remark", "Some answers are not saved yet.");
  if (!confirm("Stop the review for everyone? All answers are kept.")) return;
  isStopped = true;
  wake();
  await post("/stop", {}).catch(() => {}); // as the server may be gone before it replies
  document.body.replaceChildren(byId("stopped").content);
};
for (const kind of ["keydown", "pointerdown"]) document.addEventListener(kind, () => (lastInput = Date.now()));
window.onbeforeunload = (event) => {
  if (outbox.size && (failure || !outbox.canStore)) event.preventDefault();
};

setText("reviewer", page.reviewer || "Your name");
showView("review");
if (!page.reviewer) askName();
keepExchanging();
