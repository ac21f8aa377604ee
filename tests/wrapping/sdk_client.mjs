// A client of the TypeScript SDK, 1.x or 2.x, that lists all that a server has and makes some calls.
// Arguments: the node_modules folder, the major version, the root's URI, and a JSON list of [command, calls].
const [modules, major, root, visits] = process.argv.slice(2);
const load = (path) => import(`${modules}/@modelcontextprotocol/${path}`);
const { Client } = await load(major === "1" ? "sdk/dist/esm/client/index.js" : "client/dist/index.mjs");
const { StdioClientTransport } = await load(major === "1" ? "sdk/dist/esm/client/stdio.js" : "client/dist/stdio.mjs");
const { ListRootsRequestSchema } = await load("sdk/dist/esm/types.js");

for (const [[command, ...args], calls] of JSON.parse(visits)) {
  const tasks = { requests: { sampling: { createMessage: {} } } };
  const capabilities = { roots: { listChanged: true }, sampling: {}, ...(major === "1" && { tasks }) };
  const client = new Client({ name: "sdk", version: major }, { capabilities, versionNegotiation: { mode: "auto" } });
  client.setRequestHandler(major === "1" ? ListRootsRequestSchema : "roots/list", () => ({ roots: [{ uri: root }] }));
  await client.connect(new StdioClientTransport({ command, args, env: process.env }));
  await client.listTools();
  if (client.getServerCapabilities().prompts) await client.listPrompts();
  if (client.getServerCapabilities().resources) await client.listResources();
  for (const [name, given] of calls) await client.callTool({ name, arguments: given });
  await client.close();
}
