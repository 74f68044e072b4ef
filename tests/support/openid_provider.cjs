// Runs a real OpenID provider on loopback. Its own pages load fonts from afar, so these replace them.
const http = require("node:http");
const { pathToFileURL } = require("node:url");

const { port, keys, explorer, scopes, seconds } = JSON.parse(process.argv[2]);
const FORM = '<!doctype html><form method="post"><label>Account <input name="account"></label><button>Sign in</button></form>';

async function interact(provider, request, response) {
  const { params } = await provider.interactionDetails(request, response);
  if (request.method === "GET") return response.setHeader("Content-Type", "text/html").end(FORM);
  const accountId = new URLSearchParams(Buffer.concat(await request.toArray()).toString()).get("account");
  if (!accountId) return provider.interactionFinished(request, response, { error: "access_denied" });
  const grant = new provider.Grant({ accountId, clientId: params.client_id });
  grant.addOIDCScope("openid");
  grant.addResourceScope(params.resource, params.scope);
  await provider.interactionFinished(request, response, { login: { accountId }, consent: { grantId: await grant.save() } });
}

import(pathToFileURL(require.resolve("oidc-provider"))).then(({ default: Provider }) => {
  const browser = { redirect_uris: [explorer], grant_types: ["authorization_code", "refresh_token"] };
  const provider = new Provider(`http://127.0.0.1:${port}`, {
    jwks: { keys },
    clients: [
      { client_id: "shop", client_secret: "secret", grant_types: ["client_credentials"], response_types: [] },
      { client_id: "explorer", token_endpoint_auth_method: "none", ...browser },
      { client_id: "confidential", client_secret: "s3:c+ret", ...browser },
    ],
    pkce: { required: () => true },
    ttl: { AccessToken: seconds },
    issueRefreshToken: () => true,
    features: {
      devInteractions: { enabled: false },
      clientCredentials: { enabled: true },
      resourceIndicators: {
        getResourceServerInfo: (context, resource) =>
          ({ scope: scopes, audience: resource.replace("urn:", ""), accessTokenFormat: "jwt" }),
      },
    },
  });
  const serve = provider.callback();
  http.createServer((request, response) =>
    request.url.startsWith("/interaction/") ? interact(provider, request, response) : serve(request, response),
  ).listen(port, "127.0.0.1", () => console.log("listening"));
});
