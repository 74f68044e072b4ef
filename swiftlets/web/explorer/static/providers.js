// How this router is set up for single sign-on and for LDAP.
import { badge, card, h, heading, stack, table, update } from "./dom.js";
import { isBlank, shown } from "./format.js";

export function providers({ scope }) {
  const body = stack();

  async function settingsOf(section) {
    const rows = await scope.rows("/settings", ["value", "summary"], { search: `${section}.` });
    return new Map(rows.filter(({ name, value }) => name.startsWith(`${section}.`) && !isBlank(value)).map((row) => [row.name, row]));
  }

  const state = (isOn, on, off) => h("p", { class: "cause" }, badge(isOn ? "on" : "off", isOn && "good"), h("span", {}, isOn ? on : off));
  const listed = (settings) => table(["Setting", "Value", "Meaning"], [...settings.values()].map(({ name, value, summary }) =>
    [scope.link("settings", name), shown("value", value), summary]));

  async function load() {
    const [oauth, ldap] = await Promise.all([settingsOf("oauth"), settingsOf("ldap")]);
    const [hasIssuer, hasDirectory] = [oauth.has("oauth.issuer"), ldap.has("ldap.urls")];
    update(body,
      card("OAuth 2 and OpenID Connect",
        state(hasIssuer, "Clients may log in with a token as their password. Its scopes give their rights.",
          "Set oauth.issuer and oauth.audience to let clients log in with tokens."),
        state(oauth.has("oauth.client_id"), "People may log in to the Explorer at the provider, which must know the Explorer's URL as a redirect URI.",
          "Set oauth.client_id too, to let people log in to the Explorer at the provider."),
        hasIssuer && listed(oauth)),
      card("LDAP",
        state(hasDirectory, "A name that is not a user of this router is checked in the directory. Its groups give its rights.",
          "Set ldap.urls to check passwords in a directory."),
        hasDirectory && listed(ldap)));
  }

  return { content: [heading("Single sign-on", "These settings are changed in the configuration file."), body], load };
}
