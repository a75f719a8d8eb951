package main

import (
	"context"
	"errors"
	"time"

	"github.com/apache/pulsar-client-go/pulsar"
)

// source is what consumers and readers have in common.
type source struct {
	handle
	seeker interface {
		Seek(pulsar.MessageID) error
		SeekByTime(time.Time) error
		Close()
	}
	next     func(context.Context) (pulsar.Message, error)
	schema   *Schema
	received []pulsar.Message
}

func (s *source) Receive(millis time.Duration) (*Incoming, error) {
	limit, cancel := context.WithTimeout(context.Background(), millis*time.Millisecond)
	defer cancel()
	message, err := s.next(limit)
	if errors.Is(err, context.DeadlineExceeded) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	s.received = append(s.received, message)
	return showMessage(message, len(s.received)-1, s.schema)
}

func (s *source) SeekID(text string) error {
	id, err := idOf(text)
	if err != nil {
		return err
	}
	return s.seeker.Seek(id)
}

func (s *source) SeekTime(millis int64) error { return s.seeker.SeekByTime(time.UnixMilli(millis)) }

func (s *source) Close() { s.seeker.Close() }
