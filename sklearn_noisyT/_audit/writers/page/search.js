// Picking a class by typing, or adding a new one.

const MAX_MATCHES = 200;
const CANNOT_TELL = /^(\?|(can.?t|cannot) tell)$/i;

// Case, accents, and what separates the words play no part.
const plain = (text) =>
  text.normalize("NFKD").replace(/\p{M}/gu, "").toLowerCase().replace(/[\s_-]+/g, " ").trim();

// The classes that hold every typed word: the very name, the likely ones, and then the closest.
function findClasses(typed, classes, likely) {
  const query = plain(typed);
  const ranked = classes
    .map((name) => ({ name, key: plain(name) }))
    .filter(({ key }) => query.split(" ").every((word) => key.includes(word)))
    .map(({ name, key }) => {
      const hasPhrase = ` ${key}`.includes(` ${query}`);
      const merits = [name === typed.trim(), key === query, hasPhrase, likely.includes(name), key.startsWith(query)];
      return { name, merit: merits.reduce((sum, merit) => 2 * sum + merit, 0), length: query ? key.length : 0 };
    });
  ranked.sort((first, second) => second.merit - first.merit || first.length - second.length);
  return ranked.slice(0, MAX_MATCHES).map(({ name }) => name);
}

class ClassSearch {
  constructor(onPick) {
    this.onPick = onPick;
    byId("search").oninput = () => this.find();
    byId("search").onkeydown = (event) => this.onKey(event);
    byId("search-close").onclick = () => this.close();
    // The dialog's content fills it, so this is a tap outside.
    byId("finder").onclick = (event) => event.target === byId("finder") && this.close();
  }

  open(typed, classes, likely) {
    Object.assign(this, { classes, likely });
    byId("finder").showModal();
    byId("search").value = typed;
    byId("search").focus();
    this.find();
  }

  close() {
    byId("finder").close();
  }

  find() {
    const typed = byId("search").value.trim();
    const names = findClasses(typed, this.classes, this.likely);
    const isNew = typed && !names.some((name) => name.toLowerCase() === typed.toLowerCase());
    this.options = names.map((name) => ({ name, content: [nameOf(name)] }));
    if (isNew && CANNOT_TELL.test(typed)) this.options.push({ name: null, content: ["Can't tell"] });
    else if (isNew) this.options.push({ name: typed, content: [`Add the new ${hasTags ? "tag" : "class"} `, element("b", {}, nameOf(typed))] });
    // Enter alone neither picks from the whole list, nor makes a class of a typing error.
    this.mark(typed && names.length ? 0 : -1);
  }

  mark(marked) {
    this.marked = marked;
    const items = this.options.map(({ name, content }, index) =>
      element("li", { id: `match-${index}`, role: "option", ariaSelected: index === marked, onclick: () => this.pick(name) }, ...content),
    );
    byId("matches").replaceChildren(...items);
    byId("search").setAttribute("aria-activedescendant", items[marked]?.id ?? "");
    items[marked]?.scrollIntoView({ block: "nearest" });
  }

  pick(name) {
    this.close();
    this.onPick(name);
  }

  onKey(event) {
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (event.isComposing || !(step || event.key === "Enter")) return;
    event.preventDefault();
    if (step) this.mark(Math.min(Math.max(this.marked + step, 0), this.options.length - 1));
    else if (this.marked in this.options) this.pick(this.options[this.marked].name);
  }
}
