import assert from "node:assert/strict";

import { AuthError } from "../src/geminga.js";
import { admin, api, publish, scenario, stage, until } from "./stage.js";

/** Sockets must open before its first renewal, on a busy machine too. */
const SHORT_LIVED = ["--expires-in", "10s"];

const claimsOf = (token) => JSON.parse(atob(token.split(".")[1].replaceAll("-", "+").replaceAll("_", "/")));
const states = (statuses) => statuses.map(({ state }) => state);

scenario("sockets outlive their first token with no reconnect, though a renewal fails", async (given) => {
  const { connect, topic, statuses } = given;
  const lasting = await stage("token", "admin");
  const tokens = [await stage("token", "admin", ...SHORT_LIVED), lasting];
  let calls = 0;
  const token = async () => {
    if (++calls === 2) throw new Error("the back end is away");
    return tokens[calls === 1 ? 0 : 1];
  };
  const client = connect({ token });
  const sockets = [client.producer(topic), client.consumer(topic, "work"), client.reader(topic)];
  const [producer, consumer, reader] = await Promise.all(sockets);
  await until(() => Date.now() > claimsOf(tokens[0]).exp * 1000 + 200);
  await producer.send("still here");
  for (const source of [consumer, reader]) assert.equal((await source.receive()).text(), "still here");
  assert.deepEqual([calls, states(statuses)], [3, ["connected", "connected", "connected"]]);
});

scenario("a revoked token is replaced if it can be, and otherwise ends the loop", async (given) => {
  const { connect, direct, topic, statuses } = given;
  const tokens = [await stage("token", "admin"), await stage("token", "admin")];
  const [first] = tokens;
  const renewing = await connect({ token: () => tokens.shift() }).reader(topic);
  const fixed = await connect({ token: `\uFEFF${first}\r\n` }).reader(topic);
  const ending = assert.rejects(fixed[Symbol.asyncIterator]().next(), { name: "AuthError", message: /revoked/ });
  await api("POST", "/api/v1/revocations", { jti: claimsOf(first).jti });
  await ending;
  await until(() => tokens.length === 0);
  await publish(direct, topic, ["after"]);
  assert.equal((await renewing.receive()).text(), "after");
  assert.equal(statuses.find(({ state }) => state === "closed").error.status, 401);
});

scenario("a token for another role gets a new socket", async ({ connect, topic, statuses }) => {
  await api("POST", "/admin/v2/namespaces/public/default/permissions/shop", ["produce"]);
  const lasting = await stage("token", "shop");
  const tokens = [await stage("token", "admin", ...SHORT_LIVED), lasting];
  const producer = await connect({ token: () => tokens.shift() }).producer(topic);
  await until(() => statuses.length >= 3);
  assert.doesNotMatch(statuses[1].error.message, /expired/);
  await producer.send("as the shop");
});

scenario("losing the right fails what waits, for good", async ({ connect, direct, topic }) => {
  await direct.reader(topic);
  await admin("POST", topic, "permissions/till", ["produce"]);
  const client = connect({ token: await stage("token", "till") });
  const producer = await client.producer(topic);
  await stage("cut");
  await admin("DELETE", topic, "permissions/till");
  await Promise.all([assert.rejects(producer.send("late"), { name: "AuthError", status: 403 }), stage("mend")]);
  await assert.rejects(producer.ready(), AuthError);
});

scenario("a missing, bad or unobtainable token is an AuthError", async ({ connect, topic }) => {
  const failing = () => Promise.reject(new Error("signed out"));
  for (const [token, message] of [
    [undefined, /a token is needed.*Give the client/],
    ["a.b.c", /Give the client a valid `token`/],
    [() => "a.b.c", /Give the client a valid `token`/],
    [() => undefined, /token function failed/],
    [failing, /token function failed: signed out/],
  ]) {
    await assert.rejects(connect({ token }).producer(topic), { name: "AuthError", message });
  }
});
