// Package limits refuses small inputs that would take minutes or gigabytes to decode.
package limits

import (
	"bytes"
	"cmp"
	"fmt"
	"regexp"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	jsonv1 "github.com/go-json-experiment/json/v1"
	yamlv3 "go.yaml.in/yaml/v3"
	"k8s.io/apimachinery/pkg/api/resource"
)

// CheckAliases refuses YAML whose aliases make it many times as large. It leaves other faults to the real parser.
func CheckAliases(text []byte) error {
	const factor, allowance = 4, 256 << 10
	var root yamlv3.Node
	if !bytes.ContainsRune(text, '*') || !bytes.ContainsRune(text, '&') || yamlv3.Unmarshal(text, &root) != nil {
		return nil //nolint:nilerr // See above.
	}
	most, sizes := factor*len(text)+allowance, map[*yamlv3.Node]int{}
	var sizeOf func(*yamlv3.Node) int
	sizeOf = func(node *yamlv3.Node) int {
		node = cmp.Or(node.Alias, node)
		if size, known := sizes[node]; known {
			return size
		}
		if node.Anchor != "" {
			sizes[node] = most + 1 // An alias inside its own anchor has no end.
		}
		size := len(node.Value) + 1
		for _, child := range node.Content {
			size = min(size+sizeOf(child), most+1)
		}
		if node.Anchor != "" {
			sizes[node] = size
		}
		return size
	}
	if sizeOf(&root) > most {
		return fmt.Errorf("its YAML aliases expand to more than %d KiB; write the values out, or use fewer", most>>10)
	}
	return nil
}

var sensibleQuantity = regexp.MustCompile(`^"?\s*[^eE]{0,64}([eE](i|[+-]?\d{0,2}))?\s*"?$`)

var guarded = json.JoinOptions(jsonv1.DefaultOptionsV1(), json.WithUnmarshalers(json.UnmarshalFromFunc(func(decoder *jsontext.Decoder, quantity *resource.Quantity) error {
	raw, err := decoder.ReadValue()
	if err != nil {
		return err
	}
	if !sensibleQuantity.Match(raw) {
		return fmt.Errorf("quantity %.40s is out of range; write one like 4Gi or 500m", raw)
	}
	return quantity.UnmarshalJSON(raw)
})))

// Unmarshal is encoding/json's, but refuses a quantity such as 1e1000000000, which Kubernetes would work out in full.
func Unmarshal[T any](data []byte, into T) error { return json.Unmarshal(data, into, guarded) }
