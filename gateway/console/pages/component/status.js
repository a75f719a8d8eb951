// What the broker reports of a function or a connector, whose fields differ by kind.

import { plural, sum } from "../../core/format.js";
import { badge } from "../../ui/parts.js";

/** @import { Component } from "../../core/names.js" */
/** @import { Page } from "../../core/page.js" */

/**
 * @typedef {object} Instance
 * @property {number} number
 * @property {boolean} isRunning
 * @property {boolean} isStopped
 * @property {string} error
 * @property {string} worker
 * @property {number} received
 * @property {number} processed
 * @property {number} failed
 * @property {number} restarts
 * @property {{time: number, instance: number, text: string}[]} errors
 */

/** @param {Page} page @param {Component} component @returns {Promise<Instance[]>} */
export async function loadInstances(page, component) {
  /** @type {{instances: {instanceId: number, status: any}[]}} */
  const { instances } = await page.get(`${component.admin}/status`);
  return instances.map(({ instanceId: number, status: it }) => ({
    number,
    isRunning: it.running,
    isStopped: it.stopped,
    error: it.error,
    worker: it.workerId,
    received: it.numReceived ?? it.numReadFromPulsar ?? it.numReceivedFromSource,
    processed: it.numSuccessfullyProcessed ?? it.numWrittenToSink ?? it.numWritten,
    failed: it.numUserExceptions ?? it.numSinkExceptions ?? 0,
    restarts: it.numRestarts,
    errors: [...(it.latestUserExceptions ?? it.latestSinkExceptions ?? []), ...it.latestSystemExceptions].map(
      (error) => ({ time: error.timestampMs, instance: number, text: error.exceptionString }),
    ),
  }));
}

/** @param {Instance[]} instances */
export function stateBadge(instances) {
  const running = sum(instances, (it) => Number(it.isRunning));
  if (instances.some((it) => it.error)) return badge("Failing", "bad");
  if (instances.every((it) => it.isStopped)) return badge("Stopped");
  if (running === instances.length) return badge("Running", "good");
  return badge(running === 0 ? "Starting" : `${running} of ${plural(instances.length, "instance")}`, "warning");
}
