// BullMQ as a contender: `enqueue FILE BATCH`, `work TASK CONCURRENCY`, or `trickle JOBS DELAY_MS PAUSE_MS`.

import { setTimeout as sleep } from "node:timers/promises";
import { Queue, Worker } from "bullmq";
import { Pool } from "undici";
import { count, enqueueFile, now, say, workOnCue } from "./protocol.js";

const { hostname, port } = new URL(process.env.REDIS_URL ?? "");
const connection = { host: hostname, port: Number(port) };

/** @param {(queue: Queue) => Promise<void>} use */
async function withQueue(use) {
  const queue = new Queue("bench", { connection });
  await queue.waitUntilReady();
  await use(queue);
  await queue.close();
}

/** Adds jobs one at a time, and says when each was due.
 * @param {Queue} queue @param {number} jobs @param {number} delay @param {number} pause */
async function trickle(queue, jobs, delay, pause) {
  const due = [];
  for (let n = 0; n < jobs; n++) {
    const sent = now();
    const job = await queue.add("job", { n }, { delay });
    due.push(delay > 0 ? (job.timestamp + delay) / 1000 : sent);
    await sleep(pause * (0.5 + Math.random()));
  }
  say(due);
}

/** @param {string} task @param {number} concurrency */
async function work(task, concurrency) {
  const provider = new Pool(process.env.PROVIDER_URL ?? "", { connections: concurrency });
  /** @param {import("bullmq").Job} job */
  const handle = async ({ data }) => {
    count(data);
    if (task === "empty") return;
    const { statusCode, body } = await provider.request({ method: "GET", path: `/${task}/${data.n}` });
    await body.json();
    if (statusCode !== 200) throw new Error(`status ${statusCode}`);
  };
  const options = { connection, concurrency, autorun: false, removeOnComplete: { count: 0 } };
  const worker = new Worker("bench", handle, options);
  await worker.waitUntilReady();
  await workOnCue(() => worker.run());
}

const [command, first, second, third] = process.argv.slice(2);
if (command === "enqueue") {
  await withQueue((queue) =>
    enqueueFile(first, Number(second), (batch) => queue.addBulk(batch.map((data) => ({ name: "job", data })))),
  );
} else if (command === "trickle") {
  await withQueue((queue) => trickle(queue, Number(first), Number(second), Number(third)));
} else {
  await work(first, Number(second));
}
