// Requests to the router that served the page. It passes on those for other routers.
import { parse, stringify } from "./json.js";

export class Refusal extends Error {
  constructor({ reason, status, logged_out: loggedOut }) {
    super(reason);
    Object.assign(this, { status, loggedOut });
  }
}

// This is the login that was made last, in any tab.
export const latestLogin = () => JSON.parse(localStorage.login ?? "{}");

// A tab keeps to its own proof, so it never acts as someone who logs in from another tab.
export const link = { proof: latestLogin().proof ?? "", heardAt: Date.now() };

export async function post(what, body, signal) {
  const { proof } = link;
  const headers = { "Content-Type": "application/json", "X-Explorer-Proof": proof };
  const answer = await fetch(`explorer/${what}`, { method: "POST", headers, body: stringify(body), signal })
    .then((response) => response.text())
    .then(parse)
    .catch(() => ({ reason: "The router does not answer.", status: 0 }));
  if (answer.status !== 0) link.heardAt = Date.now();
  if (answer.logged_out && proof === link.proof) dispatchEvent(new CustomEvent("loggedout", { detail: answer }));
  if (!("result" in answer)) throw new Refusal(answer);
  return answer.result;
}

export async function beginSession(what, body) {
  link.proof = await post(what, body);
  const { user } = await post("ask", { operation: "session" });
  localStorage.login = JSON.stringify({ user, proof: link.proof });
}
