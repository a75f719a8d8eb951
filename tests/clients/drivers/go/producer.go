package main

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/apache/pulsar-client-go/pulsar"
)

var codecs = map[string]pulsar.CompressionType{
	"LZ4": pulsar.LZ4, "ZLIB": pulsar.ZLib, "ZSTD": pulsar.ZSTD, "SNAPPY": pulsar.SNAPPY,
}

var accessModes = map[string]pulsar.ProducerAccessMode{
	"":                 pulsar.ProducerAccessModeShared,
	"Shared":           pulsar.ProducerAccessModeShared,
	"Exclusive":        pulsar.ProducerAccessModeExclusive,
	"WaitForExclusive": pulsar.ProducerAccessModeWaitForExclusive,
}

type ProducerOptions struct {
	Name        string
	Compression string
	Batch       uint
	Chunk       uint
	Access      string
	Schema      *Schema
	Keys        string
	Patient     bool // Its sends never time out.
}

type Producer struct {
	handle
	inner  pulsar.Producer
	schema *Schema
}

func (c *Client) Producer(topic string, o ProducerOptions) (*Producer, error) {
	access, isKnown := accessModes[o.Access]
	if !isKnown {
		return nil, fmt.Errorf("the library has no access mode %s", o.Access)
	}
	schema, err := o.Schema.build()
	if err != nil {
		return nil, err
	}
	options := pulsar.ProducerOptions{
		Topic:                   topic,
		Name:                    o.Name,
		CompressionType:         codecs[o.Compression],
		DisableBatching:         o.Batch == 0,
		BatchingMaxMessages:     o.Batch,
		BatchingMaxPublishDelay: time.Hour,
		EnableChunking:          o.Chunk > 0,
		ChunkMaxMessageSize:     o.Chunk,
		ProducerAccessMode:      access,
		Schema:                  schema,
	}
	if o.Patient {
		options.SendTimeout = -1
	}
	if o.Keys != "" {
		options.Encryption = &pulsar.ProducerEncryptionInfo{KeyReader: keyReader(o.Keys), Keys: []string{"app"}}
	}
	inner, err := c.inner.CreateProducer(options)
	return &Producer{inner: inner, schema: o.Schema}, err
}

func (p *Producer) Send(messages []Outgoing) ([]ID, error) {
	ids, failures := make([]ID, len(messages)), make([]error, len(messages))
	var pending sync.WaitGroup
	pending.Add(len(messages))
	for index, message := range messages {
		settle := func(id pulsar.MessageID, _ *pulsar.ProducerMessage, err error) {
			if failures[index] = err; err == nil {
				ids[index] = showID(id)
			}
			pending.Done()
		}
		p.inner.SendAsync(context.Background(), message.build(p.schema), settle)
	}
	err := p.inner.FlushWithCtx(context.Background())
	pending.Wait()
	return ids, errors.Join(append(failures, err)...)
}

func (p *Producer) Name() string { return p.inner.Name() }

func (p *Producer) Close() { p.inner.Close() }
