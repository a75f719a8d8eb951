package main

import (
	"slices"
	"sync"
	"time"

	"github.com/apache/pulsar-client-go/pulsar"
)

var subscriptionTypes = map[string]pulsar.SubscriptionType{
	"Shared": pulsar.Shared, "Failover": pulsar.Failover, "Key_Shared": pulsar.KeyShared,
}

type ConsumerOptions struct {
	Subscription string
	Start        string
	Type         string
	Name         string
	Queue        int
	Priority     int
	IsPattern    bool `json:"is_pattern"`
	Ranges       [][]int
	IndexAcks    bool `json:"index_acks"`
	Receipts     bool
	DeadLetters  string `json:"dead_letters"`
	Retries      bool
	Compacted    bool
	Properties   map[string]string
	Schema       *Schema
	Keys         string
}

func (o ConsumerOptions) build(topic string) (options pulsar.ConsumerOptions, err error) {
	options = pulsar.ConsumerOptions{
		Topic:                          topic,
		SubscriptionName:               o.Subscription,
		Type:                           subscriptionTypes[o.Type],
		Name:                           o.Name,
		ReceiverQueueSize:              o.Queue,
		PriorityLevel:                  o.Priority,
		EnableBatchIndexAcknowledgment: o.IndexAcks,
		RetryEnable:                    o.Retries,
		ReadCompacted:                  o.Compacted,
		SubscriptionProperties:         o.Properties,
		AckWithResponse:                o.Receipts,
		AckGroupingOptions:             &pulsar.AckGroupingOptions{},
		NackRedeliveryDelay:            10 * time.Millisecond,
	}
	if o.Start == "earliest" {
		options.SubscriptionInitialPosition = pulsar.SubscriptionPositionEarliest
	}
	if o.IsPattern {
		options.Topic, options.TopicsPattern, options.AutoDiscoveryPeriod = "", topic, 100*time.Millisecond
	}
	if o.DeadLetters != "" {
		options.DLQ = &pulsar.DLQPolicy{MaxDeliveries: 2, DeadLetterTopic: o.DeadLetters}
	}
	if o.Keys != "" {
		options.Decryption = &pulsar.MessageDecryptionInfo{KeyReader: keyReader(o.Keys)}
	}
	if o.Ranges != nil {
		options.KeySharedPolicy = &pulsar.KeySharedPolicy{
			Mode: pulsar.KeySharedPolicyModeSticky, HashRanges: slices.Concat(o.Ranges...),
		}
	}
	options.Schema, err = o.Schema.build()
	return options, err
}

type Consumer struct {
	source
	inner  pulsar.Consumer
	lock   sync.Mutex
	events []string
}

func (c *Client) Consumer(topic string, o ConsumerOptions) (*Consumer, error) {
	options, err := o.build(topic)
	if err != nil {
		return nil, err
	}
	consumer := &Consumer{events: []string{}}
	options.EventListener = consumer
	if consumer.inner, err = c.inner.Subscribe(options); err != nil {
		return nil, err
	}
	consumer.source = source{seeker: consumer.inner, next: consumer.inner.Receive, schema: o.Schema}
	return consumer, nil
}

func (c *Consumer) BecameActive(pulsar.Consumer, string, int32) { c.note("active") }

func (c *Consumer) BecameInactive(pulsar.Consumer, string, int32) { c.note("inactive") }

func (c *Consumer) note(event string) {
	c.lock.Lock()
	defer c.lock.Unlock()
	c.events = append(c.events, event)
}

func (c *Consumer) Events() []string {
	c.lock.Lock()
	defer c.lock.Unlock()
	return slices.Clone(c.events)
}

func (c *Consumer) Ack(number int) error { return c.inner.Ack(c.received[number]) }

func (c *Consumer) AckCumulative(number int) error { return c.inner.AckCumulative(c.received[number]) }

func (c *Consumer) Nack(number int) { c.inner.Nack(c.received[number]) }

func (c *Consumer) Retry(number, millis int) {
	c.inner.ReconsumeLater(c.received[number], time.Duration(millis)*time.Millisecond)
}

func (c *Consumer) LastID() (ID, error) {
	ids, err := c.inner.GetLastMessageIDs()
	if err != nil {
		return ID{}, err
	}
	return showID(ids[0]), nil
}

func (c *Consumer) Unsubscribe() error { return c.inner.Unsubscribe() }

func (c *Consumer) UnsubscribeByForce() error { return c.inner.UnsubscribeForce() }
