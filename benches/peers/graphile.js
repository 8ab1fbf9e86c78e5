// graphile-worker as a contender: `enqueue FILE BATCH`, or `work empty CONCURRENCY`.

import { Logger, makeWorkerUtils, run } from "graphile-worker";
import { count, enqueueFile, workOnCue } from "./protocol.js";

// By default it logs a line for every job.
const logger = new Logger(() => (level, message) => {
  if (level === "error") console.error(message);
});
const shared = { connectionString: process.env.DATABASE_URL, logger };

/** @param {string} file @param {number} size */
async function enqueue(file, size) {
  const utils = await makeWorkerUtils(shared);
  await utils.migrate();
  await enqueueFile(file, size, (batch) => utils.addJobs(batch.map((payload) => ({ identifier: "empty", payload }))));
  await utils.release();
}

/** @param {number} concurrency */
function work(concurrency) {
  const worker = {
    concurrentJobs: concurrency,
    localQueue: { size: Math.max(500, 2 * concurrency) },
    completeJobBatchDelay: 0,
    failJobBatchDelay: 0,
  };
  /** @type {import("graphile-worker").Task} */
  const empty = (payload) => count(/** @type {import("./protocol.js").Params} */ (payload));
  return workOnCue(() => run({ ...shared, noHandleSignals: true, crontab: "", taskList: { empty }, preset: { worker } }));
}

const [command, first, second] = process.argv.slice(2);
await (command === "enqueue" ? enqueue(first, Number(second)) : work(Number(second)));
