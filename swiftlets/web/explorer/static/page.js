// The page at one URL, from when it is opened until the user leaves it. It refreshes while it is visible.
import { logInElsewhere } from "./actions.js";
import { button, empty, fill, h, heading, update } from "./dom.js";
import { entity } from "./entity.js";
import { label, sentence, visible } from "./format.js";
import { limits } from "./limits.js";
import { listing } from "./listing.js";
import { findUsedSections, menu, tabs } from "./menu.js";
import { overview } from "./overview.js";
import { providers } from "./providers.js";
import { Scope } from "./scope.js";
import { pickers } from "./shell.js";
import { versions } from "./versions.js";

const REFRESH_MS = 2000;
// Each of these pages is offered to those who may see the collection that it needs.
const OWN_PAGES = new Map(Object.entries({
  overview: { view: overview, needs: "router", isOfNetwork: true },
  versions: { view: versions, needs: "stacks", isOfNetwork: true },
  limits: { view: limits, needs: "vhosts" },
  sign_on: { view: providers, needs: "settings" },
}));

export class Page {
  #view;
  #timer;
  #isOpen = true;
  #isBusy = false;
  #isWantedAgain = false;
  #loadedAt;
  #otherVhosts;
  #lockouts = [];

  constructor(session, parts) {
    const [page, query] = location.hash.slice(2).split("?");
    const monitors = session.tags.some((tag) => ["administrator", "monitoring"].includes(tag));
    Object.assign(this, { session, parts, query: new URLSearchParams(query) });
    this.page = page && page !== "network" ? page : monitors ? "overview" : "queues";
    this.name = this.query.get("name") ?? "";
    this.isOfNetwork = !!OWN_PAGES.get(this.page)?.isOfNetwork;
    const vhost = this.query.get("vhost") ?? (session.vhosts.includes("/") ? "/" : session.vhosts[0] ?? "/");
    this.scope = new Scope((!this.isOfNetwork && this.query.get("router")) || session.router, vhost);
    document.title = `${visible(this.name) || label(this.page)} · ParleyMQ`;
    fill(parts.page, empty("Loading…"));
    fill(parts.problem);
    fill(parts.tabs);
    parts.page.classList.remove("stale");
  }

  close() {
    this.#isOpen = false;
  }

  async refresh() {
    clearTimeout(this.#timer);
    this.#isWantedAgain = this.#isBusy;
    if (this.#isBusy || !this.#isOpen) return;
    this.#isBusy = true;
    const error = await this.#load().catch((thrown) => thrown);
    this.#isBusy = false;
    if (!this.#isOpen) return;
    this.#drawFrame();
    this.#report(error);
    this.#timer = setTimeout(() => document.hidden || this.refresh(), this.#isWantedAgain ? 0 : REFRESH_MS);
  }

  get #pages() {
    const collections = this.scope.collections ?? new Map();
    return [...[...OWN_PAGES].filter(([, { needs }]) => collections.has(needs)).map(([name]) => name), ...collections.keys()];
  }

  get #isElsewhere() {
    return this.scope.router !== this.session.router;
  }

  async #load() {
    const { scope } = this;
    if (!this.#view) {
      await scope.describe();
      if (!this.#isOpen) return;
      this.#view = this.#build();
      fill(this.parts.page, this.#view.content);
      this.#drawFrame();
    }
    // The picker needs these most when the page fails, because that router lacks the chosen one.
    if (this.#isElsewhere && scope.collections.has("vhosts")) this.#otherVhosts = (await scope.rows("/vhosts", ["name"])).map(({ name }) => name);
    await this.#view.load?.();
    this.#loadedAt = new Date();
    // The first user ends the guest, as whom a neighbour may have logged in.
    if (this.page === "users") this.#lockouts = (await scope.rows("/links")).filter(({ state, problem }) => state === "up" && problem);
    await findUsedSections(scope);
  }

  #build() {
    const { scope, name, session, query } = this;
    if (!this.#pages.includes(this.page)) return { content: heading("There is no such page", "This router lacks it, or you may not see it.") };
    const collection = scope.collections.get(this.page);
    const view = OWN_PAGES.get(this.page)?.view ?? (name || collection.single ? entity : listing);
    return view({ scope, collection, name, session, query, refresh: () => this.refresh() });
  }

  #drawFrame() {
    const { scope, parts, session, page } = this;
    if (scope.collections || !parts.menu.firstChild) {
      update(parts.menu, menu(scope, scope.collections ? this.#pages : ["overview"], page, () => this.#drawFrame()));
    }
    update(parts.tabs, tabs(scope, this.#pages, page));
    update(parts.pickers, !this.isOfNetwork && pickers(scope, session.routers, this.#otherVhosts ?? session.vhosts, page));
  }

  #report(error) {
    const { router } = this.scope;
    const age = this.#loadedAt ? ` What you see is from ${this.#loadedAt.toLocaleTimeString()}.` : "";
    if (error && !this.#view) fill(this.parts.page, heading(label(this.page)));
    this.parts.page.classList.toggle("stale", !!error && !!this.#loadedAt);
    // Silence and an ended login each have a notice of their own.
    update(this.parts.problem, error && error.status !== 0 && !error.loggedOut && h("div", { class: "problem banner" },
      h("span", {}, sentence(error.message), age),
      error.status === 401 && this.#isElsewhere && button(`Log in to ${router}`, () => logInElsewhere(router))),
    this.#lockouts.map(({ name, problem }) => h("div", { class: "problem banner" }, `The link from ${name} is locked out: ${problem}.`)));
  }
}
