package text

import (
	"bytes"
	"errors"
	"fmt"
	"strings"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"

	yamlv3 "go.yaml.in/yaml/v3"
	"sigs.k8s.io/yaml"
)

// hidden reports whether an encoder may leave a character raw that could steer a terminal, or reorder what it shows.
func hidden(r rune) bool { return r > '~' && !unicode.IsGraphic(r) }

// escapeHidden needs every hidden character to be within double quotes.
func escapeHidden(data []byte, escape func([]byte, rune) []byte) []byte {
	if !bytes.ContainsFunc(data, hidden) {
		return data
	}
	escaped := make([]byte, 0, len(data))
	for _, r := range string(data) {
		if hidden(r) {
			escaped = escape(escaped, r)
		} else {
			escaped = utf8.AppendRune(escaped, r)
		}
	}
	return escaped
}

func appendJSONEscape(to []byte, r rune) []byte {
	for _, unit := range utf16.AppendRune(nil, r) {
		to = fmt.Appendf(to, `\u%04x`, unit)
	}
	return to
}

func appendYAMLEscape(to []byte, r rune) []byte {
	if utf16.RuneLen(r) > 1 {
		return fmt.Appendf(to, `\U%08X`, r)
	}
	return fmt.Appendf(to, `\u%04X`, r)
}

// JSON returns the same data, with control and format characters as escapes.
func JSON(json []byte) []byte { return escapeHidden(json, appendJSONEscape) }

// YAML converts JSON, with control and format characters as escapes.
func YAML(json []byte) ([]byte, error) {
	converted, err := yaml.JSONToYAML(escapeHidden(json, appendYAMLEscape))
	if err != nil || !bytes.ContainsFunc(converted, hidden) {
		return converted, err
	}
	var root yamlv3.Node
	if err := yamlv3.Unmarshal(converted, &root); err != nil {
		return nil, err
	}
	quoteHidden(&root)
	var quoted bytes.Buffer
	encoder := yamlv3.NewEncoder(&quoted)
	encoder.SetIndent(2)
	encoder.CompactSeqIndent()
	err = errors.Join(encoder.Encode(&root), encoder.Close())
	return escapeHidden(quoted.Bytes(), appendYAMLEscape), err
}

// quoteHidden picks the one style in which YAML has escapes.
func quoteHidden(node *yamlv3.Node) {
	// Quotes also keep a text of several lines exact, whatever its indentation.
	if strings.ContainsFunc(node.Value, hidden) || strings.Contains(node.Value, "\n") {
		node.Style = yamlv3.DoubleQuotedStyle
	}
	for _, child := range node.Content {
		quoteHidden(child)
	}
}
