package main

import (
	"encoding/json"
	"fmt"

	"github.com/apache/pulsar-client-go/pulsar"
	"google.golang.org/protobuf/types/known/sourcecontextpb"
)

// Schema is a test's description of one. A protobuf value is a SourceContext, which needs no generated code.
type Schema struct {
	Type       string
	Definition string
}

func (s *Schema) build() (pulsar.Schema, error) {
	if s == nil {
		return nil, nil
	}
	switch s.Type {
	case "STRING":
		return pulsar.NewStringSchema(nil), nil
	case "DOUBLE":
		return pulsar.NewDoubleSchema(nil), nil
	case "JSON":
		return pulsar.NewJSONSchemaWithValidation(s.Definition, nil)
	case "AVRO":
		return pulsar.NewAvroSchemaWithValidation(s.Definition, nil)
	case "PROTOBUF":
		return pulsar.NewProtoSchemaWithValidation(s.Definition, nil)
	case "PROTOBUF_NATIVE":
		return pulsar.NewProtoNativeSchemaWithMessage(&sourcecontextpb.SourceContext{}, nil), nil
	}
	return nil, fmt.Errorf("this driver has no schema %s", s.Type)
}

// blank gives a pointer to what the library decodes into.
func (s *Schema) blank() any {
	switch s.Type {
	case "STRING":
		return new(*string)
	case "DOUBLE":
		return new(float64)
	case "PROTOBUF", "PROTOBUF_NATIVE":
		return new(sourcecontextpb.SourceContext)
	}
	return new(map[string]any)
}

// valueOf gives nil for a value of the wrong shape, which the library then refuses.
func (s *Schema) valueOf(text json.RawMessage) any {
	var value any
	if message, isProtobuf := s.blank().(*sourcecontextpb.SourceContext); isProtobuf {
		value = message
	}
	if json.Unmarshal(text, &value) != nil {
		return nil
	}
	return value
}

func (s *Schema) valueIn(message pulsar.Message) (any, error) {
	if s == nil {
		return nil, nil
	}
	value := s.blank()
	return value, message.GetSchemaValue(value)
}
