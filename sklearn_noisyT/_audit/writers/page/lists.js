// The live page's lists: answers, disagreements, suggested changes, outliers and duplicates.

const LISTS = {
  answers: { path: "answers", hint: "The latest come first. Open one to change it.", empty: "No answer was found." },
  disputed: {
    path: "answers",
    kind: "disputed",
    hint: "Open a row and give the class that is to count. Until then, it counts as wrong.",
    empty: "Reviewers disagree on no row.",
  },
  suggestions: {
    path: "suggestions",
    hint: "An accepted row counts as checked, so select only those that you have looked at.",
    empty: "No change is suggested, besides for the rows that are about to be asked.",
  },
  outliers: { path: "outliers", hint: "These rows resemble no class. The oddest come first.", empty: "No outliers were found." },
  duplicates: {
    path: "duplicates",
    hint: "The rows of each pair are nearly equal, but were labelled differently.",
    empty: "No near-duplicates with different labels were found.",
  },
};

function describeChange(given, suggested) {
  if (!hasTags) return `${given.length > 1 ? "Tied" : "Given"} ${quoted(given)}, suggested ${quoted([suggested])}`;
  const [before, after] = [given[0], suggested].map(tagsIn);
  const step = (verb, tags, others) => {
    const changed = tags.filter((tag) => !others.includes(tag));
    return changed.length ? `${verb} ${quoted([tagLabel(changed)])}. ` : "";
  };
  return `${step("Add", after, before)}${step("Remove", before, after)}Given ${quoted(given)}`;
}

// `page` has the reviewer, thumbnailOf(card), open(deck) and accept(cards, label).
class Lists {
  constructor(page) {
    this.page = page;
    byId("query").oninput = byId("kind").onchange = () => this.load(0);
    byId("change").onchange = () => {
      this.chosen = this.changes[byId("change").selectedIndex];
      this.load(0);
    };
    byId("earlier-rows").onclick = () => this.load(Math.max(this.start - this.size, 0));
    byId("later-rows").onclick = () => this.load(this.start + this.size);
    byId("select-all").onclick = () => {
      const isSelecting = this.selected().length < this.cards.length;
      for (const box of this.boxes()) box.checked = isSelecting;
      this.showSelection();
    };
    byId("accept").onclick = () => {
      const cards = this.selected();
      this.showCards([]);
      page.accept(cards, this.chosen.suggested);
    };
  }

  show(name) {
    this.name = name;
    byId("finding").hidden = name !== "answers";
    byId("accepting").hidden = byId("paging").hidden = true;
    byId("tiles").className = `tiles ${name} ${start.hasPictures ? "pictures" : ""}`;
    setText("hint", "Loading…");
    this.showCards([]);
    this.load(0);
  }

  async load(first = this.start) {
    const list = LISTS[this.name];
    const turn = (this.turn = Symbol());
    const request = {
      start: first,
      reviewer: this.page.reviewer,
      kind: list.kind ?? byId("kind").value,
      query: list.kind ? "" : byId("query").value,
      change: this.chosen && [this.chosen.given, this.chosen.suggested],
    };
    const found = await post(`/list/${list.path}`, request).catch((error) => setText("hint", describeFailure(error)));
    if (!found || turn !== this.turn) return;
    if (first && !found.cards.length) return this.load(0);

    Object.assign(this, { start: first, size: found.size });
    setText("hint", found.total ? list.hint : list.empty);
    if (found.changes) this.showChanges(found);
    this.showCards(found.cards);
    byId("paging").hidden = found.total <= found.size;
    setText("range", `${first + 1} to ${first + found.cards.length} of ${found.total.toLocaleString("en")}`);
    byId("earlier-rows").disabled = !first;
    byId("later-rows").disabled = first + found.size >= found.total;
  }

  showChanges({ changes, chosen, cards }) {
    Object.assign(this, { changes, chosen: changes[chosen] });
    for (const card of cards) card.suggested = this.chosen.suggested;
    const options = changes.map(({ given, suggested, n }, index) => {
      return element("option", { selected: index === chosen }, `${describeChange(given, suggested)} (${n.toLocaleString("en")})`);
    });
    byId("change").replaceChildren(...options);
    byId("accepting").hidden = !changes.length;
  }

  showCards(cards) {
    const isSelected = new Set(this.selected().map(({ key }) => key));
    this.cards = cards;
    const tiles = cards.map((card, index) => {
      const properties = { type: "checkbox", checked: isSelected.has(card.key), ariaLabel: `Select row ${card.row}`, onchange: () => this.showSelection() };
      const box = this.name === "suggestions" ? element("input", properties) : null;
      return tileOf(card, this.page.thumbnailOf(card), () => this.page.open(new Deck(cards, index)), box);
    });
    byId("tiles").replaceChildren(...tiles);
    byId("tiles").scrollTop = 0;
    this.showSelection();
  }

  boxes() {
    return [...byId("tiles").querySelectorAll("input")];
  }

  selected() {
    return this.boxes().flatMap((box, index) => (box.checked ? [this.cards[index]] : []));
  }

  showSelection() {
    const n = this.selected().length;
    setText("select-all", n && n === this.cards.length ? "Select none" : `Select these ${this.cards.length}`);
    setText("accept", n ? `Accept ${quoted([this.chosen.suggested])} for ${n}` : "Accept");
    byId("accept").disabled = !n;
  }
}
