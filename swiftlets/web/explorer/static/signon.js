// Logs in at the identity provider. This tab keeps what proves that it began the login.
import { beginSession, post } from "./api.js";

const page = location.origin + location.pathname;

// A new tab gets a copy of that proof, and this one takes its login over.
export async function beginSignOn(inNewTab) {
  const { url, state, verifier } = await post("sign-on", { page });
  sessionStorage.signOn = JSON.stringify({ state, verifier, hash: location.hash });
  if (inNewTab) open(url);
  else location.assign(url);
}

// This does nothing unless the provider has just sent the browser back.
export async function finishSignOn() {
  const answer = new URLSearchParams(location.search);
  if (!answer.has("state")) return;
  const { state, verifier, hash = "" } = JSON.parse(sessionStorage.signOn ?? "{}");
  sessionStorage.removeItem("signOn");
  history.replaceState(null, "", page + hash);
  if (answer.get("state") !== state) throw new Error("This login did not begin in this tab. Try again.");
  if (!answer.get("code")) throw new Error(`The provider has refused the login: ${answer.get("error_description") ?? answer.get("error")}`);
  await beginSession("sign-on", { page, code: answer.get("code"), verifier });
}
