// Runs the web worker of Perfetto's UI, from the folder in the argument, on stdin and stdout.
"use strict";
const fs = require("fs");
const path = require("path");
const vm = require("vm");

const read = (name) => fs.readFileSync(path.join(process.argv[2], name));

// The worker refuses to run where it sees node, so it gets a context that looks like a browser's.
const worker = {
  WorkerGlobalScope: class {},
  location: { href: "file:///" },
  console: new console.Console(process.stderr),
  // It loads its wasm through this.
  XMLHttpRequest: class {
    open(_method, name) {
      this.response = read(name);
    }
    send() {}
  },
  URL,
  TextDecoder,
  Uint8Array,
  crypto: require("crypto").webcrypto,
  performance,
};
worker.self = worker;
vm.runInNewContext(read("engine_bundle.js").toString(), worker, "engine_bundle.js");

const port = { postMessage: (reply) => process.stdout.write(reply) };
worker.onmessage({ data: port });
// The worker finishes starting in a promise, which settles before any input arrives.
process.stdin.on("data", (data) => port.onmessage({ data }));
