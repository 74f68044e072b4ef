// Draws the network in columns, by the number of links from the first router. On a phone the columns lie as rows.
import { h, svg } from "./dom.js";

const [WIDTH, HEIGHT, LINE, MARGIN] = [176, 84, 19, 16];
const [LINK_LENGTH, UPRIGHT_LINK_LENGTH] = [144, 72];

function columnsOf(nodes, edges) {
  const columns = [];
  const left = new Set(nodes.map(({ name }) => name));
  let column = [];
  while (left.size) {
    const touches = (name) => edges.some(({ ends }) => ends.includes(name) && ends.some((end) => column.includes(end)));
    const next = [...left].filter(touches);
    column = next.length ? next : [[...left][0]];
    column.forEach((name) => left.delete(name));
    columns.push(column);
  }
  return columns;
}

function drawEdge({ ends, up, title, detail }, centres, isUpright) {
  const [[x1, y1], [x2, y2]] = ends.map((name) => centres.get(name));
  // A link within one column bends outwards, around the routers between its ends.
  const [right, down] = isUpright ? [0, y1 === y2 ? HEIGHT * 2 : 0] : [x1 === x2 ? WIDTH * 1.7 : 0, 0];
  const [x, y] = [(x1 + x2) / 2, (y1 + y2) / 2];
  return svg("g", { class: `edge ${up ? "up" : "down"}`, role: "img", "aria-label": `Link ${ends.join(" to ")} is ${up ? "up" : "down"}` },
    svg("path", { d: `M${x1},${y1} Q${x + right},${y + down} ${x2},${y2}` }),
    svg("text", { x: x + right / 2, y: y + down / 2 - 9 }, title),
    svg("text", { x: x + right / 2, y: y + down / 2 + 19, class: "faint" }, detail));
}

const heightOf = ({ instances }) => HEIGHT + LINE * instances.length;

function drawNode(node, [x, y]) {
  const { name, href, tone, lines, instances } = node;
  const [left, top] = [x - WIDTH / 2, y - heightOf(node) / 2];
  const at = (line, indent = 16) => ({ x: left + indent, y: top + 49 + LINE * line });
  const short = (text, most) => (text.length > most ? `${text.slice(0, most - 1)}…` : text);
  const described = [...lines, ...instances.map((each) => `${each.name} is ${each.text}`)];
  return svg("a", { href, class: `node ${tone}`, "aria-label": `Router ${name}: ${described.join(", ")}` },
    svg("title", {}, name),
    svg("rect", { x: left, y: top, width: WIDTH, height: heightOf(node), rx: 12 }),
    svg("circle", { cx: left + WIDTH - 17, cy: top + 22, r: 5 }),
    svg("text", { x: left + 16, y: top + 27, class: "name" }, short(name, 13)),
    lines.map((line, index) => svg("text", { ...at(index), class: "faint" }, short(line, 23))),
    instances.map((each, index) => svg("g", { class: each.tone },
      svg("circle", { cx: left + 20, cy: at(lines.length + index).y - 4, r: 4 }),
      svg("text", at(lines.length + index, 30), `${each.name.slice(0, 8)} ${each.text}`))));
}

export function drawMap(nodes, edges) {
  const columns = columnsOf(nodes, edges);
  const rows = Math.max(...columns.map((column) => column.length));
  const isUpright = matchMedia("(max-width: 760px)").matches;
  const turned = (pair) => (isUpright ? pair.toReversed() : pair);
  const [length, breadth] = turned([WIDTH, Math.max(...nodes.map(heightOf))]);
  const [step, pitch] = [length + (isUpright ? UPRIGHT_LINK_LENGTH : LINK_LENGTH), breadth + 2 * MARGIN];
  const centres = new Map(columns.flatMap((column, across) => column.map((name, down) =>
    [name, turned([MARGIN + length / 2 + step * across, pitch * (down + (rows - column.length + 1) / 2)])])));
  const bends = edges.some(({ ends }) => ends.every((end) => columns.at(-1).includes(end)));
  const [width, height] = turned([2 * MARGIN + length + step * (columns.length - 1) + (bends ? length : 0), rows * pitch]);
  return h("div", { class: "scroll" },
    svg("svg", { class: "map", width, height, role: "group", "aria-label": "Map of the network" },
      edges.map((edge) => drawEdge(edge, centres, isUpright)),
      nodes.map((node) => drawNode(node, centres.get(node.name)))));
}
