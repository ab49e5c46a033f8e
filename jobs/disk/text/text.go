// Package text keeps what comes from a disk, a file name or another program from steering a terminal.
package text

import (
	"bytes"
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"
)

// Line escapes, as Go does, each character that is not graphic, and each byte that is not UTF-8.
func Line(raw string) string {
	var line strings.Builder
	for raw != "" {
		r, width := utf8.DecodeRuneInString(raw)
		character := raw[:width]
		if !unicode.IsGraphic(r) || !utf8.ValidString(character) {
			character = strings.Trim(strconv.Quote(character), `"`)
		}
		line.WriteString(character)
		raw = raw[width:]
	}
	return line.String()
}

// JSON is indented, and ends in a newline. It also escapes what encoding/json leaves raw, such as U+009B and U+202E.
func JSON(value any) ([]byte, error) {
	encoded, err := json.MarshalIndent(value, "", "  ")
	if err != nil {
		return nil, err
	}
	var escaped bytes.Buffer
	for _, r := range string(encoded) + "\n" {
		if unicode.IsGraphic(r) || r == '\n' { // A newline in a string is escaped already.
			escaped.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&escaped, `\u%04x`, unit)
		}
	}
	return escaped.Bytes(), nil
}
