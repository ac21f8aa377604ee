// The TypeScript SDK's client. Calls `act` with each quirk on each server, and prints the outcomes as JSON.
// Arguments: the node_modules folder, the servers (each a URL or a command's words) and the quirks, both as JSON.
const [modules, servers, quirks] = process.argv.slice(2);
const load = (name) => import(`${modules}/@modelcontextprotocol/sdk/dist/esm/client/${name}.js`);
const { Client } = await load("index");
const { StdioClientTransport } = await load("stdio");
const { StreamableHTTPClientTransport } = await load("streamableHttp");

function transportTo(server) {
  if (typeof server === "string") return new StreamableHTTPClientTransport(new URL(server));
  return new StdioClientTransport({ command: server[0], args: server.slice(1), env: process.env });
}

async function outcomesAt(server) {
  const client = new Client({ name: "test", version: "1" });
  await client.connect(transportTo(server));
  const outcomes = {};
  for (const quirk of JSON.parse(quirks)) {
    const { content } = await client.callTool({ name: "act", arguments: { quirk } }, undefined, { timeout: 30000 });
    outcomes[quirk] = content.map((block) => block.text);
  }
  await client.close();
  return outcomes;
}

console.log(JSON.stringify(await Promise.all(JSON.parse(servers).map(outcomesAt))));
