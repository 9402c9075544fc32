// The real AG-UI client behind a pipe. Each line in is one run of a named client, and each line out its end.
import { createInterface } from "node:readline";
import { HttpAgent } from "@ag-ui/client";

const clients = new Map();
let warnings = [];
console.warn = console.error = (...parts) => warnings.push(parts.join(" "));

for await (const line of createInterface({ input: process.stdin })) {
  const { name, config, add, resume } = JSON.parse(line);
  if (!clients.has(name)) clients.set(name, new HttpAgent(config));
  const client = clients.get(name);
  const events = [];
  let thrown = null;
  warnings = [];
  client.addMessages(add);
  try {
    await client.runAgent(resume ? { resume } : {}, { onEvent: ({ event }) => void events.push(event) });
  } catch (error) {
    thrown = error.message;
  }
  const { messages, pendingInterrupts: interrupts } = client;
  console.log(JSON.stringify({ events, messages, interrupts, thrown, warnings }));
}
