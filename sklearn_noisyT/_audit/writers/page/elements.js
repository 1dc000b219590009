// What both pages build with. Users' text only ever becomes a text node.
"use strict";

const byId = (id) => document.getElementById(id);
const counted = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;

// Children that are texts become text nodes, and those that are empty are left out.
function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.filter(Boolean));
  return made;
}

// A screen reader would announce the same text again.
function setText(id, text) {
  if (byId(id).textContent !== text) byId(id).textContent = text;
}

// A long name may break after its punctuation.
function nameOf(name) {
  const parts = name.split(/(?<=[_/.:,;|>])/);
  return element("bdi", {}, ...parts.flatMap((part) => [part, element("wbr")]));
}

// Returns undefined if the storage is full, or the browser's settings forbid it.
function withStorage(action) {
  try {
    return action(localStorage) ?? null;
  } catch {
    return undefined;
  }
}

// Ids sort by their time.
let lastTime = 0;
function newId() {
  lastTime = Math.max(Date.now(), lastTime + 1);
  return `${new Date(lastTime).toISOString()}-${crypto.getRandomValues(new Uint32Array(1))[0].toString(36)}`;
}

// ---- A row's card, as writers/cards.py makes it.

// With several tags a row, a label is the JSON list of them. The module tags.py has its forms.
const hasTags = byId("form").dataset.tags === "true";
const tagsIn = (label) => JSON.parse(label).tags ?? JSON.parse(label);
const tagLabel = (tags) => `[${tags.toSorted().map((tag) => JSON.stringify(tag)).join(", ")}]`;
const namesIn = (label) => (!label ? [] : hasTags ? tagsIn(label) : [label]);
const isSameLabel = (a, b) => (hasTags && a && b ? tagLabel(tagsIn(a)) === tagLabel(tagsIn(b)) : a === b);

const quotedOne = (label) => namesIn(label).map((name) => `“${name}”`).join(", ") || "no tags";
const quoted = (labels) => labels.map(quotedOne).join(" and ");
const describeLabel = (label) => (label === null ? "can't tell" : quoted([label]));

function describeGiven(card) {
  if (card.given.length > 1) return `The votes were tied between ${quoted(card.given)}.`;
  if (card.votes.length) return `Most votes were for ${quoted(card.given)}.`;
  return card.given.length ? `It ${hasTags ? "had" : "was labelled"} ${quoted(card.given)}.` : "It had no label.";
}

// A picture's id is often its path, which names its label.
function placeOf(card, hasPicture) {
  const id = card.id && (!hasPicture || card.answers.length) && `id ${card.id}`;
  const inSheet = card.spreadsheetRow && `${card.spreadsheetRow} in the sheet`;
  return [`Row ${card.row}`, inSheet, id].filter(Boolean).join(" · ");
}

function votesOf(card) {
  const tally = [...Map.groupBy(card.votes, ([, label]) => label)];
  tally.sort(([a, first], [b, second]) => second.length - first.length || a.localeCompare(b));
  const lines = tally.map(([label, votes]) => {
    const isTied = card.given.length > 1 && card.given.includes(label);
    const voters = element("span", { className: "muted" }, ` from ${votes.map(([name]) => name).join(", ")}`);
    return element("li", {}, element("b", {}, nameOf(label)), `: ${counted(votes.length, "vote")}${isTied ? ", tied," : ""}`, voters);
  });
  return element("ul", { className: "votes" }, ...lines);
}

function contentOf(card, picture) {
  const cells = card.cells.map(([name, cell]) =>
    element("div", { className: cell.length > 60 ? "wide" : "" }, element("dt", {}, nameOf(name)), element("dd", { dir: "auto" }, cell || "–")),
  );
  const image = picture && element("img", { src: picture, alt: `The picture of row ${card.row}` });
  image?.addEventListener("error", () => image.replaceWith(element("p", { className: "muted" }, "The picture can't be read.")));
  return [
    image,
    card.text && element("p", { className: "text", dir: "auto" }, card.text),
    cells.length && element("dl", { className: "cells" }, ...cells),
    card.votes.length && votesOf(card),
  ].filter(Boolean);
}

// The given label stays hidden until the row has an answer, as it would sway that answer.
function answersOf(card) {
  const line = (answer, className) =>
    element(
      "li",
      { className },
      className && "Earlier, ",
      answer.reviewer ? `${answer.reviewer}: ` : "Answer: ",
      element("b", {}, describeLabel(answer.label)),
      answer.comment && element("q", {}, answer.comment),
    );
  const lines = [...card.answers.map((answer) => line(answer, "")), ...(card.replaced ?? []).map((answer) => line(answer, "muted"))];
  const given = element("li", { className: "muted" }, describeGiven(card));
  return card.answers.length ? element("ul", { className: "answers" }, ...lines, given) : null;
}

// An entry of a list. A tap anywhere on it works its first control.
function tileOf(card, picture, open, selector) {
  const opener = element("button", { className: "open", onclick: open }, card.answers.length ? "Change" : "Open");
  opener.ariaLabel = `${opener.textContent} row ${card.row}`;
  const place = element("span", { className: "place muted" }, picture ? `Row ${card.row}` : placeOf(card));
  const content = element("div", { className: "content" }, ...contentOf(card, picture));
  const tile = element("li", { className: "tile" }, content, answersOf(card), element("div", { className: "foot" }, selector, place, opener));
  tile.dataset.row = card.row;
  tile.onclick = (event) => event.target.closest("button, input") || (selector ?? opener).click();
  return tile;
}
