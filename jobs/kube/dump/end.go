package dump

import (
	"bytes"
	"errors"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// endType is the last item of a written snapshot. It holds no count or checksum, and may be in any place
// of any file, so that people can edit a snapshot and split it up.
var endType = metav1.TypeMeta{APIVersion: headerType.APIVersion, Kind: "EndOfSnapshot"}

// versionWithoutEnd is the format of releases 1 and 2.
const versionWithoutEnd = "vmfailback.io/v1"

var (
	errCutShort = errors.New("it was cut short; copy it again, or write it anew")
	errNoEnd    = fmt.Errorf("a snapshot lacks its last object, so it was cut short; copy it again, or take another with `failback snapshot`. "+
		"If an edit removed that object, add it back: {apiVersion: %s, kind: %s}", endType.APIVersion, endType.Kind)
)

// breaksOff reports whether a file's last document, which could not be read, is the torn end of a snapshot.
func (f *file) breaksOff(document []byte) bool {
	firstLine := []byte("apiVersion: " + headerType.APIVersion)
	inHeader := bytes.HasPrefix(document, firstLine) || bytes.HasPrefix(firstLine, document)
	return (f.unended > 0 || inHeader) && !bytes.Contains(document, []byte(endType.Kind))
}
