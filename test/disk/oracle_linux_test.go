package disk

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"unicode/utf16"

	"github.com/stretchr/testify/require"

	"vmfailback.io/failback/jobs/disk/layout"
	"vmfailback.io/failback/jobs/disk/size"
)

// This file judges a disk without any of the tool's own readers.

// digests holds those of files, by path.
type digests map[string][sha256.Size]byte

// contents is all that a conversion must keep.
type contents struct {
	length            int64
	partitions        []layout.Partition
	bootCode, config  []byte
	espSerialAndLabel string
	esp, data         digests
	images            map[string][sha256.Size]byte
}

func (im *image) contents() (c contents, err error) {
	info, err := os.Stat(im.path)
	tables := im.tables()
	if err != nil || len(tables) == 0 {
		return c, errors.Join(errors.New("there is no valid GPT"), err)
	}
	t := tables[0]
	c = contents{length: info.Size(), partitions: t.Partitions, images: map[string][sha256.Size]byte{}, config: im.read(t.Labelled("CONFIG").Extent)}
	c.bootCode = slices.Concat(im.read(layout.Extent{Size: 447}), im.read(layout.Extent{Start: 32 * size.KiB, Size: mib - 32*size.KiB}))
	for _, label := range []string{"IMGA", "IMGB"} {
		c.images[label] = im.imageDigest(*t.Labelled(label))
	}
	esp := t.Labelled("EFI System").Extent
	listing, listErr := output("mdir", "-i", im.fat(esp), "::")
	c.espSerialAndLabel, _, _ = strings.Cut(listing, "Directory for")
	c.esp, err = im.fatFiles(esp)
	var dataErr error
	if im.filesystem > 0 {
		c.data, dataErr = im.dataFiles()
	}
	return c, errors.Join(listErr, err, dataErr)
}

func (im *image) imageDigest(p layout.Partition) [sha256.Size]byte {
	return sha256.Sum256(im.read(layout.Extent{Start: p.Start, Size: im.image}))
}

// tables returns each copy of the GPT whose checksums hold, the primary first.
func (im *image) tables() (valid []layout.Table) {
	info, err := os.Stat(im.path)
	require.NoError(im.tb, err)
	le := binary.LittleEndian
	guid := func(b []byte) string {
		return fmt.Sprintf("%08X-%04X-%04X-%X-%X", le.Uint32(b), le.Uint16(b[4:]), le.Uint16(b[6:]), b[8:10], b[10:16])
	}
	for _, at := range []int64{im.sector, info.Size() - im.sector} {
		header := im.read(layout.Extent{Start: at, Size: 92})
		checksum := le.Uint32(header[16:])
		clear(header[16:20])
		if checksum != crc32.ChecksumIEEE(header) {
			continue
		}
		entries := im.read(layout.Extent{Start: int64(le.Uint64(header[72:])) * im.sector, Size: 128 * 128})
		if crc32.ChecksumIEEE(entries) != le.Uint32(header[88:]) {
			continue
		}
		var t layout.Table
		for i := range 128 {
			entry, name := entries[i*128:], make([]uint16, 36)
			_, _ = binary.Decode(entry[56:], le, name)
			if first, last := int64(le.Uint64(entry[32:])), int64(le.Uint64(entry[40:])); first != 0 {
				t.Partitions = append(t.Partitions, layout.Partition{
					Number: i + 1, Label: strings.TrimRight(string(utf16.Decode(name)), "\x00"), Type: guid(entry), GUID: guid(entry[16:]),
					Attributes: le.Uint64(entry[48:]), Extent: layout.Extent{Start: first * im.sector, Size: (last - first + 1) * im.sector},
				})
			}
		}
		valid = append(valid, t)
	}
	return valid
}

// mbrESP returns what the first entry of a hybrid MBR points at.
func (im *image) mbrESP() (esp layout.Extent, hybrid bool) {
	entry := im.read(layout.Extent{Start: 446, Size: 16})
	return layout.Extent{Start: int64(binary.LittleEndian.Uint32(entry[8:])) * im.sector, Size: int64(binary.LittleEndian.Uint32(entry[12:])) * im.sector}, entry[4] == 0x0c
}

// extracted returns the digests of what a program copies into a folder.
func extracted(copyOut func(dir string) error) (digests, error) {
	dir, err := os.MkdirTemp("", "files-")
	if err != nil {
		return nil, err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	if err := copyOut(dir); err != nil {
		return nil, err
	}
	return digestsIn(dir)
}

var folderDigest = sha256.Sum256([]byte("a folder"))

func digestsIn(dir string) (digests, error) {
	found := digests{}
	return found, fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() {
			found[name] = folderDigest
			return err
		}
		content, err := os.ReadFile(filepath.Join(dir, name))
		found[name] = sha256.Sum256(content)
		return err
	})
}

func (im *image) fatFiles(p layout.Extent) (digests, error) {
	return extracted(func(dir string) error {
		_, err := output("mcopy", "-s", "-i", im.fat(p), "::*", dir)
		return err
	})
}

func (im *image) dataFiles() (digests, error) {
	return extracted(func(dir string) error {
		_, err := output("debugfs", "-R", "rdump / "+dir, im.ext(im.part("P3").Extent))
		return err
	})
}

func (want digests) lostIn(got digests) (lost int) {
	for name, digest := range want {
		if got[name] != digest {
			lost++
		}
	}
	return lost
}

func (want digests) compare(what string, got digests, err error) error {
	if lost := want.lostIn(got); err != nil || lost > 0 || len(got) != len(want) {
		return errors.Join(fmt.Errorf("%s has lost or changed %d of %d files, and has %d", what, lost, len(want), len(got)), err)
	}
	return nil
}

// checkData passes a filesystem that is clean and has every file at its old path, with its old digest.
func (im *image) checkData() error {
	if im.filesystem == 0 {
		return nil
	}
	if _, err := output("e2fsck", "-f", "-n", im.ext(im.part("P3").Extent)); err != nil {
		return err
	}
	files, err := im.dataFiles()
	return im.was.data.compare("P3", files, err)
}

// checkBoots passes a disk that boots by every valid copy of the GPT, and by the MBR.
func (im *image) checkBoots() error {
	tables := im.tables()
	if len(tables) == 0 {
		return errors.New("there is no valid GPT")
	}
	esps := map[layout.Extent]bool{}
	for _, t := range tables {
		esps[t.Labelled("EFI System").Extent] = true
		if boot := *t.Labelled("IMGA"); boot.Attributes != active || im.imageDigest(boot) != im.was.images["IMGA"] {
			return errors.New("the boot image is damaged")
		}
	}
	if esp, hybrid := im.mbrESP(); hybrid {
		if esp != im.part("EFI System").Extent && esp != tables[0].Labelled("EFI System").Extent {
			return errors.New("the MBR points at an ESP that the GPT has not switched to")
		}
		esps[esp] = true
	}
	for esp := range esps {
		files, err := im.fatFiles(esp)
		if err := im.was.esp.compare("the ESP", files, err); err != nil {
			return err
		}
	}
	return nil
}

// checkTablesAgree passes two equal copies of the GPT, with an MBR that follows them.
func (im *image) checkTablesAgree() error {
	tables := im.tables()
	if len(tables) != 2 || !slices.Equal(tables[0].Partitions, tables[1].Partitions) {
		return errors.New("the copies of the GPT differ")
	}
	if esp, hybrid := im.mbrESP(); hybrid && esp != tables[0].Labelled("EFI System").Extent {
		return errors.New("the MBR is stale")
	}
	return nil
}

// checkConverted passes a disk that has the new sizes, and is otherwise as it was.
func (im *image) checkConverted() error {
	now, err := im.contents()
	if err := errors.Join(err, im.checkTablesAgree()); err != nil {
		return err
	}
	problems := []error{im.was.esp.compare("the ESP", now.esp, nil), im.was.data.compare("P3", now.data, nil)}
	same := now.length == im.was.length && bytes.Equal(now.bootCode, im.was.bootCode) && bytes.Equal(now.config, im.was.config) &&
		maps.Equal(now.images, im.was.images) && now.espSerialAndLabel == im.was.espSerialAndLabel
	if !same {
		problems = append(problems, errors.New("the length, the boot code, CONFIG, an image or the ESP's name has changed"))
	}
	if im.sector == 512 {
		if report, err := output("sgdisk", "-v", im.path); !strings.Contains(report, "No problems found") { // It exits 0 either way.
			problems = append(problems, errors.New(report), err)
		}
	}
	sizes := im.want.Sizes
	least := map[int]int64{1: sizes.ESP, 7: sizes.ESPB, 2: sizes.IMGA, 3: sizes.IMGB}
	for _, p := range now.partitions {
		if p.Size >= least[p.Number-im.numberOffset] {
			delete(least, p.Number-im.numberOffset)
		}
		problems = append(problems, im.checkPartition(p))
	}
	for _, old := range im.was.partitions {
		if !slices.ContainsFunc(now.partitions, func(p layout.Partition) bool { p.Extent = old.Extent; return p == old }) {
			problems = append(problems, fmt.Errorf("%s has lost its number, label, GUIDs or bits", old))
		}
	}
	if len(least) > 0 {
		problems = append(problems, fmt.Errorf("these partitions are small or missing: %v", least))
	}
	return errors.Join(problems...)
}

func (im *image) checkPartition(p layout.Partition) error {
	switch {
	case p.Label == "P3" && im.filesystem > 0:
		superblock := im.read(layout.Extent{Start: p.Start + 1024, Size: 32})
		if int64(binary.LittleEndian.Uint32(superblock[4:]))*size.KiB<<superblock[24] > p.Size {
			return errors.New("the filesystem is larger than P3")
		}
		_, err := output("e2fsck", "-f", "-n", im.ext(p.Extent))
		return err
	case p.Type != espType:
		return nil
	}
	// fsck.fat takes no offset. All that it reads lies near the start.
	part := im.path + ".fat"
	defer func() { _ = os.Remove(part) }()
	head := im.read(layout.Extent{Start: p.Start, Size: min(p.Size, p.Size/64+2*mib)})
	if err := errors.Join(os.WriteFile(part, head, 0o600), os.Truncate(part, p.Size)); err != nil {
		return err
	}
	report, err := output("fsck.fat", "-n", part)
	if err == nil && strings.Count(report, "\n") != 2 { // Its version, and its summary.
		err = errors.New(report)
	}
	return err
}
