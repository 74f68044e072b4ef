// JSON that keeps numbers exact. JavaScript would round 1234567890123456789, and make 1.0 a 1.

// An Exact acts as the nearest number in arithmetic, and is printed as it was written.
export class Exact extends Number {
  #source;

  constructor(source) {
    super(source);
    this.#source = source;
  }

  toString() {
    return this.#source;
  }
}

const STRING_OR_NUMBER = /"[^"\\]*(?:\\.[^"\\]*)*"|-?\d[\d.eE+-]*/g;
// While a text is parsed or written, such a number is a string behind this prefix.
const MARK = `exact-${crypto.getRandomValues(new Uint32Array(4)).join("-")}:`;
const MARKED = new RegExp(`"${MARK}([^"]*)"`, "g");

export function parse(text) {
  const marked = text.replace(STRING_OR_NUMBER, (token) =>
    token.startsWith('"') || String(Number(token)) === token ? token : `"${MARK}${token}"`);
  return JSON.parse(marked, (_, value) =>
    typeof value === "string" && value.startsWith(MARK) ? new Exact(value.slice(MARK.length)) : value);
}

export const stringify = (value, indent) =>
  JSON.stringify(value, (_, each) => (each instanceof Exact ? MARK + each.toString() : each), indent)
    .replace(MARKED, "$1");

export const isCompound = (value) => typeof value === "object" && value !== null && !(value instanceof Exact);
