// The benchmark's workload for Node: it streams a chat answer to itself over loopback TLS, and
// writes each token when the last has been read.

const { once } = require("node:events");
const fs = require("node:fs");
const tls = require("node:tls");

const chunk = (data) => Buffer.from(`${data.length.toString(16)}\r\n${data}\r\n`);

async function pass(from, to, data) {
  from.write(data);
  await once(to, "data");
}

async function main(tokens, event) {
  const [key, cert] = ["key.pem", "cert.pem"].map((name) => fs.readFileSync(name));
  const listener = tls.createServer({ key, cert, noDelay: true }).listen(0, "127.0.0.1");
  await once(listener, "listening");
  const near = tls.connect(listener.address().port, "127.0.0.1");
  const [far] = await once(listener, "secureConnection");
  console.log(JSON.stringify({ waiting: true }));
  process.stdin.on("end", () => process.exitCode === 0 && process.exit()).resume();
  await Promise.race([once(process.stdin, "data"), once(process.stdin, "end")]);

  const body = JSON.stringify({ model: "m", stream: true, messages: [] });
  await pass(near, far, `POST /v1/chat/completions HTTP/1.1\r\nContent-Length: ${body.length}\r\n\r\n${body}`);
  await pass(far, near, "HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n");
  const token = chunk(`${event}\n\n`);
  const began = performance.now();
  await new Promise((done) => {
    let left = tokens;
    const next = () => (left-- > 0 ? far.write(token) : done(near.off("data", next)));
    near.on("data", next);
    next();
  });
  const wall = performance.now() - began;
  await pass(far, near, Buffer.concat([chunk("data: [DONE]\n\n"), chunk("")]));
  console.log(JSON.stringify({ wall_us: (wall / tokens) * 1e3 }));
  if (process.stdin.readableEnded) process.exit();
  process.exitCode = 0;
}

main(Number(process.argv[2]), process.argv[3]);
