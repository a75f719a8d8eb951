package main

import "github.com/apache/pulsar-client-go/pulsar"

type ReaderOptions struct {
	Start     string
	Inclusive bool
	Compacted bool
}

type Reader struct {
	source
	inner pulsar.Reader
}

func (c *Client) Reader(topic string, o ReaderOptions) (*Reader, error) {
	start, err := idOf(o.Start)
	if err != nil {
		return nil, err
	}
	options := pulsar.ReaderOptions{Topic: topic, StartMessageID: start, StartMessageIDInclusive: o.Inclusive}
	options.ReadCompacted = o.Compacted
	inner, err := c.inner.CreateReader(options)
	if err != nil {
		return nil, err
	}
	return &Reader{source{seeker: inner, next: inner.Next}, inner}, nil
}

func (r *Reader) HasNext() bool { return r.inner.HasNext() }
