// What surrounds every page: the menu, the choice of router, and the login form.
import { Scope, logIn, logOut } from "./api.js";
import { button, fill, h } from "./dom.js";
import { label } from "./format.js";
import { beginSignOn } from "./signon.js";

const GROUPS = {
  Messaging: [
    ...["queues", "exchanges", "bindings", "subscriptions"],
    ...["policies", "operator_policies", "shovels", "jndi"],
  ],
  Clients: ["connections", "channels", "consumers"],
  Access: ["users", "permissions", "topic_permissions", "vhosts"],
  Routing: ["routers", "links", "routes", "backlogs", "ha", "instances"],
};

const brand = () =>
  h("div", { class: "brand" }, h("img", { src: "static/icon.svg", alt: "" }), "ParleyMQ", h("span", {}, "Explorer"));

// A collection that no group names, such as a plugin's, is listed last.
export function menu(scope, pages, collections, current) {
  const names = collections.map(({ name }) => name);
  const grouped = Object.values(GROUPS).flat();
  const item = (name) => h("a", { href: scope.link(name), "aria-current": name === current && "page" }, label(name));
  const groups = Object.entries({ ...GROUPS, More: names.filter((name) => !grouped.includes(name)) })
    .map(([title, members]) => [title, members.filter((name) => names.includes(name))]);
  return [pages.map(item), groups.map(([title, members]) => members.length > 0 && [h("h2", {}, title), members.map(item)])];
}

function switchTheme() {
  const isDark = (localStorage.theme ?? (matchMedia("(prefers-color-scheme: dark)").matches && "dark")) === "dark";
  document.documentElement.dataset.theme = localStorage.theme = isDark ? "light" : "dark";
}

export function pickers(scope, routers, vhosts, page) {
  const picker = (title, choices, chosen, scopeOf) =>
    h("label", { "data-at": scope.link(page) }, h("span", {}, title),
      h("select", { "aria-label": title, onchange: ({ target }) => (location.hash = scopeOf(target.value).link(page)) },
        [...new Set([...choices, chosen])].map((value) => h("option", { value, selected: value === chosen }, value))));
  return [
    picker("Router", routers, scope.router, (router) => new Scope(router, scope.vhost)),
    picker("Virtual host", vhosts, scope.vhost, (vhost) => new Scope(scope.router, vhost)),
  ];
}

export function frame(user) {
  const parts = {
    nav: h("nav", { "aria-label": "Pages" }),
    choices: h("div", { class: "actions pickers" }),
    problem: h("div", { role: "alert" }),
    page: h("div", { class: "stack" }),
  };
  const main = h("main", { tabindex: -1 }, parts.problem, parts.page);
  const root = h("div", { class: "frame" },
    button("Skip to the page", () => main.focus(), { class: "skip" }),
    h("aside", {}, brand(), parts.nav),
    h("header", {}, parts.choices,
      h("div", { class: "actions" }, h("span", { class: "faint" }, user), button("Theme", switchTheme), button("Log out", logOut))),
    main);
  return { root, main, ...parts };
}

export function loginForm(done, canSignOn, earlierProblem) {
  const problem = h("p", { class: "problem", role: "alert" }, earlierProblem);
  const report = (error) => fill(problem, error.message);
  const user = h("input", { autocomplete: "username", autocapitalize: "none", required: true });
  const password = h("input", { type: "password", autocomplete: "current-password", required: true });
  function onsubmit(event) {
    event.preventDefault();
    logIn(user.value, password.value).then(done, report);
  }
  return h("main", { class: "login" }, h("form", { class: "card", onsubmit },
    brand(),
    canSignOn && [
      button("Log in with single sign-on", () => beginSignOn().catch(report), { class: "primary" }),
      h("div", { class: "divider faint" }, "or with a password"),
    ],
    h("label", { class: "field" }, h("span", {}, "User"), user),
    h("label", { class: "field" }, h("span", {}, "Password"), password),
    problem,
    h("button", { class: !canSignOn && "primary" }, "Log in"),
    !canSignOn && h("small", {}, "Until a first user exists, guest with the password guest works on the router's own machine.")));
}
