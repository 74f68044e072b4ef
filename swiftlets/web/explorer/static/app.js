// Keeps the login, watches that the router answers, and opens the page that the URL names.
import { latestLogin, link, post } from "./api.js";
import { fill, h, heading, update } from "./dom.js";
import { cover, loginForm } from "./login.js";
import { Page } from "./page.js";
import { frame } from "./shell.js";
import { finishSignOn } from "./signon.js";

const HEARTBEAT_MS = 2000;
const SILENCE_MS = 2500;
const GIVE_UP_MS = 10_000;
const app = document.getElementById("app");
const session = {};
let parts, page, loginCover, signOnProblem, isLoggedOut, heartbeatTimer, firstClicked;

function open() {
  page?.close();
  page = new Page(session, parts);
  page.refresh();
}

function forgetPage() {
  page?.close();
  page = parts = session.user = undefined;
  document.querySelectorAll("dialog").forEach((box) => box.remove());
}

async function logOut() {
  await post("logout", {}).catch(showSilence);
  forgetPage();
  localStorage.removeItem("login");
  link.proof = "";
  heartbeat();
}

function whyLoggedOut(run) {
  const { user, proof } = latestLogin();
  if (run !== session.run) return "The router has restarted, or another instance has taken over.";
  if (proof !== link.proof) return proof ? `Another tab has logged in as ${user}.` : "Another tab has logged out.";
  return "Your login has expired, or your user has changed.";
}

// Another tab's new login serves this one too, if it is the same user's.
function adoptLogin() {
  const { user, proof } = latestLogin();
  if (!proof || proof === link.proof || user !== session.user) return false;
  link.proof = proof;
  heartbeat();
  return true;
}

function showLogin({ detail: { sign_on: canSignOn, run } }) {
  if (isLoggedOut || adoptLogin()) return;
  isLoggedOut = true;
  const form = loginForm({ done: heartbeat, canSignOn, user: session.user, reason: page && whyLoggedOut(run), problem: signOnProblem });
  signOnProblem = undefined;
  if (page) loginCover = cover(form);
  else fill(app, h("main", { class: "login" }, form)).querySelector("input, button").focus();
}

function showSilence(error) {
  const text = error?.status === 0 || !error ? "The router does not answer." : `The router is not serving: ${error.message}.`;
  if (!parts) return isLoggedOut || fill(app, h("main", { class: "login" }, heading(text, "This page keeps trying.")));
  if (parts.root.classList.contains("silent")) return;
  parts.root.classList.add("silent");
  update(parts.silence, h("div", { class: "problem banner" }, `${text} What you see is from ${new Date(link.heardAt).toLocaleTimeString()} or before.`));
}

function takeSession(fresh) {
  const [isSameUser, wasLoggedOut] = [fresh.user === session.user, isLoggedOut];
  if (!isSameUser) forgetPage();
  Object.assign(session, fresh);
  isLoggedOut = false;
  loginCover?.remove();
  if (!parts) {
    parts = frame(session.user, logOut);
    fill(app, parts.root);
    return open();
  }
  if (wasLoggedOut) document.querySelector("dialog :is(input, textarea, button)")?.focus();
  if (wasLoggedOut || parts.root.classList.contains("silent")) page.refresh();
  parts.root.classList.remove("silent");
  fill(parts.silence);
}

// A router that hangs keeps its connections open, so only the lack of any answer shows it.
async function heartbeat() {
  const askedAt = Date.now();
  const watch = setInterval(() => Date.now() - Math.max(askedAt, link.heardAt) >= SILENCE_MS && showSilence(), 250);
  await post("ask", { operation: "session" }, AbortSignal.timeout(GIVE_UP_MS)).then(takeSession, (error) => error.loggedOut || showSilence(error));
  clearInterval(watch);
  clearTimeout(heartbeatTimer);
  heartbeatTimer = setTimeout(() => document.hidden || heartbeat(), HEARTBEAT_MS);
}

// The first half of a double click can put another button under the pointer, such as the one that confirms.
function ignoreStrayClick(event) {
  const clicked = event.target.closest("button, a");
  if (event.detail <= 1) firstClicked = clicked;
  if (!clicked || clicked === firstClicked) return;
  event.preventDefault();
  event.stopPropagation();
}

addEventListener("click", ignoreStrayClick, { capture: true });
addEventListener("loggedout", showLogin);
addEventListener("storage", adoptLogin);
addEventListener("changed", () => page?.refresh());
addEventListener("visibilitychange", () => {
  if (document.hidden) return;
  heartbeat();
  page?.refresh();
});
addEventListener("hashchange", () => {
  if (!page) return;
  // A dialog would seem to be about the new page. One that waits for the router opens again by itself.
  if (!isLoggedOut) document.querySelectorAll("dialog").forEach((box) => box.close());
  open();
  if (!parts.pickers.contains(document.activeElement)) parts.main.focus({ preventScroll: true });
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
finishSignOn().catch((error) => (signOnProblem = error.message)).then(heartbeat);
