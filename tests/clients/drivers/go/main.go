// Answers requests to call the Go client and its admin client. ../README.md has the protocol.
package main

import (
	"encoding/json"
	"fmt"
	"os"
	"reflect"
	"sync"
)

type request struct {
	ID   int
	On   int
	Call string
	With []json.RawMessage
}

type server struct {
	lock    sync.Mutex
	objects []reflect.Value
	output  *json.Encoder
}

func (s *server) object(handle int) reflect.Value {
	s.lock.Lock()
	defer s.lock.Unlock()
	return s.objects[handle]
}

func (s *server) answer(r request) {
	results, err := call(s.object(r.On), r.Call, r.With)
	s.lock.Lock()
	defer s.lock.Unlock()
	answer := map[string]any{"id": r.ID}
	switch {
	case err != nil:
		answer["error"] = err.Error()
	case len(results) == 1 && isHandle(results[0].Type()):
		answer["handle"] = len(s.objects)
		s.objects = append(s.objects, results[0])
	default:
		answer["value"] = valueOf(results)
	}
	if err := s.output.Encode(answer); err != nil {
		panic(fmt.Errorf("cannot answer %s: %w", r.Call, err))
	}
}

func main() {
	s := server{objects: []reflect.Value{reflect.ValueOf(Root{})}, output: json.NewEncoder(os.Stdout)}
	input := json.NewDecoder(os.Stdin)
	for {
		var r request
		if input.Decode(&r) != nil {
			return
		}
		go s.answer(r)
	}
}
