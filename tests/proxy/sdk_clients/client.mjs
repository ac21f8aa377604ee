// A TypeScript SDK's client. Arguments: the node_modules directory, the SDK's major version and the URL.
// It makes the call on each line of its input, and prints how that ended.
import { createRequire } from "node:module";
import { createInterface } from "node:readline";

const [modules, major, url] = process.argv.slice(2);
const require = createRequire(`${modules}/`);
const first = (name) => require(`@modelcontextprotocol/sdk/client/${name}.js`);
const sdk =
  major === "1"
    ? { ...first("index"), ...first("streamableHttp"), ...first("sse") }
    : require("@modelcontextprotocol/client");
const Transport = /\/sse\/?$/.test(url) ? sdk.SSEClientTransport : sdk.StreamableHTTPClientTransport;
const client = new sdk.Client({ name: "tests", version: "1" });
await client.connect(new Transport(new URL(url)));
for await (const line of createInterface({ input: process.stdin })) {
  console.log(JSON.stringify(await client.callTool(JSON.parse(line)).catch((error) => ({ error: error.message }))));
}
await client.close();
