// The parts of the API's answers that the console reads. /openapi.json describes them in full.

/** @typedef {{role: string | null, isSuperuser: boolean, cluster: string, version: string}} Identity */

/** @typedef {{topics: {name: string, partitions: number}[], next: string | null, total: number}} TopicPage */

/** @typedef {{boundsMillis: number[], counts: number[]}} Histogram */

/**
 * @typedef {object} TopicStats
 * @property {number} msgRateIn
 * @property {number} msgRateOut
 * @property {number} msgThroughputIn
 * @property {number} msgThroughputOut
 * @property {number} msgDropRate
 * @property {number} msgDropCounter
 * @property {number} storageSize
 * @property {number} offloadedStorageSize
 * @property {number} backlogSize
 * @property {number} lastPublishTimeStamp
 * @property {string | null} [backlogQuotaError]
 * @property {string | null} [readError]
 * @property {{writes?: boolean, reads?: boolean}} paused
 * @property {Histogram} [writeLatency]
 * @property {ProducerStats[]} publishers
 * @property {Record<string, SubscriptionStats>} subscriptions
 * @property {Record<string, ReplicatorStats>} replication
 * @property {Record<string, TopicStats>} [partitions]
 * @property {{partitions: number}} [metadata]
 */

/**
 * @typedef {object} ReplicatorStats
 * @property {number} replicationBacklog
 * @property {number} replicationDelayInSeconds
 * @property {number} msgRateIn
 * @property {number} msgRateOut
 * @property {string} [error]
 */

/**
 * @typedef {object} ProducerStats
 * @property {string} producerName
 * @property {string} address
 * @property {string | null} [clientVersion]
 * @property {string} connectedSince
 * @property {number} msgRateIn
 * @property {number} msgThroughputIn
 */

/**
 * @typedef {object} SubscriptionStats
 * @property {string | null} [type]
 * @property {boolean} isDurable
 * @property {number} msgBacklog
 * @property {number} backlogSize
 * @property {number} msgDelayed
 * @property {number} unackedMessages
 * @property {number} msgRateOut
 * @property {number} msgRateRedeliver
 * @property {number} lastAckedTimestamp
 * @property {number} deadLetterCounter
 * @property {string | null} [deadLetterError]
 * @property {boolean} blockedSubscriptionOnUnackedMsgs
 * @property {string | null} [activeConsumerName]
 * @property {Record<string, string>} subscriptionProperties
 * @property {ConsumerStats[]} consumers
 * @property {Record<string, {msgBacklog: number, expires?: string | null}>} [broadcastConsumers]
 */

/**
 * @typedef {object} ConsumerStats
 * @property {string} consumerName
 * @property {string} address
 * @property {string} connectedSince
 * @property {number} msgRateOut
 * @property {number} unackedMessages
 * @property {number} availablePermits
 * @property {number} lastAckedTimestamp
 * @property {boolean} blockedConsumerOnUnackedMsgs
 */

/** @typedef {{name: string, epoch: number, load?: number | null, topics?: number | null}} Bundle */

/** @typedef {{id: string, address: string, isDraining: boolean, bundles: Bundle[]}} Owner */

/**
 * @typedef {object} StorageNode
 * @property {string} id
 * @property {string} address
 * @property {string} rack
 * @property {string} group
 * @property {string} state
 * @property {string | null} [trouble]
 * @property {number} storedBytes
 * @property {number} freeBytes
 * @property {number[]} damagedLedgers
 */

/** @typedef {{halted?: string | null, ledgersToAudit: number, ledgersToScrub: number, nodes: StorageNode[]}} Storage */

/**
 * @typedef {object} Usage
 * @property {number} publishMessagesPerSecond
 * @property {number} publishBytesPerSecond
 * @property {number} dispatchBytesPerSecond
 * @property {number} storageBytes
 * @property {number} connections
 * @property {number} topics
 */

/** @typedef {{[K in keyof Usage]?: number | null}} Quota */

/**
 * @typedef {object} AuditEvent
 * @property {number} time
 * @property {string} action
 * @property {string} address
 * @property {string | null} [role]
 * @property {string | null} [body]
 * @property {string | null} [refusal]
 * @property {string | null} [failure]
 */

export {};
