// Builds elements. A string is always text: nothing in the Explorer parses markup.

function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value !== false && value != null) element.setAttribute(name, value === true ? "" : value);
  }
  return fill(element, children);
}

export function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((child) => child || child === 0));
  return element;
}

export const h = (tag, attributes = {}, ...children) =>
  filled(document.createElement(tag), attributes, children);

export const svg = (tag, attributes = {}, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

// Like `fill`, but equal nodes stay, so that a refresh keeps the focus and the selection.
// Listeners are not compared, so they must not depend on what changes.
export function update(element, ...children) {
  patch(element, fill(element.cloneNode(), children));
}

function patch(old, fresh) {
  const wanted = [...fresh.childNodes];
  wanted.forEach((node, index) => {
    const present = old.childNodes[index];
    if (!present) old.append(node);
    else if (present.cloneNode().isEqualNode(node.cloneNode())) patch(present, node);
    else present.replaceWith(node);
  });
  while (old.childNodes.length > wanted.length) old.lastChild.remove();
}

export const button = (text, onclick, attributes = {}) =>
  h("button", { type: "button", onclick, ...attributes }, text);

export const card = (title, ...children) =>
  h("section", { class: "card" }, title && h("h2", {}, title), children);

export const badge = (text, tone = "") => h("span", { class: `badge ${tone}` }, text);

export const empty = (title, advice) =>
  h("div", { class: "empty" }, h("strong", {}, title), advice && h("p", {}, advice));

export const heading = (title, summary, ...actions) =>
  h("div", { class: "heading" },
    h("div", {}, h("h1", {}, title), summary && h("p", {}, summary)),
    h("div", { class: "actions" }, actions));

export const table = (titles, rows) =>
  h("div", { class: "scroll" }, h("table", {},
    h("thead", {}, h("tr", {}, titles.map((title) => h("th", { scope: "col" }, title)))),
    h("tbody", {}, rows.map((cells) => h("tr", {}, cells.map((cell) => h("td", {}, cell)))))));

export const facts = (pairs) =>
  h("dl", {}, pairs.map(([name, value, summary]) =>
    h("div", { title: summary }, h("dt", {}, name), h("dd", {}, value))));

export const tiles = (pairs) =>
  h("div", { class: "tiles" }, pairs.map(([name, value]) =>
    h("div", { class: "card tile" }, h("span", {}, name), h("strong", {}, value))));

export function toast(text) {
  const note = h("div", { class: "toast" }, text);
  document.getElementById("toasts").append(note);
  setTimeout(() => note.remove(), 4000);
}
