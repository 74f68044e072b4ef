// Who still uses which stack, on every router, and what can be retired.
import { logInElsewhere, run } from "./actions.js";
import { badge, button, card, h, heading, stack, table, update } from "./dom.js";
import { label, sentence, shown } from "./format.js";
import { Scope } from "./scope.js";
import { Survey } from "./survey.js";

const BETWEEN_ROUTERS = ["smqpr", "route", "notice"];
const AWAY = "It is away. The stacks that it last used count as in use until it is forgotten, since it needs them to return.";

async function question(scope) {
  const [[collection], stacks, others] = await Promise.all([
    scope.ask("describe", "/stacks"), scope.rows("/stacks"), scope.rows("/routers", ["reachable", "release"]),
  ]);
  return { collection, stacks, away: others.filter(({ reachable }) => !reachable) };
}

function verdict({ name, retired, in_use: users }, { stacks, away }) {
  const [family, version] = name.split("/");
  const isNewer = (other) => other.name.startsWith(`${family}/`) && Number(other.name.split("/")[1]) > Number(version);
  if (retired) return badge("retired");
  if (!stacks.some(isNewer)) return badge("newest", "good");
  if (users) return badge("old, in use", "warn");
  // An older release keeps no record of what a router that is away has used.
  const isUnrecorded = (router) => !stacks.some((each) => each.users.includes(`router ${router.name} (away)`));
  return BETWEEN_ROUTERS.includes(family) && away.some(isUnrecorded) ? badge("may be needed", "warn") : badge("can be retired", "accent");
}

export function versions({ scope, session }) {
  const [body, survey] = [stack(), new Survey(question)];

  function tableRow(router, answer, row) {
    // Routers of 0.1.0 have only "restore".
    const wanted = row.retired ? ["reinstate", "restore"] : ["retire"];
    const command = answer.collection.commands.find(({ name, superseded }) => wanted.includes(name) && !superseded);
    const act = () => run(new Scope(router, scope.vhost), answer.collection, row.name, command);
    const name = row.name.replace("/", " ");
    return [
      name, verdict(row, answer), shown("users", row.users), shown("last_used", row.last_used),
      (command.may_run ?? true) && button(label(command.name), act, { class: "small", "aria-label": `${label(command.name)} ${name} on ${router}` }),
    ];
  }

  function routerCard([router, { answer, error }]) {
    if (answer) return card(router, table(["Stack", "State", "Used by", "Last used", ""], answer.stacks.map((row) => tableRow(router, answer, row))));
    return card(router, h("p", { class: error ? "problem" : "faint" }, error ? sentence(error.message) : "Asking…"),
      error?.status === 401 && button(`Log in to ${router}`, () => logInElsewhere(router)));
  }

  async function load() {
    await survey.refresh(session.routers, scope.vhost);
    const away = new Set(survey.answers().flatMap(([, answer]) => answer.away.map(({ name }) => name)));
    update(body, [...away].filter((name) => !survey.reports.has(name)).map((name) => card(name, h("p", { class: "note" }, AWAY))),
      [...survey.reports].map(routerCard));
  }

  return { content: [heading("Versions", "Who uses which stack, and what can be retired."), body], load };
}
