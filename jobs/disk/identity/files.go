// Package identity keeps a copy on CONFIG of the files that make a device itself, in the layout that EVE's boot script expects.
// It works on folders that the caller has mounted.
package identity

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"

	"vmfailback.io/failback/jobs/disk/size"
)

// FlagName is the file on CONFIG that asks the next boot to convert the disk.
const FlagName = "repartition-inprogress"

// GrowOnly is the flag's content if no shrink is needed. Otherwise that is the size to shrink to.
const GrowOnly = "grow-only"

// manifestName is the list of digests, in the format of sha256sum.
const manifestName = ".sha256sums"

var (
	// writtenOnce are the files that nothing changes between the backup and the restore.
	writtenOnce = []string{
		"certs/ecdh.*.pem", "certs/attest.*.pem", "certs/ek.*.pem", "checkpoint/controllercerts*",
		"status/zedclient/OnboardingStatus*", "status/zedclient/OnboardingStatus/*", ".fscrypt/policies/*", ".fscrypt/protectors/*",
	}
	// rewritten are those that EVE goes on updating until it reboots, so the backup may be the older.
	rewritten = []string{"checkpoint/lastconfig*", "status/nim/DevicePortConfigList", "status/nim/DevicePortConfigList/*"}
)

func matches(patterns []string, name string) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool {
		matched, _ := path.Match(pattern, name) // The patterns are well formed.
		return matched
	})
}

func isIdentity(name string) bool { return matches(writtenOnce, name) || matches(rewritten, name) }

// Folders lists those of the data filesystem that hold identity files.
func Folders() (folders []string) {
	for _, pattern := range slices.Concat(writtenOnce, rewritten) {
		folders = append(folders, path.Dir(pattern))
	}
	slices.Sort(folders)
	return slices.Compact(folders)
}

// CheckRoom takes the sizes of the files in Folders, by path, and CONFIG's free space.
func CheckRoom(sizes map[string]int64, free, clusterSize int64) error {
	const bookkeeping = 4 // The flag, its next version, and EVE's count of reboots and note of a failure.
	need := bookkeeping * clusterSize
	if len(sizes) > 0 {
		need += 2 * int64(len(Folders())) * clusterSize // With their parents.
	}
	for name, bytes := range sizes {
		const namesAndDigest = 512
		if isIdentity(name) {
			need += size.RoundUp(bytes, clusterSize) + namesAndDigest
		}
	}
	if need > free {
		return fmt.Errorf("CONFIG has no room: the flag and the backup need %s, and %s is free; delete some files from it", size.Format(need), size.Format(free))
	}
	return nil
}

// ReadFlag returns "" if the flag is not set.
func ReadFlag(name string) (string, error) {
	text, err := os.ReadFile(name)
	if errors.Is(err, fs.ErrNotExist) {
		return "", nil
	}
	return strings.TrimSpace(string(text)), err
}

func digestOf(content []byte) string { return fmt.Sprintf("%x", sha256.Sum256(content)) }
