"""What the load generator sends. generator/Workload.java has the same fields."""

import secrets
from dataclasses import dataclass, replace

KIB = 1 << 10
MIB = 1 << 20


@dataclass(frozen=True)
class Workload:
    # The topics' names begin with this.
    name: str = ""
    topics: int = 1
    # In all, spread over the topics.
    producers: int = 1
    # For each topic.
    consumers: int = 1
    # For each producer. With keys, the consumers share them out.
    keys: int = 0
    payload_bytes: int = KIB
    # 1 turns batching off.
    batch_messages: int = 1
    # For Pulsar's protocol: the generator packs the batches, in place of the client.
    packs_batches: bool = False
    # The most that all producers together leave unanswered.
    in_flight: int = 1000
    # For the producers, and as many for the consumers.
    connections: int = 1
    # Messages a second. 0 is as fast as they are answered.
    rate: float = 0
    # Ends after this many, if not 0, and otherwise after `seconds`.
    messages: int = 0
    # Load before the measured time, so that queues and caches are in their steady state.
    lead_in_seconds: float = 1
    seconds: float = 0
    # Otherwise the messages are kept, to be read later.
    consumes_live: bool = True

    def on_new_topics(self, seconds: float = 0) -> "Workload":
        lead_in = min(self.lead_in_seconds, seconds / 4) if seconds else self.lead_in_seconds
        return replace(self, name=f"bench-{secrets.token_hex(4)}", seconds=seconds, lead_in_seconds=lead_in)


BATCHED = Workload(batch_messages=256, in_flight=8192)
# Between two syncs Redis reads 16 KiB from each connection, and writes 64 KiB to each. So its rate is best with many
# producers, but its one consumer keeps up with no more than four.
REDIS_FOR_RATE = replace(BATCHED, producers=64)
REDIS_FOR_LATENCY = replace(BATCHED, producers=4)
