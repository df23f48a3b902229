// Many slow streams at once, in conversations of three turns, beside short-lived processes.
"use strict";
const { fork, spawn } = require("node:child_process");
const { randomBytes } = require("node:crypto");
const fs = require("node:fs");
const https = require("node:https");
const net = require("node:net");
const readline = require("node:readline");
const { setTimeout: sleep } = require("node:timers/promises");
const tls = require("node:tls");

const URL = "https://127.0.0.1:8443/v1/chat/completions";
const TOKEN_GAP_MS = 2000;
const TOKENS = 45;
const RAMP_MS = TOKEN_GAP_MS * TOKENS;
const PROCESSES_PER_SECOND = 5;
const words = (count) => Array.from({ length: count }, () => randomBytes(3).toString("hex")).join(" ");

function serve() {
  const keys = { key: fs.readFileSync("key.pem"), cert: fs.readFileSync("cert.pem") };
  const server = https.createServer(keys, (request, response) => {
    request.resume().on("end", async () => {
      const id = randomBytes(8).toString("hex");
      const send = (delta, finish_reason) =>
        response.write(`data: ${JSON.stringify({ id, model: "m", choices: [{ index: 0, delta, finish_reason }] })}\n\n`);
      response.writeHead(200, { "content-type": "text/event-stream" });
      for (let left = request.headers["x-short"] ? 0 : TOKENS; left > 0; left--) {
        send({ content: `${words(2)} ` });
        await sleep(TOKEN_GAP_MS);
      }
      send({ content: "done" }, "stop");
      response.end("data: [DONE]\n\n");
    });
  });
  // An OTLP receiver that takes every connection and never answers.
  net.createServer((socket) => socket.resume().on("error", () => {})).listen(4318, "127.0.0.1");
  server.listen({ port: 8443, host: "127.0.0.1", backlog: 4096 }, () => console.log("ready"));
  process.stdin.resume().on("end", () => process.exit());
}

function load(streams) {
  const counts = { open: 0, calls: 0, processes: 0, errors: 0 };
  const secureContext = tls.createSecureContext({ ca: fs.readFileSync("cert.pem") });
  let isStopping = false;

  const call = (agent, messages) =>
    new Promise((resolve, reject) => {
      const request = https.request(URL, { method: "POST", agent }, (response) => {
        let text = "";
        response.on("data", (data) => {
          for (const [, content] of data.toString().matchAll(/"content":"([^"]*)"/g)) text += content;
        });
        response.on("end", () => resolve(text)).on("error", reject);
      });
      request.on("error", reject).end(JSON.stringify({ model: "m", stream: true, messages }));
    });

  async function converse(slot) {
    await sleep((RAMP_MS * slot) / streams);
    for (let turns = 1 + (slot % 3); !isStopping; turns = 3) {
      const agent = new https.Agent({ keepAlive: true, secureContext });
      const messages = [{ role: "system", content: `You are helper ${"abcdefgh"[slot % 8]}. Answer in brief.` }];
      for (let turn = 0; turn < turns && !isStopping; turn++) {
        messages.push({ role: "user", content: words(60) });
        counts.open++;
        try {
          messages.push({ role: "assistant", content: await call(agent, messages) });
          counts.calls++;
        } catch {
          counts.errors++;
        }
        counts.open--;
      }
      agent.destroy();
    }
  }

  const report = () => console.log(JSON.stringify(counts));
  // Each fork of a process as large as this one would stall its streams.
  const churner = fork(__filename, ["churn"]).on("message", (code) => {
    counts.processes += 3;
    counts[code === 0 ? "calls" : "errors"]++;
  });
  const lines = readline.createInterface({ input: process.stdin });
  lines.once("line", () => {
    lines.on("line", report);
    for (let slot = 0; slot < streams; slot++) converse(slot);
    churner.send("start");
  });
  lines.on("close", () => {
    isStopping = true;
    churner.send("stop");
  });
  process.on("exit", report);
  console.log(JSON.stringify({ waiting: true }));
}

function churn() {
  const call = () => {
    const body = JSON.stringify({ model: "m", stream: true, messages: [{ role: "user", content: words(20) }] });
    const line = ["-c", 'sleep 0; curl -sf -H "x-short: 1" -d "$0" "$1"', body, URL];
    spawn("sh", line, { stdio: "ignore" }).on("exit", (code) => process.send(code));
  };
  process.once("message", () => {
    const timer = setInterval(call, 1000 / PROCESSES_PER_SECOND);
    process.once("message", () => clearInterval(timer));
  });
}

({ serve, load, churn })[process.argv[2]](Number(process.argv[3]));
