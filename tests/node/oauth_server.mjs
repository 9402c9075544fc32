// A real OAuth server (oidc-provider) with one protected resource. It prints its URL when it listens.
import http from "node:http";
import Provider from "oidc-provider";

const server = http.createServer();
await new Promise((listening) => server.listen(0, "127.0.0.1", listening));
const issuer = `http://127.0.0.1:${server.address().port}`;

let lifetime = 3600;
const issued = [];
const client = {
  redirect_uris: ["http://127.0.0.1/callback"],
  application_type: "native", // Lets a loopback redirect_uri have any port.
  grant_types: ["authorization_code", "refresh_token"],
};
const provider = new Provider(issuer, {
  clients: [
    {
      ...client,
      client_id: "app",
      client_secret: "secret-of-the-app",
      grant_types: [...client.grant_types, "client_credentials"],
    },
    { ...client, client_id: "public", token_endpoint_auth_method: "none" },
  ],
  features: { clientCredentials: { enabled: true }, revocation: { enabled: true } },
  pkce: { required: () => true },
  clockTolerance: 0,
  rotateRefreshToken: true, // A second use of a refresh token revokes the whole grant.
  ttl: { AccessToken: () => lifetime, ClientCredentials: () => lifetime },
});
provider.on("grant.success", (ctx) => issued.push({ grant: ctx.oidc.params.grant_type, ...ctx.body }));

const oauth = provider.callback();
server.on("request", async (request, response) => {
  const url = new URL(request.url, issuer);
  const send = (status, body) =>
    response.writeHead(status, { "content-type": "application/json" }).end(JSON.stringify(body));
  if (url.pathname === "/test/reset") {
    issued.length = 0;
    send(200, (lifetime = 3600));
  } else if (url.pathname === "/test/lifetime") {
    send(200, (lifetime = Number(url.searchParams.get("seconds"))));
  } else if (url.pathname === "/test/issued") {
    send(200, issued);
  } else if (url.pathname.startsWith("/api/")) {
    const value = (request.headers.authorization ?? "").replace("Bearer ", "");
    const token = (await provider.AccessToken.find(value)) ?? (await provider.ClientCredentials.find(value));
    if (token) send(200, { who: token.accountId ?? token.clientId });
    else send(401, { error: "invalid_token" });
  } else {
    oauth(request, response);
  }
});
console.log(`listening ${issuer}`);
