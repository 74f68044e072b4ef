// Builds elements. A string is always text: nothing in the Explorer parses markup.

const HANDLERS = ["onclick", "onchange"];

function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element[name] = value;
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

// Like `fill`, but it changes the nodes that are there, so that a refresh keeps the focus.
// A node with another `data-key` is replaced, so that the focus never passes to another thing.
export function update(element, ...children) {
  patchChildren(element, fill(element.cloneNode(), children));
}

function patchChildren(old, fresh) {
  const wanted = [...fresh.childNodes];
  wanted.forEach((node, index) => {
    const present = old.childNodes[index];
    if (!present) old.append(node);
    else if (present.nodeName === node.nodeName && present.dataset?.key === node.dataset?.key) patch(present, node);
    else present.replaceWith(node);
  });
  while (old.childNodes.length > wanted.length) old.lastChild.remove();
}

function patch(old, fresh) {
  if (old instanceof Text) {
    if (old.data !== fresh.data) old.data = fresh.data;
    return;
  }
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  for (const name of HANDLERS) old[name] = fresh[name];
  const chosen = fresh.value;
  patchChildren(old, fresh);
  if (old instanceof HTMLSelectElement && old.value !== chosen) old.value = chosen;
}

export const button = (text, onclick, attributes = {}) =>
  h("button", { type: "button", onclick, ...attributes }, text);

// Each choice is a value and its text.
export const select = (attributes, choices, chosen) =>
  h("select", attributes, choices.map(([value, text]) => h("option", { value, selected: value === chosen }, text)));

export const card = (title, ...children) =>
  h("section", { class: "card", "data-key": typeof title === "string" && title, "aria-label": typeof title === "string" && (title || false) },
    title && h("h2", {}, title), children);

export const stack = (...children) => h("div", { class: "stack" }, children);

export const badge = (text, tone = "") => h("span", { class: `badge ${tone}` }, text);

export const faint = (...children) => h("span", { class: "faint" }, children);

export const empty = (title, advice) =>
  h("div", { class: "empty" }, h("strong", {}, title), advice && h("p", {}, advice));

export const heading = (title, summary, ...actions) =>
  h("div", { class: "heading" },
    h("div", {}, h("h1", {}, title), summary && h("p", {}, summary)),
    h("div", { class: "actions" }, actions));

// A column is its title, or `{ title, head, isMetric, order }`. A narrow screen shows the title in each cell.
export function table(titles, rows) {
  const columns = titles.map((each) => (typeof each === "string" ? { title: each } : each));
  const cell = (content, at) =>
    h("td", { class: columns[at].isMetric && "metric", "data-title": at > 0 && columns[at].title }, content);
  return h("div", { class: "scroll" }, h("table", {},
    h("thead", {}, h("tr", {}, columns.map(({ title, head, isMetric, order }) =>
      h(title ? "th" : "td", { scope: !!title && "col", class: isMetric && "metric", "aria-sort": order }, head ?? title)))),
    h("tbody", {}, rows.map((cells) => h("tr", {}, cells.map(cell))))));
}

export const facts = (pairs) =>
  h("dl", {}, pairs.map(([name, value, summary]) =>
    h("div", { title: summary }, h("dt", {}, name), h("dd", {}, value))));

export const tiles = (pairs) =>
  h("div", { class: "tiles" }, pairs.map(([name, value, summary]) =>
    h("div", { class: "card tile", title: summary }, h("span", {}, name), h("strong", {}, value))));

export function toast(text) {
  const note = h("div", { class: "toast" }, text);
  document.getElementById("toasts").append(note);
  setTimeout(() => note.remove(), 6000);
}

export function download(name, content) {
  const href = URL.createObjectURL(new Blob([content], { type: "application/octet-stream" }));
  h("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
