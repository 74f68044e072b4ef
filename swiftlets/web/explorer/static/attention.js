// What needs attention, on every router. A router that could not be checked is never passed as well.
import { logInElsewhere } from "./actions.js";
import { badge, button, card, faint, h } from "./dom.js";
import { counted, label, sentence, visible } from "./format.js";
import { Scope } from "./scope.js";

const SHOWN = 8;

function problemsOf(router, { answer, error }, vhost) {
  if (error?.status === 401) {
    const action = button(`Log in to ${router}`, () => logInElsewhere(router), { class: "small" });
    return [{ problem: "not checked", subject: router, detail: "it is up, but needs a login of its own", action }];
  }
  if (error) return [{ problem: "no answer", subject: router, detail: error.message, isUrgent: true }];
  if (answer && !answer.problems) return [{ problem: "not checked", subject: router, detail: "its release cannot tell what needs attention" }];
  return (answer?.problems ?? []).map(({ problem, detail, see, vhost: own, is_urgent: isUrgent }) => {
    const [, collection, ...name] = see.split("/");
    const subject = new Scope(router, own ?? vhost).linkToPath(see, visible(name.join("/")) || label(collection));
    const where = ` on ${router}${own && own !== "/" ? `, in ${visible(own)}` : ""}`;
    return { problem, detail, subject, isUrgent, ...(problem === "router away" ? { shared: see } : { where }) };
  });
}

const item = ({ problem, subject, where, detail, action, isUrgent }) =>
  h("p", { class: "cause" }, badge(problem, isUrgent ? "bad" : "warn"),
    h("span", {}, h("strong", {}, subject), faint(where), ": ", sentence(detail), " ", action));

export function attention(reports, vhost) {
  // Every router reports one that is away, and once is enough.
  const found = [...reports].flatMap(([router, report]) => problemsOf(router, report, vhost))
    .filter(({ shared }, index, all) => !shared || all.findIndex((each) => each.shared === shared) === index)
    .sort((one, other) => !!other.isUrgent - !!one.isUrgent);
  const asking = [...reports].filter(([, { answer, error }]) => !answer && !error).map(([router]) => router);
  const waiting = asking.length > 0 && h("p", { class: "faint" }, `Still asking ${asking.join(", ")}…`);
  const calm = h("p", { class: "cause" }, badge("all is well", "good"), `Nothing needs attention on ${counted(reports.size, "router")}.`);
  return card("Needs attention", found.slice(0, SHOWN).map(item),
    found.length > SHOWN && h("details", {}, h("summary", {}, `${found.length - SHOWN} more`), found.slice(SHOWN).map(item)),
    waiting || (!found.length && calm));
}
