package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"reflect"
	"strings"

	"github.com/apache/pulsar-client-go/pulsaradmin/pkg/utils"
)

// handle marks what stays in the driver, for later calls.
type handle struct{}

func (handle) stays() {}

func isHandle(kind reflect.Type) bool {
	isAdmin := kind.Kind() == reflect.Interface && strings.HasSuffix(kind.PkgPath(), "/admin")
	return isAdmin || kind.Implements(reflect.TypeFor[interface{ stays() }]())
}

// call gives a method's results, apart from its error.
func call(object reflect.Value, name string, texts []json.RawMessage) ([]reflect.Value, error) {
	method := findMethod(object, name)
	if !method.IsValid() || method.Type().NumIn() != len(texts) {
		return nil, fmt.Errorf("%s has no method %s of %d arguments", object.Type(), name, len(texts))
	}
	arguments := make([]reflect.Value, len(texts))
	for index, text := range texts {
		pointer, err := parse(text, method.Type().In(index))
		if err != nil {
			return nil, fmt.Errorf("argument %d of %s: %w", index, name, err)
		}
		arguments[index] = reflect.ValueOf(pointer).Elem()
	}
	results := method.Call(arguments)
	if last := len(results) - 1; last >= 0 && results[last].Type() == reflect.TypeFor[error]() {
		err, _ := results[last].Interface().(error)
		return results[:last], err
	}
	return results, nil
}

func findMethod(object reflect.Value, name string) reflect.Value {
	for index := range object.NumMethod() {
		if strings.EqualFold(object.Type().Method(index).Name, strings.ReplaceAll(name, "_", "")) {
			return object.Method(index)
		}
	}
	return reflect.Value{}
}

// parse gives a pointer to a value of this kind.
func parse(text json.RawMessage, kind reflect.Type) (any, error) {
	var word string
	if json.Unmarshal(text, &word) == nil {
		switch kind {
		case reflect.TypeFor[utils.TopicName]():
			return utils.GetTopicName(word)
		case reflect.TypeFor[utils.NameSpaceName]():
			return utils.GetNamespaceName(word)
		case reflect.TypeFor[utils.MessageID]():
			return adminIDOf(word)
		}
	}
	// These two keep their names out of their JSON.
	var named struct{ Name string }
	_ = json.Unmarshal(text, &named)
	pointer := reflect.New(kind).Interface()
	decoder := json.NewDecoder(bytes.NewReader(text))
	switch it := pointer.(type) {
	case *utils.TenantData:
		it.Name = named.Name
	case *utils.ClusterData:
		it.Name = named.Name
	default:
		decoder.DisallowUnknownFields()
	}
	return pointer, decoder.Decode(pointer)
}

func valueOf(results []reflect.Value) any {
	values := make([]any, len(results))
	for index, result := range results {
		values[index] = result.Interface()
	}
	switch len(values) {
	case 0:
		return nil
	case 1:
		return values[0]
	}
	return values
}
