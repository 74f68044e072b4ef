// A scope is one virtual host of one router, and every request is made in one.
import { post } from "./api.js";
import { h } from "./dom.js";
import { visible } from "./format.js";

const LONG_NAME = 24;

export const pathOf = (collection, name) => (name ? `/${collection}/${name}` : `/${collection}`);
export const hasCommand = (collection, wanted) => !!collection?.commands.some(({ name }) => name === wanted);
export const hasProperty = (collection, wanted) => !!collection?.properties.some(({ name }) => name === wanted);

export class Scope {
  // After `describe`, this has each collection that the user may see, by name.
  collections;

  constructor(router, vhost, collections) {
    Object.assign(this, { router, vhost, collections });
  }

  get where() {
    return `on ${this.router}, in virtual host ${visible(this.vhost)}`;
  }

  inVhost(vhost) {
    return vhost ? new Scope(this.router, vhost, this.collections) : this;
  }

  ask(operation, path = "/", values = {}) {
    return post("ask", { router: this.router, vhost: this.vhost, operation, path, values });
  }

  async describe() {
    this.collections = new Map((await this.ask("describe")).map((each) => [each.name, each]));
  }

  async rows(path, properties = [], wanted = {}) {
    return (await this.ask("list", path, { properties, ...wanted })).rows;
  }

  run(path, command, values = {}) {
    return this.ask("run", path, { command, values });
  }

  // A router of 0.1.0 does not tell the rights, so everything is offered and the router decides.
  async rights(collection, name) {
    const [described] = await this.ask("describe", pathOf(collection, name));
    return described.rights ?? ["configure", "write", "read"];
  }

  url(page, name) {
    const query = new URLSearchParams({ router: this.router, vhost: this.vhost });
    if (name) query.set("name", name);
    return `#/${page}?${query}`;
  }

  // The name is a link, unless the user may not see that collection.
  link(collection, name, text = visible(name)) {
    if (this.collections?.has(collection) === false) return text;
    const href = this.url(collection, name);
    return h("a", { href, "data-key": href, class: text.length > LONG_NAME && "long" }, text);
  }

  linkToPath(path, text) {
    const [, collection, ...name] = path.split("/");
    return this.link(collection, name.join("/"), text);
  }
}
