// Who still uses which stack, on every router, and what can be retired.
import { run } from "./actions.js";
import { Scope } from "./api.js";
import { badge, button, card, h, heading, table, update } from "./dom.js";
import { label, shown } from "./format.js";
import { Survey } from "./survey.js";

async function question(scope) {
  const [[collection], stacks] = await Promise.all([scope.ask("describe", "/stacks"), scope.rows("/stacks")]);
  return { collection, stacks };
}

function verdict(stack, stacks) {
  const [family, version] = stack.name.split("/");
  const isNewer = ({ name }) => name.startsWith(`${family}/`) && Number(name.split("/")[1]) > Number(version);
  if (stack.retired) return badge("retired");
  if (!stacks.some(isNewer)) return badge("newest", "good");
  return stack.in_use ? badge("old, in use", "warn") : badge("can be retired", "accent");
}

export function versions({ scope, session, canChange }) {
  const [body, survey] = [h("div", { class: "stack" }), new Survey(question)];

  function tableRow(router, { collection, stacks }, stack) {
    const command = collection.commands.find(({ name }) => name === (stack.retired ? "restore" : "retire"));
    const act = () => run(new Scope(router, scope.vhost), collection, stack.name, command);
    const name = stack.name.replace("/", " ");
    return [
      name, verdict(stack, stacks), shown("users", stack.users), shown("last_used", stack.last_used),
      canChange && button(label(command.name), act, { class: "small", "aria-label": `${label(command.name)} ${name} on ${router}` }),
    ];
  }

  async function load() {
    await survey.refresh(session.routers, scope.vhost);
    update(body, [...survey.reports].map(([router, { answer, error }]) =>
      card(router, answer
        ? table(["Stack", "State", "Used by", "Last used", ""], answer.stacks.map((each) => tableRow(router, answer, each)))
        : h("p", { class: error ? "problem" : "faint" }, error?.message ?? "Asking…"))));
  }

  return { content: [heading("Versions", "Who uses which stack, and what can be retired."), body], load };
}
