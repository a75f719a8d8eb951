package main

import (
	"encoding/base64"
	"encoding/json"
	"time"

	"github.com/apache/pulsar-client-go/pulsar"
	"github.com/apache/pulsar-client-go/pulsaradmin/pkg/utils"
)

type ID struct {
	Ledger    int64  `json:"ledger"`
	Entry     int64  `json:"entry"`
	Partition int32  `json:"partition"`
	Index     int32  `json:"index"`
	Text      []byte `json:"text"`
}

func showID(id pulsar.MessageID) ID {
	return ID{id.LedgerID(), id.EntryID(), id.PartitionIdx(), id.BatchIdx(), id.Serialize()}
}

func idOf(text string) (pulsar.MessageID, error) {
	switch text {
	case "earliest":
		return pulsar.EarliestMessageID(), nil
	case "latest":
		return pulsar.LatestMessageID(), nil
	}
	data, err := base64.StdEncoding.DecodeString(text)
	if err != nil {
		return nil, err
	}
	return pulsar.DeserializeMessageID(data)
}

func adminIDOf(text string) (*utils.MessageID, error) {
	id, err := idOf(text)
	if err != nil {
		return nil, err
	}
	return &utils.MessageID{LedgerID: id.LedgerID(), EntryID: id.EntryID(), PartitionIndex: -1, BatchIndex: -1}, nil
}

type Outgoing struct {
	Payload     []byte
	Value       json.RawMessage
	Key         string
	OrderingKey string `json:"ordering_key"`
	Properties  map[string]string
	EventTime   int64 `json:"event_time"`
	Delay       int64
}

func (o Outgoing) build(schema *Schema) *pulsar.ProducerMessage {
	message := &pulsar.ProducerMessage{Key: o.Key, OrderingKey: o.OrderingKey, Properties: o.Properties}
	if schema == nil {
		message.Payload = o.Payload
	} else {
		message.Value = schema.valueOf(o.Value)
	}
	message.DeliverAfter = time.Duration(o.Delay) * time.Millisecond
	if o.EventTime != 0 {
		message.EventTime = time.UnixMilli(o.EventTime)
	}
	return message
}

type Incoming struct {
	Number       int               `json:"number"`
	ID           ID                `json:"id"`
	Topic        string            `json:"topic"`
	Payload      []byte            `json:"payload"`
	Value        any               `json:"value"`
	Key          string            `json:"key"`
	OrderingKey  string            `json:"ordering_key"`
	Properties   map[string]string `json:"properties"`
	EventTime    int64             `json:"event_time"`
	PublishTime  int64             `json:"publish_time"`
	Redeliveries uint32            `json:"redeliveries"`
}

func showMessage(message pulsar.Message, number int, schema *Schema) (*Incoming, error) {
	value, err := schema.valueIn(message)
	return &Incoming{
		Number:       number,
		ID:           showID(message.ID()),
		Topic:        message.Topic(),
		Payload:      message.Payload(),
		Value:        value,
		Key:          message.Key(),
		OrderingKey:  message.OrderingKey(),
		Properties:   message.Properties(),
		EventTime:    max(message.EventTime().UnixMilli(), 0),
		PublishTime:  message.PublishTime().UnixMilli(),
		Redeliveries: message.RedeliveryCount(),
	}, err
}
