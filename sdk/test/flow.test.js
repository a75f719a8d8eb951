import assert from "node:assert/strict";

import { BackPressureError } from "../src/geminga.js";
import { numbers, publish, scenario, stage, storedIn, take, until, values, watchFrames } from "./stage.js";

const permitsIn = (frames) => frames.flat().reduce((sum, frame) => sum + (frame.permitMessages ?? 0), 0);

scenario("sends and acks share frames", async ({ client, topic, context }) => {
  const frames = await watchFrames(context);
  const producer = await client.producer(topic);
  for (const number of numbers(2000)) {
    await producer.ready();
    producer.send(number);
  }
  await producer.flush();
  assert.equal(await storedIn(topic), 2000);
  assert.ok(frames.length <= 3, `${frames.length} frames`);

  const messages = await take(await client.consumer(topic, "work"), 2000);
  assert.deepEqual(values(messages), numbers(2000));
  frames.length = 0;
  await Promise.all(messages.map((message) => message.ack()));
  assert.ok(frames.length <= 3, `${frames.length} frames`);
});

for (const [limit, taken] of [
  [{ maxPending: 10 }, 10],
  [{ maxPendingBytes: 5000 }, 4],
]) {
  scenario(`a producer holds no more than its ${Object.keys(limit)}`, async ({ client, topic }) => {
    const [producer, payload] = [await client.producer(topic, limit), new Uint8Array(1000)];
    await stage("cut");
    const sends = numbers(taken).map(() => producer.send(payload));
    await assert.rejects(producer.send(payload), BackPressureError);
    let isReady = false;
    const ready = producer.ready().then(() => (isReady = true));
    await stage("address");
    assert.equal(isReady, false);
    await stage("mend");
    await Promise.all([ready, ...sends]);
    await producer.send(payload);
    assert.equal(await storedIn(topic), taken + 1);
  });
}

for (const kind of ["consumer", "reader"]) {
  const open = (client, topic, options) =>
    client[kind](...(kind === "reader" ? [topic] : [topic, "work"]), { from: "earliest", ...options });

  for (const [limit, size, most] of [
    [{ prefetch: 8 }, 10, 8],
    [{ prefetchBytes: 100_000 }, 15_000, 5],
    [{ prefetchBytes: 1000 }, 15_000, 0],
    [{ prefetch: 0 }, 10, 0],
  ]) {
    scenario(`a slow ${kind} with ${JSON.stringify(limit)} is ${most} ahead`, async ({ client, topic, context }) => {
      await publish(client, topic, Array(60).fill(new Uint8Array(size)));
      const frames = await watchFrames(context);
      const source = await open(client, topic, limit);
      let ahead = 0;
      for (const count of numbers(60, 1)) {
        await source.receive();
        await new Promise((resolve) => setTimeout(resolve));
        ahead = Math.max(ahead, permitsIn(frames) - count);
      }
      assert.ok(ahead <= most && ahead >= most / 2, `${ahead} ahead`);
    });
  }
}

scenario("a send that times out says whether it may be stored", async ({ client, topic, statuses }) => {
  const producer = await client.producer(topic, { sendTimeoutMs: 100, maxPending: 1 });
  await stage("lose", "answers");
  await assert.rejects(producer.send("written"), { name: "TimeoutError", possiblyStored: true });
  // The socket may still hold it.
  await assert.rejects(producer.send("more"), BackPressureError);
  await stage("cut");
  await until(() => statuses.at(-1).state === "reconnecting");
  await assert.rejects(producer.send("kept"), { possiblyStored: false, message: /Cannot publish.*was not stored/ });
});
