import assert from "node:assert/strict";

import { Client, ClosedError, PayloadError, RefusedError, TimeoutError } from "../src/geminga.js";
import { admin, numbers, publish, scenario, sorted, subscriptionOf, take, until, values } from "./stage.js";

scenario("text, JSON and bytes arrive as they were sent", async ({ client, topic }) => {
  const text = '\uFEFF<b>grüße</b> "世界" 🌍\r\n\0';
  const bytes = Uint8Array.from(numbers(256));
  await publish(client, topic, [text, { list: [1, null] }, null, "", bytes.subarray(128), bytes.buffer]);
  const messages = await take(await client.consumer(topic, "work"), 6);
  assert.equal(messages[0].text(), text);
  assert.deepEqual(values(messages.slice(1, 3)), [{ list: [1, null] }, null]);
  assert.equal(messages[3].text(), "");
  assert.deepEqual(messages[4].bytes(), bytes.subarray(128));
  assert.deepEqual(messages[5].bytes().buffer, bytes.buffer);
  assert.throws(() => messages[0].json(), PayloadError);
  assert.throws(() => messages[4].text(), /not UTF-8.*bytes\(\)/);
});

scenario("metadata and odd names are kept", async ({ client }) => {
  const [topic, subscription] = ["a b+c%2F?#&é", "x/y +?#%"];
  const options = { key: "k", orderingKey: "o", properties: { 'a"b': "\\" }, eventTime: new Date(1234) };
  const { id } = await (await client.producer(topic, { name: "a&b=c" })).send("hello", options);
  const message = await (await client.consumer(`public/default/${topic}`, subscription)).receive();
  const { publishTime } = message;
  const rest = { id, topic: `persistent://public/default/${topic}`, producerName: "a&b=c", sequenceId: 0 };
  assert.deepEqual({ ...message }, { ...options, ...rest, publishTime, redeliveryCount: 0, replicatedFrom: undefined });
  assert.ok(Math.abs(Date.now() - publishTime) < 60_000);
  assert.deepEqual(await admin("GET", encodeURIComponent(topic), "subscriptions"), [subscription]);
});

scenario("leaving a loop saves the acks, and leaves the rest to the next consumer", async ({ client, topic }) => {
  await publish(client, topic, numbers(300));
  const consumer = await client.consumer(topic, "work");
  for await (const message of consumer) {
    if (message.json() === 250) break;
    message.ack();
  }
  assert.equal((await subscriptionOf(topic)).msgBacklog, 50);
  await assert.rejects(consumer.receive(), ClosedError);
  const next = await (await client.consumer(topic, "work")).receive();
  assert.deepEqual([next.json(), next.redeliveryCount], [250, 0]);
});

scenario("closing the client ends loops, and first stores what was sent", async ({ client, direct, topic }) => {
  const [idle, producer] = [await client.reader(`${topic}-idle`), await client.producer(topic)];
  assert.equal(await idle.receive({ timeoutMs: 1 }), undefined);
  const loop = idle[Symbol.asyncIterator]().next();
  for (const number of numbers(10)) producer.send(number);
  await client.close();
  assert.equal((await loop).done, true);
  assert.deepEqual(values(await take(await direct.reader(topic, { from: "earliest" }), 10)), numbers(10));
  await assert.rejects(producer.send("late"), ClosedError);
  await assert.rejects(client.producer(topic), ClosedError);
});

scenario("a message that keeps failing becomes a dead letter", async ({ client, topic }) => {
  await publish(client, topic, ["bad"]);
  const options = { type: "Shared", backoffMs: 1, maxRedeliveries: 2, deadLetterTopic: `${topic}-dead` };
  const consumer = await client.consumer(topic, "work", options);
  for (const count of numbers(3)) {
    const message = await consumer.receive();
    assert.equal(message.redeliveryCount, count);
    message.nack();
  }
  assert.equal((await (await client.reader(`${topic}-dead`, { from: "earliest" })).receive()).text(), "bad");
});

scenario("an ack timeout brings a message again", async ({ client, topic }) => {
  await publish(client, topic, [7]);
  const consumer = await client.consumer(topic, "work", { type: "Shared", ackTimeoutMs: 1000 });
  assert.deepEqual(values(await take(consumer, 2)), [7, 7]);
});

scenario("filters pick messages, for consumers and for readers", async ({ client, topic }) => {
  await publish(client, topic, numbers(10), (number) => ({ properties: { amount: String(number) } }));
  const options = { from: "earliest", filter: "amount > 6 OR amount = 2" };
  for (const source of [await client.reader(topic, options), await client.consumer(topic, "work", options)]) {
    assert.deepEqual(values(await take(source, 4)), [2, 7, 8, 9]);
  }
  await assert.rejects(client.reader(topic, { filter: "amount >" }), { name: "RefusedError", status: 400 });
});

scenario("a delay holds a message back, unless it is cancelled", async ({ client, topic }) => {
  const [consumer, producer] = [await client.consumer(topic, "work"), await client.producer(topic)];
  await producer.cancel((await producer.send("never", { delayMs: 60_000 })).id);
  const due = new Date(Date.now() + 200);
  const [{ id }] = await Promise.all([producer.send("later", { deliverAt: due }), producer.send("now")]);
  const messages = await take(consumer, 2);
  assert.ok(Date.now() >= due);
  assert.deepEqual(messages.map((message) => message.text()).sort(), ["later", "now"]);
  await assert.rejects(producer.cancel(id), { name: "RefusedError", status: 409 });
  await Promise.all(messages.map((message) => message.ack()));
  assert.equal((await subscriptionOf(topic)).msgBacklog, 0);
});

scenario("a reader starts at the end, at a time or after a bookmark", async ({ client, topic }) => {
  await publish(client, topic, [0, 1]);
  const [first, second] = await take(await client.reader(topic, { from: "earliest" }), 2);
  const time = new Date(Date.now() + 1);
  await until(() => Date.now() > time);
  const readers = [await client.reader(topic), await client.reader(topic, { from: time })];
  await publish(client, topic, [2]);
  for (const { bookmark } of [first, second]) readers.push(await client.reader(topic, { from: bookmark }));
  assert.deepEqual(values(await Promise.all(readers.map((reader) => reader.receive()))), [2, 2, 1, 2]);
  await assert.rejects(client.reader(topic, { from: "first" }), RefusedError);
});

scenario("a partitioned topic is routed by key, by number or in turn", async ({ client, topic }) => {
  await admin("PUT", topic, "partitions", 3);
  const producer = await client.producer(topic, { routing: "roundRobin" });
  const options = [{}, {}, {}, { key: "a" }, { key: "a" }, { partition: 2 }];
  await Promise.all(options.map((it, number) => producer.send(number, it)));
  const partitions = [];
  for (const message of await take(await client.consumer(topic, "work"), 6)) {
    partitions[message.json()] = Number(message.topic.at(-1));
    await message.ack();
  }
  assert.deepEqual([...sorted(partitions.slice(0, 3)), ...partitions.slice(4)], [0, 1, 2, partitions[3], 2]);
  await assert.rejects(producer.send("", { partition: 3 }), /there is no partition 3/);
});

scenario("a non-persistent topic reaches those who are connected", async ({ client, topic }) => {
  const name = `non-persistent://public/default/${topic}`;
  const sources = [await client.consumer(name, "screen"), await client.reader(name)];
  await publish(client, name, numbers(20));
  for (const source of sources) assert.deepEqual(values(await take(source, 20)), numbers(20));
});

scenario("each request gets its own reply, or times out", async ({ client, topic }) => {
  const [first, second] = [await client.requester(topic), await client.requester(topic)];
  const requests = numbers(20).map((number) => (number % 2 ? first : second).request(number));
  const consumer = await client.consumer(topic, "work");
  for (const request of (await take(consumer, 20)).reverse()) await request.reply(request.json() + 100);
  assert.deepEqual(values(await Promise.all(requests)), numbers(20, 100));

  await assert.rejects(first.request("slow", { timeoutMs: 20 }), TimeoutError);
  const next = first.request("next");
  for (const request of await take(consumer, 2)) await request.reply(request.text());
  assert.equal((await next).text(), "next");

  await publish(client, topic, ["plain"]);
  await assert.rejects((await consumer.receive()).reply("?"), /is no request/);
  await Promise.all([assert.rejects(first.request("unanswered"), ClosedError), first.close()]);
});

scenario("a refused message fails alone, and at once", async ({ client, topic }) => {
  const producer = await client.producer(topic);
  const outcomes = await Promise.allSettled([
    producer.send(new Uint8Array(1 << 20)),
    producer.send(new Uint8Array((1 << 20) + 1)),
    producer.send("", { properties: { long: "x".repeat(70_000) } }),
    producer.send("", { properties: { long: "x".repeat(3 << 20) } }),
    producer.send("", { key: "half of a pair: \uD800" }),
    producer.send("last"),
  ]);
  const kinds = outcomes.map(({ reason }) => reason?.name);
  assert.deepEqual(kinds, [undefined, ...Array(4).fill("RefusedError"), undefined]);
  await admin("POST", topic, "terminate");
  await assert.rejects(producer.send("late"), { name: "RefusedError", message: /terminated/, possiblyStored: false });
});

scenario("refusals and bad arguments name their cause", async ({ client, topic }) => {
  await client.consumer(topic, "work");
  await assert.rejects(client.consumer(topic, "work"), { name: "RefusedError", status: 409, message: /Exclusive/ });
  await assert.rejects(client.producer("public/absent/orders"), { status: 404, message: /public\/absent/ });
  const producer = await client.producer(topic);
  for (const [attempt, message] of [
    [() => new Client({ url: "pulsar://127.0.0.1:6650" }), /`url` must be/],
    [() => new Client({ token: "Bearer abc" }), /without "Bearer"/],
    [() => client.producer("default/orders"), /is no topic's name/],
    [() => client.producer("public/../orders"), /is no topic's name/],
    [() => client.consumer(topic), /`subscription` must be/],
    [() => client.consumer(topic, "all", { type: "shared" }), /one of Exclusive/],
    [() => client.consumer(topic, "all", { type: "Broadcast" }), /needs a `name`/],
    [() => producer.send(undefined), /Convert the Undefined/],
    [() => producer.send(new Blob(["a"])), /Convert the Blob/],
    [() => producer.send("", { delay: 5 }), /no option `delay`.*delayMs/],
    [() => producer.send("", { delayMs: NaN }), /`delayMs` must be an integer/],
    [() => producer.send("", { properties: { a: {} } }), /an object of strings/],
  ]) {
    await assert.rejects(async () => attempt(), { name: "TypeError", message });
  }
});
