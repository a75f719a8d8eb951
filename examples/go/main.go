// Publishes three messages with Pulsar's Go client, and consumes them.
package main

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/apache/pulsar-client-go/pulsar"
	pulsarlog "github.com/apache/pulsar-client-go/pulsar/log"
)

const (
	url   = "pulsar://127.0.0.1:6650"
	topic = "persistent://public/default/parcels"
)

func main() {
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() error {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()

	client, err := pulsar.NewClient(pulsar.ClientOptions{URL: url, Logger: pulsarlog.DefaultNopLogger()})
	if err != nil {
		return err
	}
	defer client.Close()

	// More consumers of this subscription would share the parcels, and each parcel's events would stay in order.
	consumer, err := client.Subscribe(pulsar.ConsumerOptions{
		Topic: topic, SubscriptionName: "tracking", Type: pulsar.KeyShared, AckWithResponse: true,
	})
	if err != nil {
		return fmt.Errorf("cannot subscribe at %s: %w", url, err)
	}
	defer consumer.Close()

	producer, err := client.CreateProducer(pulsar.ProducerOptions{
		Topic: topic, BatcherBuilderType: pulsar.KeyBasedBatchBuilder,
	})
	if err != nil {
		return fmt.Errorf("cannot open a producer: %w", err)
	}
	defer producer.Close()

	events := []string{"packed", "shipped", "delivered"}
	for _, event := range events {
		if _, err := producer.Send(ctx, &pulsar.ProducerMessage{Key: "parcel-7", Payload: []byte(event)}); err != nil {
			return fmt.Errorf("cannot publish: %w", err)
		}
	}
	for range events {
		message, err := consumer.Receive(ctx)
		if err != nil {
			return fmt.Errorf("cannot receive: %w", err)
		}
		fmt.Printf("%s: %s\n", message.Key(), message.Payload())
		if err := consumer.Ack(message); err != nil {
			return fmt.Errorf("cannot acknowledge: %w", err)
		}
	}
	return nil
}
