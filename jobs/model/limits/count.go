package limits

import (
	"bytes"
	"fmt"

	"github.com/go-json-experiment/json/jsontext"
)

// MostStoredEntries bounds the lists in what failback stores. That is far more than 500 nodes and 10,000 VMs need.
const MostStoredEntries = 500_000

// CheckLists refuses JSON whose lists together have more than most entries. However short an entry is,
// decoding gives it a whole struct. It leaves other faults to the real parser.
func CheckLists(data []byte, most int) error {
	if bytes.Count(data, []byte(","))+bytes.Count(data, []byte("[")) <= most {
		return nil
	}
	decoder := jsontext.NewDecoder(bytes.NewBuffer(data), jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))
	for entries := 0; entries <= most; {
		within, _ := decoder.StackIndex(decoder.StackDepth())
		token, err := decoder.ReadToken()
		if err != nil {
			return nil //nolint:nilerr // See above.
		}
		if within == '[' && token.Kind() != ']' {
			entries++
		}
	}
	return fmt.Errorf("its lists have more than %d entries", most)
}

// mostMarks is more than a ConfigMap full of one-digit numbers has.
const mostMarks = 600_000

// TooDense reports whether YAML may hold too many values to be parsed in one piece. The parser takes hundreds of bytes
// for each and cannot be stopped, so this counts the marks that can start a value, within strings too.
func TooDense(text []byte) bool {
	marks := 0
	for i, c := range text {
		switch c {
		case ',', '[', '{', ':', '?':
			marks++
		case '-':
			inWord := i+1 < len(text) && text[i+1] > ' ' && text[i+1] <= '~'
			if !inWord {
				marks++
			}
		}
	}
	return marks > mostMarks
}

// CheckYAML refuses YAML that is TooDense, or that CheckAliases refuses.
func CheckYAML(text []byte) error {
	if TooDense(text) {
		return fmt.Errorf("one object in it has more than %d values, which no Kubernetes object has; remove it", mostMarks)
	}
	return CheckAliases(text)
}
