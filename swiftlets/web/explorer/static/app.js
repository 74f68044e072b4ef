// Chooses the page by the address, and refreshes it while it is visible.
import { Scope } from "./api.js";
import { button, empty, fill, h, update } from "./dom.js";
import { entity } from "./entity.js";
import { label } from "./format.js";
import { logInElsewhere } from "./forms.js";
import { listing } from "./listing.js";
import { network } from "./network.js";
import { frame, loginForm, menu, pickers } from "./shell.js";
import { finishSignOn } from "./signon.js";
import { versions } from "./versions.js";

const REFRESH_MS = 2000;
const NETWORK_PAGES = new Map([["network", network], ["versions", versions]]);
const LOCKOUT_PAGES = ["users", "router"];
const app = document.getElementById("app");
const session = {};
let parts, openPage, signOnProblem;

// The router decides. This only hides the buttons that it would refuse.
function mayChange(collection) {
  const delegates = ["administrator", ...(collection?.delegates ?? [])];
  return session.tags.some((tag) => delegates.includes(tag));
}

// This is the page at one URL, from when it is opened until the user leaves it.
class OpenPage {
  #collections = [];
  #lockouts = [];
  #view;
  #timer;
  #busy = false;
  #again = false;

  constructor() {
    const [page, query] = location.hash.slice(2).split("?");
    const given = new URLSearchParams(query);
    const monitors = session.tags.some((tag) => ["administrator", "monitoring"].includes(tag));
    const vhost = given.get("vhost") ?? (session.vhosts.includes("/") ? "/" : session.vhosts[0] ?? "/");
    this.pages = monitors ? [...NETWORK_PAGES.keys()] : [];
    this.page = page || (monitors ? "network" : "queues");
    this.name = given.get("name") ?? "";
    this.scope = new Scope(given.get("router") ?? session.router, vhost);
    document.title = `${this.name || label(this.page)} · ParleyMQ`;
  }

  async refresh() {
    clearTimeout(this.#timer);
    this.#again = this.#busy;
    if (this.#busy || openPage !== this) return;
    this.#busy = true;
    const error = await this.#load().catch((thrown) => thrown);
    this.#busy = false;
    if (openPage !== this) return;
    this.#report(error);
    this.#timer = setTimeout(() => document.hidden || this.refresh(), this.#again ? 0 : REFRESH_MS);
  }

  async #load() {
    const { scope } = this;
    const home = new Scope(session.router, scope.vhost);
    const isNetwork = this.pages.includes(this.page);
    Object.assign(session, await home.ask("session"));
    let vhosts = session.vhosts;
    try {
      if (!this.#view) this.#collections = await (isNetwork ? home : scope).ask("describe");
      if (!isNetwork && scope.router !== session.router && this.#collections.some(({ name }) => name === "vhosts")) {
        vhosts = (await scope.rows("/vhosts", ["name"])).map(({ name }) => name);
      }
    } finally {
      if (openPage === this) {
        update(parts.nav, menu(scope, this.pages, this.#collections, this.page));
        update(parts.choices, !isNetwork && pickers(scope, session.routers, vhosts, this.page));
      }
    }
    if (openPage !== this) return;
    if (!this.#view) {
      this.#view = this.#build(isNetwork);
      fill(parts.page, this.#view.content);
    }
    await this.#view.load?.();
    if (isNetwork || LOCKOUT_PAGES.includes(this.page)) await this.#findLockouts(isNetwork ? home : scope);
  }

  // The first user ends the guest, as whom a neighbour may have logged in.
  async #findLockouts(scope) {
    if (!this.#collections.some(({ name }) => name === "links")) return;
    const links = await scope.rows("/links", ["state", "problem"]);
    this.#lockouts = links.filter(({ state, problem }) => state === "up" && problem);
  }

  #build(isNetwork) {
    const { scope, name } = this;
    const collection = this.#collections.find((each) => each.name === this.page);
    const canChange = mayChange(collection) || (!isNetwork && scope.router !== session.router);
    const context = { scope, collection, name, session, canChange, refresh: () => this.refresh() };
    if (isNetwork) return NETWORK_PAGES.get(this.page)(context);
    if (!collection) return { content: empty("There is no such page", "This router lacks it, or you may not see it.") };
    return name || collection.single ? entity(context) : listing(context);
  }

  #report(error) {
    const elsewhere = error?.status === 401 && this.scope.router !== session.router;
    parts.page.classList.toggle("stale", !!error);
    update(parts.problem, error && h("div", { class: "problem banner", "data-at": this.scope.router },
      h("span", {}, error.message),
      elsewhere && button(`Log in to ${this.scope.router}`, () => logInElsewhere(new Scope(openPage.scope.router, "/")))),
    this.#lockouts.map(({ name, problem }) =>
      h("div", { class: "problem banner" }, `The link from ${name} is locked out: ${problem}.`)));
  }
}

function open() {
  fill(parts.page);
  fill(parts.problem);
  openPage = new OpenPage();
  openPage.refresh();
}

function showLogin({ detail: { canSignOn } }) {
  openPage = undefined;
  localStorage.removeItem("proof");
  document.querySelectorAll("dialog").forEach((box) => box.close());
  if (!app.querySelector(".login")) fill(app, loginForm(start, canSignOn, signOnProblem)).querySelector("input, button").focus();
  signOnProblem = undefined;
}

async function start() {
  try {
    Object.assign(session, await new Scope().ask("session"));
  } catch (error) {
    if (!error.loggedOut) fill(app, empty(error.message, "Reload the page to try again."));
    return;
  }
  parts = frame(session.user);
  fill(app, parts.root);
  open();
}

addEventListener("loggedout", showLogin);
addEventListener("changed", () => openPage?.refresh());
addEventListener("visibilitychange", () => openPage?.refresh());
addEventListener("hashchange", () => {
  if (!openPage) return;
  open();
  if (!parts.choices.contains(document.activeElement)) parts.main.focus({ preventScroll: true });
  scrollTo(0, 0);
});
addEventListener("keydown", (event) => {
  const search = document.querySelector("input[type=search]");
  if (event.key === "/" && search && !event.target.closest("input, textarea, select, dialog")) {
    event.preventDefault();
    search.focus();
  }
});
if (localStorage.theme) document.documentElement.dataset.theme = localStorage.theme;
finishSignOn().catch((error) => (signOnProblem = error.message)).then(start);
