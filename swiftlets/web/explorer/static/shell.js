// What surrounds every page.
import { button, h, select } from "./dom.js";
import { visible } from "./format.js";
import { Scope } from "./scope.js";

export const brand = () =>
  h("div", { class: "brand" }, h("img", { src: "static/icon.svg", alt: "" }), "ParleyMQ", h("span", {}, "Explorer"));

function switchTheme() {
  const isDark = (localStorage.theme ?? (matchMedia("(prefers-color-scheme: dark)").matches && "dark")) === "dark";
  document.documentElement.dataset.theme = localStorage.theme = isDark ? "light" : "dark";
}

export function pickers(scope, routers, vhosts, page) {
  const picker = (title, choices, chosen, scopeOf) =>
    h("label", {}, h("span", {}, title),
      select({ "aria-label": title, onchange: ({ target }) => (location.hash = scopeOf(target.value).url(page)) },
        [...new Set([...choices, chosen])].map((value) => [value, visible(value)]), chosen));
  return [
    picker("Router", routers, scope.router, (router) => new Scope(router, scope.vhost)),
    picker("Virtual host", vhosts, scope.vhost, (vhost) => new Scope(scope.router, vhost)),
  ];
}

export function frame(user, logOut) {
  const parts = {
    menu: h("nav", { class: "menu", "aria-label": "Sections" }),
    tabs: h("nav", { class: "tabs", "aria-label": "Pages" }),
    pickers: h("div", { class: "actions pickers" }),
    silence: h("div"),
    problem: h("div"),
    page: h("div", { class: "stack page" }),
  };
  const main = h("main", { tabindex: -1 }, h("div", { role: "alert", class: "banners" }, parts.silence, parts.problem), parts.tabs, parts.page);
  const root = h("div", { class: "frame" },
    h("aside", {}, button("Skip to the page", () => main.focus(), { class: "skip" }), brand(), parts.menu),
    h("header", {}, parts.pickers,
      h("div", { class: "actions" }, h("span", { class: "faint" }, visible(user)), button("Theme", switchTheme), button("Log out", logOut))),
    main);
  return { root, main, ...parts };
}
