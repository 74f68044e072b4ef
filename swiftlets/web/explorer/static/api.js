// Requests to the router that served the page. It passes on those for other routers.
import { parse, stringify } from "./json.js";

export class Refusal extends Error {
  constructor({ reason, status, logged_out: loggedOut }) {
    super(reason);
    Object.assign(this, { status, loggedOut });
  }
}

export async function post(what, body) {
  const headers = { "Content-Type": "application/json", "X-Explorer-Proof": localStorage.proof ?? "" };
  const answer = await fetch(`explorer/${what}`, { method: "POST", headers, body: stringify(body) })
    .then((response) => response.text())
    .then(parse)
    .catch(() => ({ reason: "The router does not answer." }));
  if (answer.logged_out) dispatchEvent(new CustomEvent("loggedout", { detail: { canSignOn: answer.sign_on } }));
  if (!("result" in answer)) throw new Refusal(answer);
  return answer.result;
}

export async function logIn(user, password) {
  localStorage.proof = await post("login", { user, password });
}

export async function logOut() {
  await post("logout", {});
  // The refusal brings up the login form, and says which logins there are.
  await post("ask", {}).catch(() => {});
}

// A scope is one virtual host of one router, and every request is made in one.
export class Scope {
  constructor(router, vhost) {
    Object.assign(this, { router, vhost });
  }

  ask(operation, path = "/", values = {}) {
    return post("ask", { router: this.router, vhost: this.vhost, operation, path, values });
  }

  async rows(path, properties = []) {
    return (await this.ask("list", path, { properties })).rows;
  }

  run(path, command, values = {}) {
    return this.ask("run", path, { command, values });
  }

  link(page, name) {
    const query = new URLSearchParams({ router: this.router, vhost: this.vhost });
    if (name) query.set("name", name);
    return `#/${page}?${query}`;
  }
}
