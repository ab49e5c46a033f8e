package dump

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"vmfailback.io/failback/jobs/model/limits"
)

// mostInOnePiece is the largest document that is parsed whole, and the largest item of one that is not.
// The YAML parser takes ten times the text's size.
const mostInOnePiece = 8 << 20

var errItemTooLarge = errors.New("one object in it is larger than 8 MiB, which no Kubernetes object is")

// document reads up to the next line that separates YAML documents.
type document struct {
	lines *bufio.Reader
	// rest is what is left of the piece that was read last, and midLine says that this did not end a line.
	rest           []byte
	midLine, ended bool
	// last says that the file has ended too.
	last bool
}

var separator = regexp.MustCompile(`^---\s*(#.*\s*)?$`)

func (d *document) Read(into []byte) (int, error) {
	for len(d.rest) == 0 {
		if d.ended {
			return 0, io.EOF
		}
		piece, err := d.lines.ReadSlice('\n')
		d.last = errors.Is(err, io.EOF)
		if err != nil && !d.last && !errors.Is(err, bufio.ErrBufferFull) {
			return 0, err
		}
		separates := !d.midLine && bytes.HasPrefix(piece, []byte("---")) && separator.Match(piece)
		d.midLine, d.ended = err != nil, d.last || separates
		if !separates {
			d.rest = piece
		}
	}
	n := copy(into, d.rest)
	d.rest = d.rest[n:]
	return n, nil
}

func (f *file) documents(text io.Reader) error {
	lines := bufio.NewReaderSize(text, 64<<10)
	var start bytes.Buffer
	for n := 1; ; {
		d := &document{lines: lines}
		start.Reset()
		_, err := start.ReadFrom(io.LimitReader(d, mostInOnePiece))
		empty := start.Len() == 0
		opening := bytes.TrimSpace(start.Bytes())
		bracketed := bytes.HasPrefix(opening, []byte("{")) || bytes.HasPrefix(opening, []byte("["))
		switch {
		case err != nil || empty:
		case start.Len() < mostInOnePiece && (bracketed || !limits.TooDense(opening)):
			err = f.document(start.Bytes())
			if err != nil && d.last && !bracketed && f.breaksOff(opening) {
				err = fmt.Errorf("%w; %w", err, errNoEnd)
			}
		case bracketed:
			err = f.largeJSON(io.MultiReader(&start, d))
		default:
			err = f.largeYAML(io.MultiReader(&start, d))
		}
		if err != nil {
			return fmt.Errorf("document %d: %w", n, err)
		}
		if d.last {
			return nil
		}
		if !empty {
			n++
		}
	}
}

// largeList takes the items of a List one by one. Its own kind may come after them.
type largeList struct {
	*file
	// implied is the kind of the items that have none, as in an API server's answer.
	implied metav1.TypeMeta
	count   int
}

func (l *largeList) item(raw []byte) error {
	l.count++
	if err := l.value(raw, l.implied, 1); err != nil {
		return fmt.Errorf("item %d: %w", l.count, err)
	}
	return nil
}

// largeYAML reads a List as kubectl writes it: "items:" at the margin, and each item's dash at one depth.
func (f *file) largeYAML(text io.Reader) error {
	list, lines := &largeList{file: f}, bufio.NewScanner(text)
	lines.Buffer(nil, mostInOnePiece)
	var envelope, item bytes.Buffer
	var dash []byte
	flush := func() error {
		defer item.Reset()
		if item.Len() == 0 {
			return nil
		}
		array, err := toJSON(item.Bytes())
		if err != nil || array[0] != '[' {
			return fmt.Errorf("item %d: %w", list.count+1, cmp.Or(err, errors.New("it is not part of a list")))
		}
		return list.item(array[1 : len(array)-1])
	}
	for inItems := false; lines.Scan(); {
		line := lines.Bytes()
		content := bytes.TrimLeft(line, " ")
		isKey := len(content) > 0 && len(content) == len(line) && line[0] != '-' && line[0] != '#'
		if inItems && dash == nil && bytes.HasPrefix(content, []byte("-")) {
			dash = slices.Clone(line[:len(line)-len(content)+1])
		}
		if isKey || dash != nil && bytes.HasPrefix(line, dash) {
			if err := flush(); err != nil {
				return err
			}
		}
		if isKey {
			inItems, dash = string(bytes.TrimSpace(line)) == "items:", nil
		}
		into := &envelope
		if dash != nil {
			into = &item
		}
		into.Write(line)
		into.WriteByte('\n')
		if into.Len() >= mostInOnePiece {
			return errItemTooLarge
		}
	}
	if errors.Is(lines.Err(), bufio.ErrTooLong) {
		return errItemTooLarge
	}
	if err := cmp.Or(lines.Err(), flush()); err != nil {
		return err
	}
	return f.document(envelope.Bytes())
}

// largeJSON reads a stream of objects, Lists and arrays.
func (f *file) largeJSON(text io.Reader) error {
	budget := &io.LimitedReader{R: text, N: mostInOnePiece}
	decoder := jsontext.NewDecoder(budget, jsontext.AllowDuplicateNames(true))
	next := func() (jsontext.Value, error) {
		budget.N = mostInOnePiece
		return decoder.ReadValue()
	}
	for {
		budget.N = mostInOnePiece
		var err error
		switch decoder.PeekKind() {
		case '[':
			err = (&largeList{file: f}).array(decoder, next)
		case '{':
			err = (&largeList{file: f}).members(decoder, next)
		default:
			_, err = next()
			if errors.Is(err, io.EOF) && budget.N > 0 {
				return nil
			}
			err = cmp.Or(err, errors.New("a value is not a Kubernetes object"))
		}
		switch _, broken := errors.AsType[*jsontext.SyntacticError](err); {
		case err == nil:
		case budget.N <= 0:
			return errItemTooLarge
		case errors.Is(err, io.ErrUnexpectedEOF):
			return fmt.Errorf("not valid JSON: %w", errCutShort)
		case broken:
			return fmt.Errorf("not valid JSON: %w", err)
		default:
			return err
		}
	}
}

func (l *largeList) array(decoder *jsontext.Decoder, next func() (jsontext.Value, error)) error {
	_, err := decoder.ReadToken()
	for err == nil && decoder.PeekKind() != ']' {
		var raw jsontext.Value
		raw, err = next()
		if err == nil {
			err = l.item(raw)
		}
	}
	if err == nil {
		_, err = decoder.ReadToken()
	}
	return err
}

func (l *largeList) members(decoder *jsontext.Decoder, next func() (jsontext.Value, error)) error {
	members, size := map[string]json.RawMessage{}, 0
	_, err := decoder.ReadToken()
	for err == nil && decoder.PeekKind() != '}' && size < mostInOnePiece {
		var name jsontext.Token
		if name, err = decoder.ReadToken(); err != nil {
			return err
		}
		key, value := name.String(), jsontext.Value("[]")
		if key == "items" && decoder.PeekKind() == '[' {
			l.implied = metav1.TypeMeta{APIVersion: strings.Trim(string(members["apiVersion"]), `"`), Kind: strings.TrimSuffix(strings.Trim(string(members["kind"]), `"`), "List")}
			err = l.array(decoder, next)
		} else {
			value, err = next()
		}
		members[key], size = slices.Clone([]byte(value)), size+len(key)+len(value)
	}
	if size >= mostInOnePiece {
		return errItemTooLarge
	}
	if err == nil {
		_, err = decoder.ReadToken()
	}
	raw, encodeErr := json.Marshal(members)
	if err := cmp.Or(err, encodeErr); err != nil {
		return err
	}
	return l.value(raw, metav1.TypeMeta{}, 0)
}
