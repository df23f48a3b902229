// Calls through Node's openai package. Each is reported as the package parsed it.

const fs = require("node:fs");
const https = require("node:https");
const OpenAI = require("openai");

async function call(host, prompt) {
  const client = new OpenAI({ baseURL: `https://${host}:8443/v1`, apiKey: "none" });
  const stream = await client.chat.completions.create(
    { model: "m", stream: true, messages: [{ role: "user", content: prompt }] },
    { headers: { "X-Script": JSON.stringify({ words: 40, pause_ms: 3 }) } },
  );
  const seen = { host, text: "" };
  for await (const chunk of stream) {
    seen.id = chunk.id;
    seen.text += chunk.choices[0]?.delta.content ?? "";
    seen.output_tokens = chunk.usage?.completion_tokens;
  }
  console.log(JSON.stringify(seen));
}

const times = (count, start) => Promise.all(Array.from({ length: count }, (_, n) => start(n)));

const scenarios = {
  concurrent: (count) => times(Number(count), (n) => call("127.0.0.1", `question ${n}`)),

  // One thread serves TLS requests, and for each calls two TLS servers.
  async relay(lossyHost) {
    const keys = { key: fs.readFileSync("key.pem"), cert: fs.readFileSync("cert.pem") };
    const server = https.createServer(keys, async (request, response) => {
      await Promise.all(["127.0.0.1", lossyHost].map((host) => call(host, host + request.url)));
      response.end();
    });
    await new Promise((listening) => server.listen(9443, "127.0.0.1", listening));
    await times(8, (n) => fetch(`https://127.0.0.1:9443/ask?n=${n}`));
  },
};

scenarios[process.argv[2]](...process.argv.slice(3)).then(() => process.exit(0));
