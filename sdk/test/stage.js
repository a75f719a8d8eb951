// What the tests share. tests/clients/test_sdk.py runs them, and provides the broker and a relay in front of it.

import assert from "node:assert/strict";
import process from "node:process";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";

import { Client } from "../src/geminga.js";

/** Only a test that fails waits this long. */
const PATIENCE_MS = 30_000;
let count = 0;

/** `stage("cut")` and so on: see the class `Stage`. */
export async function stage(action, ...words) {
  const response = await fetch(`${process.env.TEST_STAGE}/${action}`, { method: "POST", body: JSON.stringify(words) });
  return response.json();
}

const adminToken = await stage("token", "admin");

/** Goes round the relay. */
export async function api(method, path, body) {
  const headers = { Authorization: `Bearer ${adminToken}`, "Content-Type": "application/json" };
  const response = await fetch(`${await stage("address")}${path}`, { method, headers, body: JSON.stringify(body) });
  const text = await response.text();
  assert.ok(response.ok, text);
  return text && JSON.parse(text);
}

export const admin = (method, topic, route, body) =>
  api(method, `/admin/v2/persistent/public/default/${topic}/${route}`, body);

export const subscriptionOf = async (topic) => Object.values((await admin("GET", topic, "stats")).subscriptions)[0];

export const storedIn = async (topic) => (await admin("GET", topic, "internalStats")).numberOfEntries;

/** A test that gets a topic's name of its own, a client behind the relay, and one that is not. */
export function scenario(title, run) {
  test(title, { timeout: PATIENCE_MS }, async (context) => {
    const [clients, statuses] = [[], []];
    const connect = (options) => {
      const usual = { url: process.env.TEST_RELAY, token: adminToken, maxReconnectDelayMs: 50 };
      clients.push(new Client({ ...usual, onStatus: (status) => statuses.push(status), ...options }));
      return clients.at(-1);
    };
    context.after(async () => {
      await stage("mend");
      await Promise.all(clients.map((client) => client.close()));
    });
    const direct = connect({ url: await stage("address"), onStatus: undefined });
    await run({ topic: `topic-${++count}`, client: connect(), direct, connect, statuses, context });
  });
}

export async function until(condition) {
  const deadline = Date.now() + PATIENCE_MS;
  while (!(await condition())) {
    assert.ok(Date.now() < deadline, `this never held: ${condition}`);
    await sleep(5);
  }
}

export const numbers = (length, first = 0) => Array.from({ length }, (_, index) => first + index);

export async function publish(client, topic, payloads, options) {
  const producer = await client.producer(topic);
  await Promise.all(payloads.map((payload) => producer.send(payload, options?.(payload))));
  await producer.close();
}

export async function take(source, length) {
  const messages = [];
  while (messages.length < length) messages.push(await source.receive());
  return messages;
}

export const values = (messages) => messages.map((message) => message.json());

export const sorted = (list) => list.toSorted((first, second) => first - second);

/** Gives the list that each frame is added to, as the SDK hands it to the socket. */
export async function watchFrames(context) {
  const { prototype } = globalThis.WebSocket ?? (await import("ws")).WebSocket;
  const [frames, { send }] = [[], prototype];
  context.mock.method(prototype, "send", function (data) {
    frames.push(JSON.parse(data));
    send.call(this, data);
  });
  return frames;
}
