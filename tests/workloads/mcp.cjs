// An MCP client and server on the official TypeScript SDK. The arguments are `client` or `server`,
// and `stdio` or `http`.

const { randomUUID } = require("node:crypto");
const http = require("node:http");
const sdk = (part) => require(`@modelcontextprotocol/sdk/${part}.js`);
const { z } = require("zod");

async function server(transport) {
  const server = new (sdk("server/mcp").McpServer)({ name: "weather", version: "1" });
  const said = (text) => ({ content: [{ type: "text", text }] });
  server.registerTool("look_up", { inputSchema: { city: z.string() } }, ({ city }) =>
    said(`it is raining in ${city}`),
  );
  server.registerTool("ask_back", {}, async () => {
    const messages = [{ role: "user", content: { type: "text", text: "Name a city" } }];
    return said((await server.server.createMessage({ messages, maxTokens: 9 })).content.text);
  });
  if (transport === "stdio") return server.connect(new (sdk("server/stdio").StdioServerTransport)());
  const { StreamableHTTPServerTransport } = sdk("server/streamableHttp");
  const carrier = new StreamableHTTPServerTransport({ sessionIdGenerator: randomUUID });
  await server.connect(carrier);
  http
    .createServer((request, response) => carrier.handleRequest(request, response))
    .listen(8100, "127.0.0.1", () => console.log("ready"));
}

async function client(transport) {
  const options = { capabilities: { sampling: {} } };
  const client = new (sdk("client/index").Client)({ name: "test", version: "1" }, options);
  client.setRequestHandler(sdk("types").CreateMessageRequestSchema, () => ({
    model: "m",
    role: "assistant",
    content: { type: "text", text: "Lagos" },
  }));
  const child = { command: "node", args: [__filename, "server", "stdio"], env: process.env };
  await client.connect(
    transport === "stdio"
      ? new (sdk("client/stdio").StdioClientTransport)(child)
      : new (sdk("client/streamableHttp").StreamableHTTPClientTransport)(new URL("http://127.0.0.1:8100/mcp")),
  );
  const use = async (tool, args) => {
    const { content, isError } = await client.callTool({ name: tool, arguments: args });
    console.log(JSON.stringify({ tool, arguments: args, text: content[0].text, is_error: !!isError }));
  };
  // These queue behind one another, and go out in one vectored write.
  await Promise.all(["y".repeat(600_000), "Oslo", "Lima"].map((city) => use("look_up", { city })));
  await use("ask_back", {});
  await client.close();
}

({ client, server })[process.argv[2]](process.argv[3]);
