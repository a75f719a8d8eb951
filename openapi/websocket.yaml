asyncapi: 3.0.0
info:
  title: Geminga's WebSocket API
  version: 0.1.0
  license: { name: Apache-2.0 }
  description: |
    Apache Pulsar's WebSocket API, with Geminga's additions. docs/websocket.md has the rules, the refusals and the close
    codes. The operations are the broker's: it *receives* what a client sends.

    Each message is a JSON object in a text frame. A client may also send an array of them as one frame. With
    `framing=array` the broker may do the same. With `framing=binary`, a Publish or a Delivery is a binary frame: the
    length of its header in 4 bytes, big-endian; the header, which is the object without `payload`; and the raw payload.
defaultContentType: application/json

servers:
  gateway:
    host: "{host}"
    protocol: ws
    description: A gateway or a standalone. Its --https port speaks wss.
    variables:
      host: { default: "127.0.0.1:8080" }
    security:
      - $ref: "#/components/securitySchemes/bearer"
      - $ref: "#/components/securitySchemes/subprotocol"
      - $ref: "#/components/securitySchemes/query"

channels:
  producer:
    address: /ws/v2/producer/{domain}/{tenant}/{namespace}/{topic}
    parameters: &topic
      domain: { $ref: "#/components/parameters/domain" }
      tenant: { $ref: "#/components/parameters/name" }
      namespace: { $ref: "#/components/parameters/name" }
      topic: { $ref: "#/components/parameters/name" }
    bindings:
      ws:
        query:
          type: object
          allOf: [{ $ref: "#/components/schemas/SocketQuery" }]
          properties:
            producerName: { type: string, description: One producer of a name can be connected at a time. }
            deduplicate: { type: boolean, default: false, description: Needs a producerName. }
            closeOnRefusal: { type: boolean, default: false, description: Store nothing after a message that is refused. }
            initialSequenceId: { type: integer, minimum: -1, description: The first message gets this plus one. }
            sendTimeoutMillis: { type: integer, minimum: 0, default: 30000, description: 0 is no limit. }
            messageRoutingMode:
              enum: [SinglePartition, RoundRobinPartition, CustomPartition]
              default: SinglePartition
            hashingScheme: { enum: [JavaStringHash, Murmur3_32Hash], default: JavaStringHash }
            compressionType: { $ref: "#/components/schemas/Compression" }
            encryptionKeys: { type: string, description: 'Base64 of {"NAME": {"keyValue": BASE64}}.' }
    messages:
      Publish: { $ref: "#/components/messages/Publish" }
      RefreshToken: { $ref: "#/components/messages/RefreshToken" }
      Greeting: { $ref: "#/components/messages/Greeting" }
      Refusal: { $ref: "#/components/messages/Refusal" }
      Receipt: { $ref: "#/components/messages/Receipt" }
      Confirmation: { $ref: "#/components/messages/Confirmation" }
      Error: { $ref: "#/components/messages/Error" }

  consumer:
    address: /ws/v2/consumer/{domain}/{tenant}/{namespace}/{topic}/{subscription}
    parameters:
      domain: { $ref: "#/components/parameters/domain" }
      tenant: { $ref: "#/components/parameters/name" }
      namespace: { $ref: "#/components/parameters/name" }
      topic: { $ref: "#/components/parameters/name" }
      subscription: { $ref: "#/components/parameters/name" }
    bindings:
      ws:
        query:
          type: object
          allOf: [{ $ref: "#/components/schemas/ConsumerQuery" }]
          properties: {}
    messages: &consuming
      Acknowledge: { $ref: "#/components/messages/Acknowledge" }
      Permit: { $ref: "#/components/messages/Permit" }
      Seek: { $ref: "#/components/messages/Seek" }
      IsEndOfTopic: { $ref: "#/components/messages/IsEndOfTopic" }
      Unsubscribe: { $ref: "#/components/messages/Unsubscribe" }
      RefreshToken: { $ref: "#/components/messages/RefreshToken" }
      Greeting: { $ref: "#/components/messages/Greeting" }
      Refusal: { $ref: "#/components/messages/Refusal" }
      Delivery: { $ref: "#/components/messages/Delivery" }
      Undeliverable: { $ref: "#/components/messages/Undeliverable" }
      EndOfTopic: { $ref: "#/components/messages/EndOfTopic" }
      Confirmation: { $ref: "#/components/messages/Confirmation" }
      Error: { $ref: "#/components/messages/Error" }

  consumerOfSeveralTopics:
    address: /ws/v3/consumer/{subscription}
    parameters:
      subscription: { $ref: "#/components/parameters/name" }
    bindings:
      ws:
        query:
          type: object
          allOf: [{ $ref: "#/components/schemas/ConsumerQuery" }]
          oneOf: [{ required: [topics] }, { required: [topicsPattern] }]
          properties:
            topics: { type: string, description: "Names, with commas between." }
            topicsPattern: { type: string, description: "persistent://tenant/namespace/ and a regular expression." }
    messages: *consuming

  reader:
    address: /ws/v2/reader/{domain}/{tenant}/{namespace}/{topic}
    parameters: *topic
    bindings:
      ws:
        query:
          type: object
          allOf: [{ $ref: "#/components/schemas/ReceivingQuery" }]
          properties:
            messageId: { type: string, default: latest, description: "`latest`, `earliest`, or the id to start after." }
            inclusive: { type: boolean, default: false, description: Starts at that id. }
            startTime: { type: string, description: "In place of messageId: ISO 8601, or milliseconds since 1970." }
            bookmarks: { type: boolean, default: false, description: Gives each message a bookmark. It rules out Seek. }
            bookmark: { type: string, description: "In place of messageId: goes on after the frame that had it." }
            readerName: { type: string }
    messages:
      Next: { $ref: "#/components/messages/Next" }
      Permit: { $ref: "#/components/messages/Permit" }
      Seek: { $ref: "#/components/messages/Seek" }
      IsEndOfTopic: { $ref: "#/components/messages/IsEndOfTopic" }
      RefreshToken: { $ref: "#/components/messages/RefreshToken" }
      Greeting: { $ref: "#/components/messages/Greeting" }
      Refusal: { $ref: "#/components/messages/Refusal" }
      Delivery: { $ref: "#/components/messages/Delivery" }
      Undeliverable: { $ref: "#/components/messages/Undeliverable" }
      EndOfTopic: { $ref: "#/components/messages/EndOfTopic" }
      Confirmation: { $ref: "#/components/messages/Confirmation" }
      Error: { $ref: "#/components/messages/Error" }

operations:
  receiveFromProducer:
    action: receive
    channel: { $ref: "#/channels/producer" }
    messages:
      - $ref: "#/channels/producer/messages/Publish"
      - $ref: "#/channels/producer/messages/RefreshToken"
  sendToProducer:
    action: send
    channel: { $ref: "#/channels/producer" }
    messages:
      - $ref: "#/channels/producer/messages/Greeting"
      - $ref: "#/channels/producer/messages/Refusal"
      - $ref: "#/channels/producer/messages/Receipt"
      - $ref: "#/channels/producer/messages/Confirmation"
      - $ref: "#/channels/producer/messages/Error"
  receiveFromConsumer:
    action: receive
    channel: { $ref: "#/channels/consumer" }
    messages:
      - $ref: "#/channels/consumer/messages/Acknowledge"
      - $ref: "#/channels/consumer/messages/Permit"
      - $ref: "#/channels/consumer/messages/Seek"
      - $ref: "#/channels/consumer/messages/IsEndOfTopic"
      - $ref: "#/channels/consumer/messages/Unsubscribe"
      - $ref: "#/channels/consumer/messages/RefreshToken"
  sendToConsumer:
    action: send
    channel: { $ref: "#/channels/consumer" }
    messages:
      - $ref: "#/channels/consumer/messages/Greeting"
      - $ref: "#/channels/consumer/messages/Refusal"
      - $ref: "#/channels/consumer/messages/Delivery"
      - $ref: "#/channels/consumer/messages/Undeliverable"
      - $ref: "#/channels/consumer/messages/EndOfTopic"
      - $ref: "#/channels/consumer/messages/Confirmation"
      - $ref: "#/channels/consumer/messages/Error"
  receiveFromConsumerOfSeveralTopics:
    action: receive
    channel: { $ref: "#/channels/consumerOfSeveralTopics" }
    messages:
      - $ref: "#/channels/consumerOfSeveralTopics/messages/Acknowledge"
      - $ref: "#/channels/consumerOfSeveralTopics/messages/Permit"
      - $ref: "#/channels/consumerOfSeveralTopics/messages/Seek"
      - $ref: "#/channels/consumerOfSeveralTopics/messages/IsEndOfTopic"
      - $ref: "#/channels/consumerOfSeveralTopics/messages/Unsubscribe"
      - $ref: "#/channels/consumerOfSeveralTopics/messages/RefreshToken"
  sendToConsumerOfSeveralTopics:
    action: send
    channel: { $ref: "#/channels/consumerOfSeveralTopics" }
    messages:
      - $ref: "#/channels/consumerOfSeveralTopics/messages/Greeting"
      - $ref: "#/channels/consumerOfSeveralTopics/messages/Refusal"
      - $ref: "#/channels/consumerOfSeveralTopics/messages/Delivery"
      - $ref: "#/channels/consumerOfSeveralTopics/messages/Undeliverable"
      - $ref: "#/channels/consumerOfSeveralTopics/messages/EndOfTopic"
      - $ref: "#/channels/consumerOfSeveralTopics/messages/Confirmation"
      - $ref: "#/channels/consumerOfSeveralTopics/messages/Error"
  receiveFromReader:
    action: receive
    channel: { $ref: "#/channels/reader" }
    messages:
      - $ref: "#/channels/reader/messages/Next"
      - $ref: "#/channels/reader/messages/Permit"
      - $ref: "#/channels/reader/messages/Seek"
      - $ref: "#/channels/reader/messages/IsEndOfTopic"
      - $ref: "#/channels/reader/messages/RefreshToken"
  sendToReader:
    action: send
    channel: { $ref: "#/channels/reader" }
    messages:
      - $ref: "#/channels/reader/messages/Greeting"
      - $ref: "#/channels/reader/messages/Refusal"
      - $ref: "#/channels/reader/messages/Delivery"
      - $ref: "#/channels/reader/messages/Undeliverable"
      - $ref: "#/channels/reader/messages/EndOfTopic"
      - $ref: "#/channels/reader/messages/Confirmation"
      - $ref: "#/channels/reader/messages/Error"

components:
  securitySchemes:
    bearer: { type: http, scheme: bearer, bearerFormat: JWT, description: Needed only if the broker has a token key. }
    subprotocol:
      type: httpApiKey
      in: header
      name: Sec-WebSocket-Protocol
      description: For browsers. Offer the subprotocols `geminga` and `bearer.TOKEN` together.
    query: { type: httpApiKey, in: query, name: token }

  parameters:
    domain: { enum: [persistent, non-persistent], default: persistent }
    name: { description: A percent-encoded name. }

  messages:
    Publish:
      summary: One message. It gets one Receipt or one Error.
      correlationId: { $ref: "#/components/correlationIds/context" }
      payload:
        type: object
        not: { required: [type] }
        properties:
          payload: { $ref: "#/components/schemas/Payload" }
          context: { $ref: "#/components/schemas/Context" }
          key: { type: string, description: Chooses the partition and the Key_Shared consumer. }
          orderingKey: { type: string, description: Takes the key's place for Key_Shared. }
          properties: { $ref: "#/components/schemas/Properties" }
          eventTime: { $ref: "#/components/schemas/Time" }
          deliverAt: { type: integer, description: Milliseconds since 1970. }
          deliverAfterMs: { type: integer }
          replicationClusters: { type: array, items: { type: string }, description: The only other clusters that get it. }
          disableReplication: { type: boolean }
          partition: { type: integer, minimum: 0 }
          sequenceId: { type: integer, minimum: 0, description: Later messages count on from it. }
          encryptionParam: { type: string, description: "The nonce of a payload that the client encrypted, in base64." }
          compressionType: { $ref: "#/components/schemas/Compression" }
          uncompressedMessageSize: { type: integer, minimum: 0 }
      examples:
        - payload: { payload: aGVsbG8=, key: user-7, properties: { region: eu }, context: "1" }
    Acknowledge:
      summary: Settles a message, or asks for it again. With no type, it is a plain ack.
      correlationId: { $ref: "#/components/correlationIds/context" }
      payload:
        type: object
        required: [messageId]
        properties:
          type: { enum: [acknowledge, cumulativeAcknowledge, negativeAcknowledge] }
          messageId: { $ref: "#/components/schemas/MessageId" }
          context: { $ref: "#/components/schemas/Context" }
    Next:
      summary: Without pullMode, makes room for one more message. Pulsar's clients send the id, which is ignored.
      payload:
        type: object
        not: { required: [type] }
        properties:
          messageId: { $ref: "#/components/schemas/MessageId" }
    Permit:
      summary: With pullMode, asks for more messages.
      payload:
        type: object
        required: [type, permitMessages]
        properties:
          type: { const: permit }
          permitMessages: { type: integer, minimum: 0 }
          context: { $ref: "#/components/schemas/Context" }
    Seek:
      summary: Moves to a message or a time. What follows its Confirmation is from the new place.
      correlationId: { $ref: "#/components/correlationIds/context" }
      payload:
        type: object
        required: [type]
        oneOf: [{ required: [messageId] }, { required: [timestamp] }]
        properties:
          type: { const: seek }
          messageId: { type: string, description: "An id, `earliest` or `latest`." }
          timestamp: { type: [string, integer], description: "ISO 8601, or milliseconds since 1970." }
          context: { $ref: "#/components/schemas/Context" }
    IsEndOfTopic:
      summary: Is answered with EndOfTopic.
      payload:
        type: object
        required: [type]
        properties:
          type: { const: isEndOfTopic }
          context: { $ref: "#/components/schemas/Context" }
    Unsubscribe:
      summary: Deletes the subscription, unless it has other consumers.
      payload:
        type: object
        required: [type]
        properties:
          type: { const: unsubscribe }
          context: { $ref: "#/components/schemas/Context" }
    RefreshToken:
      summary: Keeps the socket open past its token's end.
      payload:
        type: object
        required: [type, token]
        properties:
          type: { const: refreshToken }
          token: { type: string, description: "For the same role, and narrowed in the same way." }
          context: { $ref: "#/components/schemas/Context" }

    Greeting:
      summary: With greeting=true, the first frame of a socket that is open.
      payload:
        type: object
        required: [type, maxMessageSize]
        properties:
          type: { const: open }
          maxMessageSize: { type: integer, description: "The largest payload, in bytes." }
          lastSequenceId: { type: integer, description: The last that deduplication knows for this producer's name. }
          bookmark: { $ref: "#/components/schemas/Bookmark" }
    Refusal:
      summary: With greeting=true, the only frame of a socket that is refused. A browser would hide the HTTP status.
      payload:
        type: object
        required: [type, status, reason]
        properties:
          type: { const: refused }
          status: { type: integer, minimum: 400, maximum: 599 }
          reason: { type: string }
    Receipt:
      summary: The message is synced to disk.
      correlationId: { $ref: "#/components/correlationIds/context" }
      payload:
        type: object
        required: [result, messageId, errorCode, schemaVersion]
        properties:
          result: { const: ok }
          messageId: { $ref: "#/components/schemas/MessageId" }
          duplicate: { const: true, description: "It was stored before, and the id names no message." }
          context: { $ref: "#/components/schemas/Context" }
          errorCode: { const: 0 }
          schemaVersion: { const: 0 }
    Delivery:
      summary: A message.
      payload:
        type: object
        required: [messageId, properties, publishTime, producerName, sequenceId, topic, redeliveryCount]
        properties:
          messageId: { $ref: "#/components/schemas/MessageId" }
          payload: { $ref: "#/components/schemas/Payload" }
          properties: { $ref: "#/components/schemas/Properties" }
          publishTime: { $ref: "#/components/schemas/Time" }
          eventTime: { $ref: "#/components/schemas/Time" }
          key: { type: string }
          orderingKey: { type: string }
          producerName: { type: string }
          replicatedFrom: { type: string, description: "The cluster where it was published, if that is another." }
          sequenceId: { type: integer, minimum: 0 }
          topic: { type: string, description: "On a partitioned topic, the partition." }
          redeliveryCount: { type: integer, minimum: 0 }
          gap: { $ref: "#/components/schemas/Gap" }
          bookmark: { $ref: "#/components/schemas/Bookmark" }
          encryptionContext: { $ref: "#/components/schemas/EncryptionContext" }
    Undeliverable:
      summary: Stands for a message that is damaged or does not fit the encoding. Acknowledge it to move on.
      payload:
        type: object
        required: [result, errorMsg, messageId, topic, redeliveryCount]
        properties:
          result: { enum: ["error:7", "error:8"] }
          errorMsg: { type: string }
          messageId: { $ref: "#/components/schemas/MessageId" }
          topic: { type: string }
          redeliveryCount: { type: integer, minimum: 0 }
          gap: { $ref: "#/components/schemas/Gap" }
          bookmark: { $ref: "#/components/schemas/Bookmark" }
    EndOfTopic:
      summary: Whether the topic is terminated, and all of it is acknowledged.
      payload:
        type: object
        required: [endOfTopic]
        properties:
          endOfTopic: { type: boolean }
          result: { const: ok }
          context: { $ref: "#/components/schemas/Context" }
    Confirmation:
      summary: A command with a context has succeeded. An ack is then on disk.
      correlationId: { $ref: "#/components/correlationIds/context" }
      payload:
        type: object
        required: [result, context]
        not: { anyOf: [{ required: [messageId] }, { required: [endOfTopic] }] }
        properties:
          result: { const: ok }
          context: { $ref: "#/components/schemas/Context" }
    Error:
      summary: A frame has failed. The socket stays open.
      correlationId: { $ref: "#/components/correlationIds/context" }
      payload:
        type: object
        required: [result, errorMsg, errorCode, schemaVersion]
        properties:
          result:
            type: string
            pattern: ^(send-)?error:[378]$
            description: "3: not the JSON expected. 7: a missing or bad value. 8: the broker refused or failed."
          errorMsg: { type: string, description: "After `possibly stored:`, sending again can store it twice." }
          context: { $ref: "#/components/schemas/Context" }
          errorCode: { const: 0 }
          schemaVersion: { const: 0 }

  correlationIds:
    context: { location: "$message.payload#/context" }

  schemas:
    Payload:
      description: By payloadEncoding, a string of base64, a string, or any JSON value. Only a binary frame has none.
    MessageId: { type: string, pattern: "^[A-Za-z0-9+/]+=*$" }
    Context: { type: string, maxLength: 1024, description: Comes back in the answer. }
    Time: { type: string, format: date-time }
    Properties: { type: object, additionalProperties: { type: string } }
    Compression: { enum: [NONE, LZ4, ZLIB, ZSTD, SNAPPY], default: NONE }
    Bookmark: { type: string, description: "With bookmarks=true, a reader's place in every partition." }
    Gap: { const: true, description: "The reader's starting place was deleted, and this is the next that is kept." }
    EncryptionContext:
      type: object
      required: [keys, param, compressionType, uncompressedMessageSize, batchSize, encrypted]
      properties:
        keys:
          type: object
          additionalProperties:
            type: object
            required: [keyValue]
            properties:
              keyValue: { type: string, description: "The sealed key, in base64." }
              metadata: { $ref: "#/components/schemas/Properties" }
        param: { type: string, description: "The nonce, in base64." }
        compressionType: { $ref: "#/components/schemas/Compression" }
        uncompressedMessageSize: { type: integer }
        batchSize: { type: [integer, "null"] }
        encrypted: { const: true }

    SocketQuery:
      type: object
      properties:
        token: { type: string }
        payloadEncoding: { enum: [base64, text, json], default: base64 }
        framing: { enum: [single, array, binary], default: single }
        greeting: { type: boolean, default: false, description: Begins with a Greeting or a Refusal. }
    ReceivingQuery:
      type: object
      allOf: [{ $ref: "#/components/schemas/SocketQuery" }]
      properties:
        receiverQueueSize: { type: integer, minimum: 0, default: 1000, description: It is moved into 1 to 1000. }
        filter: { type: string, description: A SQL-92 selector over the key and the properties. }
        pullMode: { type: boolean, default: false, description: Delivers only against a Permit. }
        readCompacted: { type: boolean, default: false }
        cryptoFailureAction: { enum: [CONSUME, FAIL, DISCARD], default: CONSUME }
    ConsumerQuery:
      type: object
      allOf: [{ $ref: "#/components/schemas/ReceivingQuery" }]
      properties:
        replicateSubscriptionState: { type: boolean, default: false }
        subscriptionType: { enum: [Exclusive, Failover, Shared, Key_Shared, Broadcast], default: Exclusive }
        keyRanges: { type: string, description: "The key hashes that a Key_Shared consumer keeps, as in 0-32767." }
        subscriptionInitialPosition: { enum: [Latest, Earliest], default: Latest }
        subscriptionMode: { enum: [Durable, NonDurable], default: Durable }
        consumerName: { type: string }
        priorityLevel: { type: integer, minimum: 0, default: 0, description: Lower is served first. }
        ackTimeoutMillis: { type: integer, minimum: 0, default: 0, description: "0 is off; otherwise at least 1000." }
        negativeAckRedeliveryDelay: { type: integer, minimum: 0, description: "60000 ms, or 0 with a back-off." }
        maxRedeliverCount: { type: integer, minimum: 0, description: One more failure makes a dead letter. }
        deadLetterTopic: { type: string, description: TOPIC-SUBSCRIPTION-DLQ by default. }
        redeliveryBackoffMillis: { type: integer, minimum: 0 }
        redeliveryBackoffMultiplier: { type: number, description: "2 by default. It needs redeliveryBackoffMillis." }
        redeliveryBackoffMaxMillis: { type: integer, minimum: 0, description: "600000 by default. It needs that too." }
        broadcastExpirySeconds: { type: integer, minimum: 0, description: "For Broadcast; 7 days by default." }
