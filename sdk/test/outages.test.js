import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";

import { ConnectionError } from "../src/geminga.js";
import {
  admin,
  api,
  numbers,
  publish,
  scenario,
  sorted,
  stage,
  storedIn,
  subscriptionOf,
  take,
  until,
  values,
} from "./stage.js";

scenario("what was stored and lost its receipt is not stored again", async ({ client, direct, topic }) => {
  const producer = await client.producer(topic);
  await stage("lose", "answers");
  const sends = numbers(50).map((number) => producer.send(number));
  await until(async () => (await storedIn(topic)) === 50);
  await stage("cut");
  sends.push(...numbers(50, 50).map((number) => producer.send(number)));
  await stage("mend");
  const duplicates = (await Promise.all(sends)).map(({ duplicate }) => duplicate);
  assert.deepEqual(duplicates, [...Array(50).fill(true), ...Array(50).fill(false)]);
  assert.deepEqual(values(await take(await direct.reader(topic, { from: "earliest" }), 100)), numbers(100));
  assert.equal(await storedIn(topic), 100);
});

scenario("a named producer counts on from the last process, or by its own ids", async ({ client, topic }) => {
  const duplicates = [];
  for (const options of [{}, {}, { sequenceId: 7 }, { sequenceId: 7 }, {}]) {
    const producer = await client.producer(topic, { name: "till" });
    duplicates.push((await producer.send("", options)).duplicate);
    await producer.close();
  }
  assert.deepEqual(duplicates, [false, false, false, true, false]);
});

scenario("a producer whose old socket lingers takes a new name, unless that risks a repeat", async (given) => {
  const { client, topic, statuses } = given;
  const [idle, busy] = [await client.producer(`${topic}-idle`), await client.producer(topic)];
  await stage("lose", "answers", "hang-ups");
  const doubtful = busy.send("once");
  await until(async () => (await storedIn(topic)) === 1);
  await stage("cut");
  await until(async () => (await stage("count_stranded")) >= 2);
  await stage("mend");
  await idle.send("goes on");
  await until(() => statuses.filter((it) => it.topic.endsWith(topic) && it.error?.status === 409).length > 6);
  await stage("release_stranded");
  assert.deepEqual([(await doubtful).duplicate, await storedIn(topic)], [true, 1]);
});

scenario("sends wait out a pause of writes, and keep their order", async ({ client, topic, statuses }) => {
  const [reader, producer] = [await client.reader(topic), await client.producer(topic)];
  const pause = `/api/v1/topics/persistent/public/default/${topic}/pause`;
  await api("PUT", pause, { writes: true });
  const sends = [];
  await until(() => sends.push(producer.send(sends.length)) && statuses.some(({ error }) => /paused/.test(error)));
  await api("DELETE", pause);
  await Promise.all(sends);
  assert.deepEqual(values(await take(reader, sends.length)), numbers(sends.length));
});

scenario("what may have reached a non-persistent topic is not sent again", async ({ client, topic }) => {
  const producer = await client.producer(`non-persistent://public/default/${topic}`);
  await stage("lose", "answers");
  const failure = assert.rejects(producer.send("tick"), { name: "ConnectionError", possiblyStored: true });
  await Promise.all([failure, stage("cut")]);
});

for (const type of ["Exclusive", "Shared", "Key_Shared"]) {
  scenario(`${type}: a message that is in hand, or whose ack was lost, is not shown again`, async (given) => {
    const { client, direct, topic, statuses } = given;
    await publish(direct, topic, numbers(30));
    const consumer = await client.consumer(topic, "work", { type });
    const messages = await take(consumer, 20);
    await stage("lose", "requests");
    const acks = messages.slice(0, 10).map((message) => message.ack());
    await stage("address");
    await stage("cut");
    await stage("mend");
    await until(() => statuses.length > 1 && statuses.at(-1).state === "connected");
    await Promise.all(acks);
    await Promise.all(messages.slice(10).map((message) => message.ack()));
    await publish(direct, topic, [30]);
    const rest = [];
    for await (const message of consumer) {
      message.ack();
      if (rest.push(message.json()) === 11) break;
    }
    assert.deepEqual(sorted(rest), numbers(11, 20));
    assert.equal((await subscriptionOf(topic)).msgBacklog, 0);
  });
}

scenario("a reader from the end misses nothing, though it had no message yet", async ({ client, direct, topic }) => {
  await admin("PUT", topic, "partitions", 3);
  const spread = (number) => ({ partition: number % 3 });
  await publish(direct, topic, [100, 101, 102], spread);
  const reader = await client.reader(topic);
  await stage("cut");
  await publish(direct, topic, numbers(9), spread);
  await stage("mend");
  assert.deepEqual(sorted(values(await take(reader, 9))), numbers(9));
});

scenario("a reader gets a delayed message that fell due while it was away", async ({ client, direct, topic }) => {
  const [reader, due] = [await client.reader(topic), new Date(Date.now() + 300)];
  await publish(direct, topic, [1, 0], (number) => (number === 1 ? { deliverAt: due } : {}));
  const messages = await take(reader, 1);
  await stage("cut");
  await until(() => Date.now() > due);
  await stage("mend");
  messages.push(await reader.receive());
  await publish(direct, topic, [2]);
  assert.deepEqual(sorted(values([...messages, await reader.receive()])), [0, 1, 2]);
});

scenario("through cuts and a kill, everyone gets each message once and in its key's order", async (given) => {
  const { client, topic } = given;
  await admin("PUT", topic, "partitions", 3);
  // It keeps the messages for a reader that is away.
  await admin("PUT", topic, "subscription/idle");
  const sources = [
    await client.reader(topic),
    await client.consumer(topic, "one"),
    await client.consumer(topic, "all", { type: "Broadcast", name: "cache" }),
  ];
  const seen = sources.map(() => []);
  const loops = sources.map(async (source, index) => {
    for await (const message of source) {
      seen[index].push(message.json());
      message.ack?.();
    }
  });
  const producer = await client.producer(topic, { maxPending: 100 });
  let [sent, isDone] = [0, false];
  const sending = (async () => {
    for (; !isDone; await producer.ready()) producer.send(sent, { key: `key-${sent++ % 5}` });
    await producer.flush();
  })();
  for (const actions of ["cut mend", "kill start", "cut mend"]) {
    const mark = sent + 100;
    await until(() => seen.every((list) => list.length > mark));
    for (const action of actions.split(" ")) await stage(action);
  }
  isDone = true;
  await sending;
  await until(() => seen.every((list) => list.length >= sent));
  await client.close();
  await Promise.all(loops);
  const byKey = (list) => list.toSorted((first, second) => (first % 5) - (second % 5));
  for (const list of seen) assert.deepEqual(byKey(list), byKey(numbers(sent)));
  assert.equal((await admin("GET", topic, "partitioned-stats")).subscriptions.one.msgBacklog, 0);
});

scenario("a request outlasts a cut", async ({ client, direct, topic }) => {
  const reply = (await client.requester(topic)).request("ping");
  const request = await (await direct.consumer(topic, "work")).receive();
  await stage("cut");
  await request.reply("pong");
  await stage("mend");
  assert.equal((await reply).text(), "pong");
});

scenario("pauses double up to their limit, with half of each random", async ({ connect, topic, context }) => {
  await stage("cut");
  const draws = [0, 0.5, 0, 0.5];
  const random = context.mock.method(Math, "random", () => draws[random.mock.callCount()] ?? 0);
  const timers = context.mock.method(globalThis, "setTimeout");
  const client = connect({ maxReconnectDelayMs: 300, connectTimeoutMs: 20_000 });
  const opening = client.producer(topic);
  await until(() => random.mock.callCount() >= 4);
  const pauses = timers.mock.calls.map((call) => call.arguments[1]).filter((delay) => delay > 10 && delay <= 300);
  assert.deepEqual(pauses.slice(0, 4), [50, 150, 150, 225]);
  await stage("mend");
  await (await opening).send("at last");
});

scenario("a first connection gives up, and says what to check", async ({ connect, topic }) => {
  await stage("cut");
  const isHelpful = (error) => error instanceof ConnectionError && /Check.*`url`/.test(error.message);
  await assert.rejects(connect({ connectTimeoutMs: 100 }).reader(topic), isHelpful);
});

scenario("a link that has gone silent is replaced, and an idle one is kept", async (given) => {
  const { client, topic, statuses, context } = given;
  // Shortens the 15 s after which the SDK wonders about a silence.
  const real = setTimeout;
  context.mock.method(globalThis, "setTimeout", (task, delay, ...rest) =>
    real(task, delay === 15_000 ? 400 : delay, ...rest),
  );
  const producer = await client.producer(topic);
  await sleep(1400);
  assert.deepEqual([statuses.length, await storedIn(topic)], [1, 0]);
  await stage("lose", "answers");
  await until(() => statuses.length > 1);
  assert.match(statuses[1].error.message, /gone silent/);
  await stage("cut");
  await stage("mend");
  await producer.send("again");
});
