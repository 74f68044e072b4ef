// The login form. When a login ends, the form covers the page, which keeps all that was typed.
import { beginSession } from "./api.js";
import { button, fill, h } from "./dom.js";
import { brand } from "./shell.js";
import { beginSignOn } from "./signon.js";

export function loginForm({ done, canSignOn, reason, user: name = "", problem: earlierProblem }) {
  const problem = h("p", { class: "problem", role: "alert" }, earlierProblem);
  const report = (error) => fill(problem, error.message);
  const user = h("input", { autocomplete: "username", autocapitalize: "none", required: true, value: name });
  const password = h("input", { type: "password", autocomplete: "current-password", required: true, autofocus: !!name && !canSignOn });
  const hasTyping = !!document.querySelector("dialog");
  function onsubmit(event) {
    event.preventDefault();
    beginSession("login", { user: user.value, password: password.value }).then(done, report);
  }
  return h("form", { class: "card", onsubmit },
    brand(),
    h("h1", {}, "Log in"),
    reason && h("p", { class: "note", role: "status" }, reason, hasTyping && ` What you typed is kept, if you log in as ${name}.`),
    canSignOn && [
      button("Log in with single sign-on", () => beginSignOn(hasTyping).catch(report), { class: "primary" }),
      h("div", { class: "divider faint" }, "or with a password"),
    ],
    h("label", { class: "field" }, h("span", {}, "User"), user),
    h("label", { class: "field" }, h("span", {}, "Password"), password),
    problem,
    h("button", { class: !canSignOn && "primary" }, "Log in"),
    !canSignOn && !name && h("small", {}, "Until a first user exists, guest with the password guest works on the router's own machine."));
}

// Only removing the cover ends it: Escape does not.
export function cover(form) {
  const onclose = () => box.isConnected && box.showModal();
  const box = h("dialog", { class: "login", "aria-label": "Log in", onclose, oncancel: (event) => event.preventDefault() }, form);
  document.body.append(box);
  box.showModal();
  return box;
}
