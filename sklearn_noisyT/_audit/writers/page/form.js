// Answering one row at a time, in the report and on the live page.

// A row takes no answer for so many milliseconds, in which the second of two taps would come.
const TIME_TO_SEE = 400;

// Some rows, and the position of the one that is shown. That may be just after the last.
class Deck {
  constructor(cards, position = 0) {
    Object.assign(this, { cards, position });
  }

  get current() {
    return this.cards[this.position];
  }

  get unanswered() {
    return this.cards.filter((card) => !card.answers.length);
  }

  goToOpen(from) {
    const found = this.cards.findIndex((card, index) => index >= from && !card.answers.length);
    this.position = found < 0 ? this.cards.length : found;
  }
}

// Digits are the keys of the buttons, unless they could be taken for the names of other classes.
function keysFor(classes) {
  if (classes.every((name) => /^\d$/.test(name))) return classes;
  const areNumbers = 2 * classes.filter((name) => /^-?\d/.test(name)).length > classes.length;
  return [...(areNumbers ? "abcdefghij" : "1234567890")];
}

// `page` has the classes, the buttons, hasPictures and the reviewer, and these functions:
//   pictureOf(card)      the picture's address, if any
//   submit(action, deck) keeps an answer, or its undoing, and moves the deck on
//   onShow()             shows the page's own parts
class ReviewForm {
  constructor(page) {
    this.page = page;
    this.steps = []; // that can be undone
    this.search = new ClassSearch((name) => (hasTags && name !== null ? this.toggle(name, true) : this.record(name)));
    byId("confirm").onclick = () => this.answer(tagLabel(this.tags()));
    byId("find").onclick = () => this.openSearch("");
    byId("unknown").onclick = () => this.answer(null);
    byId("undo").onclick = () => this.undo();
    byId("previous").onclick = () => this.move(-1);
    byId("next").onclick = () => this.move(1);
    byId("again").onclick = () => {
      this.deck.goToOpen(0);
      this.show();
    };
    byId("comment").oninput = () => (this.card.comment = byId("comment").value);
    byId("comment").onkeydown = (event) => this.onCommentKey(event);
    document.addEventListener("keydown", (event) => this.onKey(event));
  }

  // ---- Showing

  show(deck = this.deck) {
    this.deck = deck;
    if (deck.current !== this.card) this.showCard(deck.current);
    const card = this.card;
    setText("place", card ? placeOf(card, this.page.pictureOf(card)) : "");
    const comment = card?.comment ?? this.ownAnswer()?.comment ?? "";
    if (byId("comment").value !== comment) byId("comment").value = comment;
    byId("answers").replaceChildren((card && answersOf(card)) ?? "");
    for (const button of byId("choices").children) {
      button.ariaPressed = hasTags ? this.tags().includes(button.value) : card.answers.some(({ label }) => label === button.value);
    }
    if (hasTags) setText("chosen", this.tags().length ? `Save ${counted(this.tags().length, "tag")}` : "No tags");
    byId("end").hidden = Boolean(card);
    byId("answering").hidden = byId("unknown").hidden = byId("next").hidden = !card;
    setText("forward", card?.answers.length ? "Next" : "Skip");
    byId("again").hidden = !deck.unanswered.length;
    byId("previous").disabled = !deck.position;
    byId("undo").disabled = !this.steps.length;
    this.page.onShow();
  }

  showCard(card) {
    this.card = card;
    this.search.close();
    const content = card ? contentOf(card, this.page.pictureOf(card)) : [];
    if (card && !content.length) {
      const lack = this.page.hasPictures ? "The picture can't be read." : "There is nothing to show but the row's number. Look it up in your data.";
      content.push(element("p", { className: "muted" }, lack));
    }
    byId("content").replaceChildren(...content);
    // A tiny picture gets harder to read if it is enlarged much further.
    byId("content").querySelector("img")?.addEventListener("load", ({ target }) => {
      target.style.maxHeight = `${Math.max(4 * target.naturalHeight, 280)}px`;
    });
    byId("item").scrollTop = 0;
    this.showChoices(card);
    this.waitUntilSeen();
    // A button that kept the focus would answer again on Enter.
    if (byId("form").contains(document.activeElement)) byId("item").focus();
  }

  showChoices(card) {
    const { classes, buttons: fixed } = this.page;
    const offered = !card ? [] : fixed ? [...fixed, ...classes] : card.likely;
    const names = [...new Set([...offered, ...this.tags()])];
    const keys = keysFor(fixed ?? classes);
    const buttons = names.map((name, index) => {
      const key = keys[index] && keys[index] !== name && element("kbd", { ariaHidden: true }, keys[index]);
      const onclick = () => (hasTags ? this.toggle(name) : this.answer(name));
      const button = element("button", { value: name, onclick }, key, nameOf(name));
      button.setAttribute("aria-keyshortcuts", keys[index] ?? "");
      return button;
    });
    byId("choices").replaceChildren(...buttons);
  }

  async waitUntilSeen() {
    const turn = (this.turn = Symbol());
    byId("form").ariaBusy = true;
    await byId("content").querySelector("img")?.decode().catch(() => {});
    await new Promise((resolve) => setTimeout(resolve, TIME_TO_SEE));
    if (turn === this.turn) byId("form").ariaBusy = false;
  }

  // ---- Answering

  ownAnswer() {
    return this.card?.answers.find(({ reviewer }) => reviewer?.toLowerCase() === this.page.reviewer.toLowerCase());
  }

  // The tags that are switched on. An open row starts with none, as its own would sway the answer.
  tags() {
    const { card } = this;
    if (!hasTags || !card) return [];
    return card.tags ?? namesIn((this.ownAnswer() ?? (card.answers.length === 1 && card.answers[0])).label);
  }

  toggle(name, isOn = !this.tags().includes(name)) {
    const others = this.tags().filter((tag) => tag !== name);
    this.card.tags = isOn ? [...others, name] : others;
    if (![...byId("choices").children].some((button) => button.value === name)) this.showChoices(this.card);
    // Enter then saves the row, and does not work the same button again.
    if (!document.activeElement.matches("#choices :focus-visible")) byId("item").focus();
    this.show();
  }

  answer(label) {
    if (byId("form").ariaBusy !== "true") this.record(label);
  }

  record(label) {
    const { card, deck, page } = this;
    if (!card) return;
    // Whoever has seen another's answer replaces it knowingly.
    const hasOthers = card.answers.some((answer) => answer !== this.ownAnswer() || answer.kind === "final");
    const kind = hasOthers ? "final" : isSameLabel(label, card.suggested) ? "accepted" : "own";
    const comment = byId("comment").value.trim() || null;
    const action = { id: newId(), kind, reviewer: page.reviewer, rows: [card.key], label, comment, nSeen: card.nSeen ?? 0 };
    page.classes = [...new Set([...page.classes, ...namesIn(label)])];
    delete card.tags;
    this.apply(action, [card], deck, `Row ${card.row}: ${describeLabel(label)}. ${describeGiven(card)}`);
  }

  apply(action, cards, deck, description) {
    this.steps.push({ action, cards, deck, before: cards.map((card) => card.answers) });
    for (const card of cards) card.answers = [action];
    setText("last", description);
    this.page.submit(action, deck);
    this.show();
  }

  // Returns the step, or nothing if it is not among those that can be undone.
  forget(id) {
    const step = this.steps.find(({ action }) => action.id === id);
    this.steps = this.steps.filter((other) => other !== step);
    step?.cards.forEach((card, index) => (card.answers = step.before[index]));
    // So that one tag can be mended without choosing all again.
    if (hasTags && step?.deck && !step.before[0].length) step.cards[0].tags = namesIn(step.action.label);
    return step;
  }

  undo() {
    if (!this.steps.length) return;
    const { action, cards, deck } = this.forget(this.steps.at(-1).action.id);
    if (deck) deck.position = deck.cards.indexOf(cards[0]);
    setText("last", `Took back the answer for ${cards.length > 1 ? counted(cards.length, "row") : `row ${cards[0].row}`}.`);
    this.page.submit({ ...action, kind: "undo" }, deck);
    this.show();
  }

  move(step) {
    this.deck.position = Math.min(Math.max(this.deck.position + step, 0), this.deck.cards.length);
    this.show();
  }

  openSearch(typed) {
    if (this.card) this.search.open(typed, this.page.classes, this.card.likely);
  }

  // ---- Keys

  onCommentKey(event) {
    if (event.isComposing || !["Enter", "Escape"].includes(event.key)) return;
    event.preventDefault();
    byId("item").focus();
    if (event.key === "Escape") return;
    // A comment goes with an answer, so one on the reviewer's own gives that answer again.
    if (this.card.answers.length === 1 && this.ownAnswer()) this.record(this.ownAnswer().label);
    else setText("last", "The comment is saved with your answer.");
  }

  onKey(event) {
    const isInOtherDialog = [...document.querySelectorAll("dialog[open]")].some((one) => !one.contains(byId("form")));
    // A key that is held down would answer rows that nobody has seen.
    if (!byId("form").offsetParent || isInOtherDialog || event.target.matches("input, select") || event.repeat) return;
    const hasModifier = (event.ctrlKey || event.metaKey || event.altKey) && !event.getModifierState("AltGraph");
    const action = hasModifier ? event.key === "z" && (() => this.undo()) : this.actionOf(event);
    if (!action) return;
    event.preventDefault();
    action();
  }

  actionOf({ key, target }) {
    if (key === "Enter") return hasTags && this.card && !target.matches("button, a") && (() => byId("confirm").click());
    const choice = [...byId("choices").children].find((button) => button.getAttribute("aria-keyshortcuts") === key);
    if (choice) return () => choice.click();
    const actions = {
      "?": () => this.answer(null),
      "#": () => byId("comment").focus(),
      "/": () => this.openSearch(""),
      Backspace: () => this.undo(),
      ArrowLeft: () => this.move(-1),
      ArrowRight: () => this.move(1),
    };
    return actions[key] ?? (/^\S$/u.test(key) && (() => this.openSearch(key)));
  }
}
