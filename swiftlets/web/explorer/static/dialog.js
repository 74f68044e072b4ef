// A dialog stays open until the outcome of its action is known.
import { button, fill, h } from "./dom.js";
import { sentence } from "./format.js";

const UNKNOWN_OUTCOME = "The router does not answer, so this may or may not have been done. Check before you try again.";

// Without `submit` it only shows its content. What `submit` returns takes the content's place,
// and with nothing the dialog closes. An error keeps it open, with what was typed.
export function dialog({ title, content, verb, submit, danger = false, wide = false }) {
  const problem = h("p", { class: "problem", role: "alert" });
  const progress = h("span", { class: "faint", role: "status" });
  const body = h("div", { class: "content", tabindex: 0 }, content, problem);
  const confirm = submit && h("button", { class: danger ? "danger solid" : "primary" }, verb);
  const cancel = button(submit ? "Cancel" : "Close", () => isBusy || box.close(), { autofocus: danger });
  let isBusy = false;

  // A button that is really disabled would lose the focus.
  function setBusy(busy) {
    isBusy = busy;
    fill(progress, busy && "Waiting for the router…");
    for (const each of [confirm, cancel]) each.ariaDisabled = busy;
  }

  function showOutcome(outcome) {
    fill(body, outcome);
    fill(cancel, "Close");
    // With the focus on Close, a second Enter would dismiss the outcome unread.
    body.focus();
    confirm.remove();
    box.classList.toggle("wide", !!body.querySelector("table, article"));
  }

  async function onsubmit(event) {
    event.preventDefault();
    if (isBusy || !confirm?.isConnected) return;
    setBusy(true);
    fill(problem);
    try {
      const outcome = await submit();
      if (outcome) showOutcome(outcome);
      else box.close();
    } catch (error) {
      const text = error.loggedOut ? "Your login had ended, so nothing was done. Try again." : sentence(error.message);
      fill(problem, error.status === 0 ? UNKNOWN_OUTCOME : text).scrollIntoView({ block: "nearest" });
    }
    setBusy(false);
    dispatchEvent(new Event("changed"));
  }

  // Browsers obey a second Escape whatever the page says, so the dialog then opens again.
  function onclose() {
    if (isBusy && box.isConnected) return box.showModal();
    box.remove();
    if (document.activeElement === document.body) document.querySelector("main")?.focus({ preventScroll: true });
  }

  function oncancel(event) {
    if (isBusy) event.preventDefault();
  }

  const box = h("dialog", { class: wide && "wide", "aria-label": title, onclose, oncancel },
    h("form", { onsubmit }, h("h2", {}, title), body, h("div", { class: "actions" }, progress, cancel, confirm)));
  document.body.append(box);
  box.showModal();
  if (!danger) body.querySelector("input, select, textarea")?.focus();
}
