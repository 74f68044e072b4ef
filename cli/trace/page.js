// Captured text reaches the document only as text nodes. Only one page of frames is ever drawn.
"use strict";

const PAGE_FRAMES = 200;
const PAGE_LINKS = 50;
const LISTED_CONNECTIONS = 2000;
const CHART_POINTS = 600;
const MARK = 2;

const byId = (id) => document.getElementById(id);
const stored = (kind) => [...document.querySelectorAll(`script.${kind}`)];
const about = JSON.parse(stored("about")[0].textContent);
const connections = new Map(about.connections.map((each) => [each.number, each]));
const frames = readFrames();
const batches = stored("details");
const state = { view: "frames", page: 0, hidden: new Set(), scope: null, matches: null, shown: [] };

function readFrames() {
  const rows = stored("rows").flatMap((element) => JSON.parse(element.textContent));
  const label = about.labels;
  const read = rows.map((row, index) => ({
    index, connection: row[0], packet: row[1], time: row[2], up: row[3], name: label[row[4]],
    summary: row[5], session: label[row[6]], link: label[row[7]], credit: row[8], settles: row[9],
    trouble: row[10], channel: row[11], settledBy: null, partOf: null,
  }));
  for (const frame of read) for (const index of frame.settles) read[index].settledBy = frame;
  linkContent(read);
  return read;
}

// In AMQP 0-9-1 a message's header and body follow its method, on the same channel.
function linkContent(read) {
  const methods = new Map();
  for (const frame of read) {
    if (!frame.channel) continue;
    const key = `${frame.connection} ${frame.up} ${frame.channel}`;
    if (frame.name.startsWith("content-")) frame.partOf = methods.get(key) ?? null;
    else methods.set(key, frame);
  }
}

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element[name] = value;
    else element.setAttribute(name, value);
  }
  element.append(...children);
  return element;
}

const html = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const seconds = (frame) => (frame.time / 1e6).toFixed(6);
const duration = (us) => (us < 1e6 ? `${(us / 1000).toFixed(3)} ms` : `${(us / 1e6).toFixed(2)} s`);
const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
const way = (frame) => (frame.up ? "up" : "down");
const tone = (frame) => [way(frame), "error", "mark"][frame.trouble];
const cut = (text, most) => (text.length > most ? `${text.slice(0, most - 3)}...` : text);

function button(text, action) {
  const onclick = (event) => {
    event.preventDefault();
    action();
  };
  return html("button", { class: "jump", onclick }, text);
}

async function unpack(batch) {
  const packed = Uint8Array.from(atob(batches[batch].textContent), (each) => each.charCodeAt(0));
  const stream = new Blob([packed]).stream().pipeThrough(new DecompressionStream("deflate"));
  return (await new Response(stream).text()).split("\n");
}

let latestBatch = { number: -1, lines: null };

async function detailOf(frame) {
  const number = Math.floor(frame.index / about.batch);
  if (latestBatch.number !== number) latestBatch = { number, lines: unpack(number) };
  // A 64-bit number would lose its last digits as a double.
  const exact = (key, value, context) =>
    Number.isInteger(value) && !Number.isSafeInteger(value) ? (context?.source ?? value) : value;
  return JSON.parse((await latestBatch.lines)[frame.index % about.batch], exact);
}

// Frames

function fieldTable(fields) {
  const rows = Object.entries(fields).map(([name, value]) => {
    const nests = value !== null && typeof value === "object" && Object.keys(value).length;
    const shown = nests ? fieldTable(value) : typeof value === "string" ? value : JSON.stringify(value);
    return html("tr", { "data-field": name }, html("th", {}, name), html("td", {}, shown));
  });
  return html("table", {}, ...rows);
}

function byteTable(hex, size, spans) {
  const bytes = hex.match(/../g) ?? [];
  const end = spans.at(-1)?.[1] ?? 0;
  const parts = end < bytes.length ? [...spans, [end, bytes.length, "bytes"]] : spans;
  const rows = parts.map(([start, stop, label]) => {
    const part = bytes.slice(start, stop);
    const codes = part.map((pair) => parseInt(pair, 16));
    const text = codes.map((code) => (code > 31 && code < 127 ? String.fromCharCode(code) : ".")).join("");
    const lines = (whole, width) => (whole.match(new RegExp(`.{1,${width}}`, "g")) ?? []).join("\n");
    const cells = [html("td", {}, lines(part.join(" "), 48)), html("td", {}, lines(text, 16))];
    return html("tr", { "data-field": label }, html("th", {}, label), ...cells);
  });
  const rest = size > bytes.length ? `and ${counted(size - bytes.length, "more byte")}` : "";
  return [html("table", { class: "bytes" }, ...rows), html("p", { class: "faint" }, rest)];
}

function settlements(frame) {
  if (frame.partOf) return [button(`part of ${frame.partOf.name} ${frame.partOf.packet}`, () => reveal(frame.partOf))];
  const link = (verb, other, us) => button(`${verb} ${other.packet}, ${duration(us)}`, () => reveal(other));
  const by = frame.settledBy;
  if (by) return [link("settled by", by, by.time - frame.time)];
  const settled = frame.settles.slice(0, PAGE_LINKS).map((index) => frames[index]);
  return settled.map((sent) => link("settles", sent, frame.time - sent.time));
}

async function expand(details, frame) {
  if (!details.open || details.dataset.filled) return;
  details.dataset.filled = "yes";
  const [fields, hex, size, spans] = await detailOf(frame);
  const facts = [connections.get(frame.connection).stack, counted(size, "byte"), frame.session, frame.link];
  if (frame.credit !== null) facts.push(`credit ${frame.credit}`);
  const onmouseover = (event) => {
    const name = event.target.closest(".detail > div > table > tr")?.dataset.field;
    for (const row of details.querySelectorAll(".detail > div > table > tr")) {
      row.classList.toggle("lit", row.dataset.field === name);
    }
  };
  details.append(html("div", { class: "detail", onmouseover },
    html("p", { class: "faint" }, facts.filter(Boolean).join(" · "), " ", ...settlements(frame)),
    html("div", {}, fieldTable(fields)),
    html("div", {}, ...byteTable(hex, size, spans))));
}

function frameRow(frame) {
  const cell = (text, kind = "") => html("span", { class: kind }, text);
  const label = frame.link || frame.session;
  const summary = html("summary", {},
    cell(frame.packet), cell(seconds(frame), "faint"), cell(`#${frame.connection}`),
    cell(frame.up ? "→" : "←", way(frame)), cell(frame.channel ?? "", "faint"),
    cell(frame.name, `name ${tone(frame)}`), cell(frame.summary),
    label ? button(label, () => narrow(frame)) : cell(""), settlements(frame)[0] ?? cell(""));
  const details = html("details", { id: `frame-${frame.index}` }, summary);
  details.ontoggle = () => expand(details, frame);
  return details;
}

function drawFrames(page) {
  const names = ["Packet", "Time", "Conn", "", "Ch", "Frame", "Fields", "Session or link", "Settlement"];
  const heading = html("div", { class: "heading" }, ...names.map((name) => html("span", {}, name)));
  return [heading, ...page.map(frameRow)];
}

// The sequence diagram

function drawSequence(page) {
  const [left, right, step] = [200, 940, 26];
  const parts = [];
  const heights = new Map();
  let [y, previous] = [10, null];
  for (const frame of page) {
    if (frame.connection !== previous) {
      previous = frame.connection;
      const { client, server } = connections.get(previous);
      y += step;
      parts.push(svg("text", { x: left + 8, y, "font-weight": "bold" }, `#${previous} ${client}`));
      parts.push(svg("text", { x: right - 8, y, "text-anchor": "end" }, server));
    }
    heights.set(frame.index, (y += step));
    const [from, to, back] = frame.up ? [left, right, -8] : [right, left, 8];
    parts.push(svg("g", { class: `arrow ${tone(frame)}`, onclick: () => reveal(frame) },
      svg("text", { x: left - 12, y: y + 4, "text-anchor": "end", class: "faint" }, `${frame.packet}  ${seconds(frame)}`),
      svg("path", { d: `M${from} ${y}H${to}m${back} -4L${to} ${y}l${back} 4`, "stroke-dasharray": frame.trouble === MARK ? 4 : 0 }),
      svg("text", { x: left + 16, y: y - 5 }, cut(`${frame.name} ${frame.summary}`, 92))));
    const sent = frames[frame.settles[0]];
    if (heights.has(sent?.index)) {
      parts.push(svg("path", { class: "faint", d: `M${right + 4} ${heights.get(sent.index)}h14V${y}h-14` }));
      parts.push(svg("text", { class: "faint", x: right + 26, y }, duration(frame.time - sent.time)));
    }
  }
  const lifelines = [left, right].map((x) => svg("line", { class: "lifeline", x1: x, x2: x, y1: 16, y2: y + 14 }));
  return [svg("svg", { width: right + 130, height: y + step }, ...lifelines, ...parts)];
}

// Links and credit

function linksOf(shown) {
  const links = new Map();
  for (const frame of shown) {
    if (!frame.link) continue;
    const key = `${frame.connection}\n${frame.session}\n${frame.link}`;
    if (!links.has(key)) links.set(key, []);
    links.get(key).push(frame);
  }
  return [...links.values()];
}

function creditChart(own) {
  const points = own.filter((frame) => frame.credit !== null);
  if (!points.length) return html("span", { class: "faint" }, "no credit is known");
  const [left, width, height] = [56, 340, 40];
  const [start, end] = [points[0], own.at(-1)];
  const most = points.reduce((high, frame) => Math.max(high, frame.credit), 1);
  // Each column keeps its lowest, highest and last value, so that no dip to zero is lost.
  const columns = new Map();
  for (const { time, credit } of points) {
    const at = Math.round((CHART_POINTS * (time - start.time)) / Math.max(1, end.time - start.time));
    const [low, high] = columns.get(at) ?? [credit, credit];
    columns.set(at, [Math.min(low, credit), Math.max(high, credit), credit]);
  }
  const level = (credit) => `V${6 + height * (1 - Math.max(0, credit) / most)}`;
  const steps = [...columns].map(([at, values]) => `H${left + (width * at) / CHART_POINTS}${values.map(level).join("")}`);
  const label = (x, y, anchor, text) => svg("text", { class: "faint", x, y, "text-anchor": anchor }, text);
  return svg("svg", { class: "credit", width: left + width + 4, height: height + 24, role: "img", "aria-label": "Credit over time" },
    svg("path", { class: "lifeline", d: `M${left} 6v${height}h${width}` }),
    svg("path", { class: "up", d: `M${left} ${6 + height}${steps.join("")}H${left + width}` }),
    label(left - 6, 12, "end", most), label(left - 6, 8 + height, "end", 0),
    label(left, height + 21, "start", `${seconds(start)} s`), label(left + width, height + 21, "end", `${seconds(end)} s`));
}

function linkRow(own) {
  const [first] = own;
  const opening = (up) => {
    const frame = own.find((each) => each.up === up);
    return frame ? button(`${frame.name} ${frame.packet}`, () => reveal(frame)) : "";
  };
  const waits = own.filter((frame) => frame.settledBy).map((frame) => frame.settledBy.time - frame.time);
  waits.sort((a, b) => a - b);
  const settled = waits.length ? `${waits.length}, median ${duration(waits[waits.length >> 1])}` : "0";
  const session = button(first.session, () => narrow({ ...first, link: "" }));
  const cells = [`#${first.connection}`, session, button(first.link, () => narrow(first)), opening(1), opening(0)];
  return html("tr", {}, ...[...cells, settled, creditChart(own)].map((cell) => html("td", {}, cell)));
}

function drawLinks(page) {
  const names = ["Conn", "Session", "Link", "Client's first", "Server's first", "Settled", "Credit over time"];
  const heading = html("tr", {}, ...names.map((name) => html("th", {}, name)));
  return [html("table", { class: "links" }, heading, ...page.map(linkRow))];
}

// Controls

function isShown(frame) {
  const { scope, matches, hidden } = state;
  if (hidden.has(frame.connection) || (matches && !matches[frame.index])) return false;
  if (!scope) return true;
  if (frame.connection !== scope.connection) return false;
  const isOwn = (each) => each.session === scope.session && (!scope.link || each.link === scope.link);
  return isOwn(frame.partOf ?? frame) || frame.settles.some((index) => isOwn(frames[index]));
}

function filter() {
  state.shown = frames.filter(isShown);
  for (const box of byId("connections").querySelectorAll("input")) box.checked = !state.hidden.has(+box.value);
  byId("scope").hidden = !state.scope;
  byId("scope").textContent = `Only ${cut(state.scope?.link || state.scope?.session || "", 40)} ×`;
  draw(0);
}

function draw(wanted) {
  const isLinks = state.view === "links";
  const [items, size] = isLinks ? [linksOf(state.shown), PAGE_LINKS] : [state.shown, PAGE_FRAMES];
  const pages = Math.max(1, Math.ceil(items.length / size));
  state.page = Math.min(Math.max(0, wanted || 0), pages - 1);
  const page = items.slice(state.page * size, (state.page + 1) * size);
  const drawer = { frames: drawFrames, sequence: drawSequence, links: drawLinks }[state.view];
  byId("view").replaceChildren(...(page.length ? drawer(page) : [html("p", {}, "Nothing to show.")]));
  byId("page").value = state.page + 1;
  byId("position").textContent = `of ${pages} (${counted(items.length, isLinks ? "link" : "row")})`;
  byId("previous").disabled = state.page === 0;
  byId("next").disabled = state.page === pages - 1;
  for (const tab of byId("views").children) tab.ariaPressed = tab.dataset.view === state.view;
}

function narrow(frame) {
  Object.assign(state, { scope: frame, view: "frames" });
  filter();
}

function reveal(frame) {
  state.view = "frames";
  if (!isShown(frame)) {
    state.hidden.delete(frame.connection);
    state.scope = state.matches = null;
    byId("search").value = "";
    filter();
  }
  draw(Math.floor(state.shown.indexOf(frame) / PAGE_FRAMES));
  const details = byId(`frame-${frame.index}`);
  details.className = "target";
  details.open = true;
  details.scrollIntoView({ block: "center" });
}

async function search() {
  const typed = byId("search").value;
  const sought = typed.trim().toLowerCase();
  const inJson = JSON.stringify(sought).slice(1, -1);
  const matches = sought ? new Uint8Array(frames.length) : null;
  for (let batch = 0; matches && batch * about.batch < frames.length; batch++) {
    const lines = await unpack(batch);
    if (byId("search").value !== typed) return;
    lines.forEach((line, offset) => {
      const { index, name, summary, link } = frames[batch * about.batch + offset];
      const fields = line.slice(0, line.lastIndexOf('}, "'));
      matches[index] = `${name} ${summary} ${link}`.toLowerCase().includes(sought) || fields.toLowerCase().includes(inJson);
    });
  }
  if (matches) addStories(matches);
  state.matches = matches;
  filter();
}

// A message that was found is shown with all its frames, and with the one that settled it.
function addStories(matches) {
  for (const { index, partOf } of frames) if (partOf && matches[index]) matches[partOf.index] = 1;
  for (const { index, partOf, settledBy } of frames) {
    if (partOf && matches[partOf.index]) matches[index] = 1;
    if (settledBy && matches[index]) matches[settledBy.index] = 1;
  }
}

function connectionBox({ number, client, server, stack }) {
  const onchange = (event) => {
    state.hidden[event.target.checked ? "delete" : "add"](number);
    filter();
  };
  const box = html("input", { type: "checkbox", value: number, onchange });
  return html("label", {}, box, ` #${number} ${client} → ${server} `, html("span", { class: "faint" }, stack));
}

function findingItem({ text, connection, packet, index }) {
  const where = `connection ${connection}, packet ${packet}`;
  return html("li", {}, `${text} `, frames[index] ? button(where, () => reveal(frames[index])) : where);
}

function start() {
  const began = new Date(about.began * 1000);
  const from = frames.length && !isNaN(began) ? `, from ${began.toISOString()}` : "";
  byId("overview").textContent = `${counted(frames.filter((frame) => frame.trouble !== MARK).length, "frame")} on ${counted(connections.size, "connection")}${from}`;
  const healthy = about.findings.length ? [] : [html("li", { class: "healthy" }, "No findings.")];
  const notes = about.notes.map((note) => html("li", {}, note));
  byId("findings").append(...about.findings.map(findingItem), ...healthy, ...notes);
  byId("connections").append(...about.connections.slice(0, LISTED_CONNECTIONS).map(connectionBox));
  const change = (changes) => () => {
    Object.assign(state, changes());
    filter();
  };
  byId("show-all").onclick = change(() => ({ hidden: new Set() }));
  byId("hide-all").onclick = change(() => ({ hidden: new Set(connections.keys()) }));
  byId("scope").onclick = change(() => ({ scope: null }));
  for (const tab of byId("views").children) tab.onclick = change(() => ({ view: tab.dataset.view }));
  for (const [id, open] of [["expand", true], ["collapse", false]]) {
    byId(id).onclick = () => document.querySelectorAll("details").forEach((each) => (each.open = open));
  }
  byId("previous").onclick = () => draw(state.page - 1);
  byId("next").onclick = () => draw(state.page + 1);
  byId("page").onchange = (event) => draw(Math.floor(event.target.value) - 1);
  byId("search").oninput = search;
  filter();
}

start();
