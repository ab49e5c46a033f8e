package disk

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/diskfs/go-diskfs/partition/gpt"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"vmfailback.io/failback/jobs/disk/device"
	"vmfailback.io/failback/jobs/disk/layout"
	"vmfailback.io/failback/jobs/disk/size"
)

const (
	mib = size.MiB
	gib = size.GiB

	espType   = "C12A7328-F81F-11D2-BA4B-00A0C93EC93B"
	imageType = "5DFBF5F4-2848-4BAC-AA5E-0D9A20B745A6"
	guidStem  = "AD6871EE-31F9-4CF3-9E09-6F7A25C300"
	active    = 0x102 << 48
)

// recipe describes a disk as EVE's installer would make it.
type recipe struct {
	esp, image, data, tail int64
	// spare is the size of ESP-B, if there is one.
	spare int64
	// filesystem is the size of the one in P3, and mke2fs its arguments. P3 is left empty if that is 0.
	filesystem int64
	mke2fs     []string
	// written files of fileSize go into it, and the first few are deleted, so that the rest lie near its end.
	written, deleted int
	fileSize         int64
	// filler is the size of one more file, which is written before any is deleted, for as long as there is room.
	filler      int64
	sector      int64
	randomGUIDs bool
	// numberOffset is 10 on some ARM boards.
	numberOffset int
	// want is what to convert it to.
	want      layout.Policy
	fixErrors bool
}

// fragile has inodes that a shrink must renumber, which is when plain resize2fs can lose files. P3 ends up with 32 MiB.
func fragile() recipe {
	return recipe{
		esp: 2 * mib, image: mib, data: 102 * mib, filesystem: 64 * mib, sector: 512,
		mke2fs:  []string{"-t", "ext4", "-g", "2048", "-N", "512", "-b", "4096", "-O", "^resize_inode"},
		written: 400, deleted: 272, fileSize: 90 * size.KiB,
		want: layout.Policy{Sizes: layout.Sizes{ESP: 33 * mib, ESPB: 33 * mib, IMGA: 2 * mib, IMGB: 2 * mib}, Margin: mib, MaxFullPercent: 90},
	}
}

// firstFragile is made once, which takes seconds, and is only ever copied.
var firstFragile struct {
	sync.Mutex
	*image
}

func fragileDisk(t *testing.T) *image {
	t.Helper()
	firstFragile.Lock()
	defer firstFragile.Unlock()
	if firstFragile.image == nil {
		im := fragile().make(t)
		kept := filepath.Join(filepath.Dir(resizer), "fragile.img") // That folder outlives the test.
		im.tool("cp", "--sparse=always", im.path, kept)
		im.path = kept
		firstFragile.image = im
	}
	return firstFragile.copyFor(t)
}

// oldEVE has EVE's real sizes.
func oldEVE(data, tail int64) recipe {
	return recipe{
		esp: 36 * mib, image: 300 * mib, data: data, filesystem: data, tail: tail, sector: 512,
		mke2fs: []string{"-t", "ext4", "-O", "encrypt", "-E", "lazy_journal_init=1"}, written: 40, fileSize: 200 * size.KiB,
		want: layout.Policy{Sizes: layout.DefaultSizes, MaxFullPercent: 90},
	}
}

// image is a disk in a file, and what was on it at first.
type image struct {
	recipe
	tb   testing.TB
	path string
	was  contents
}

func (r recipe) partitions() (all []layout.Partition) {
	start := mib
	add := func(number int, label, guid, kind string, length int64, attributes uint64) {
		if length == 0 {
			return
		}
		stem := guidStem
		if r.randomGUIDs {
			stem = "0B5E55ED-1234-4321-8765-0123456789"
		}
		all = append(all, layout.Partition{Number: number + r.numberOffset, Label: label, GUID: stem + guid, Type: kind, Attributes: attributes, Extent: layout.Extent{Start: start, Size: length}})
		start += length
	}
	add(1, "EFI System", "51", espType, r.esp, 1<<2)
	add(7, "EFI System", "56", espType, r.spare, 0)
	add(2, "IMGA", "52", imageType, r.image, active)
	add(3, "IMGB", "53", imageType, r.image, 0)
	add(4, "CONFIG", "54", "13307E62-CD9C-4920-8F9B-91B45828B798", mib, 0)
	add(9, "P3", "59", "5F24425A-2DFA-11E8-A270-7B663FACCC2C", r.data, 0)
	return all
}

// unrecorded makes the disk, but does not read it back.
func (r recipe) unrecorded(tb testing.TB) *image {
	tb.Helper()
	im, parts := &image{recipe: r, tb: tb, path: filepath.Join(tb.TempDir(), "disk.img")}, r.partitions()
	length := parts[len(parts)-1].End() + r.tail + 16*size.KiB + r.sector
	require.NoError(tb, errors.Join(os.WriteFile(im.path, nil, 0o600), os.Truncate(im.path, length)))
	im.partition(parts, length)
	im.write(0, noise(1, 440))
	im.write(64*size.KiB, noise(2, 100*size.KiB)) // GRUB's core.
	for _, p := range parts {
		switch {
		case p.Type == imageType:
			im.write(p.Start, noise(p.Number, mib/2))
			im.write(p.End()-4096, noise(p.Number, 4096))
		case p.Label == "CONFIG":
			im.makeFAT(p, "CONFIG", tree{"device.cert.pem": noise(3, 700), "server": []byte("controller.example")})
		case p.Number == 1+r.numberOffset:
			im.makeFAT(p, "EVE", tree{
				"EFI/BOOT/BOOTX64.EFI": noise(4, 300_001), "EFI/BOOT/grub.cfg": noise(5, 900), "boot/.boot_repository": nil,
				"overlays/a name+with ü.dtbo": noise(6, 4096), "overlays/a name_with ü.dtbo": noise(7, 1), "config.txt": noise(8, 513),
			})
		case p.Type == espType:
			im.makeFAT(p, "EVE", nil)
		case r.filesystem > 0:
			im.makeExt(p)
		}
	}
	return im
}

func (r recipe) make(tb testing.TB) *image {
	tb.Helper()
	im := r.unrecorded(tb)
	im.record()
	return im
}

func (im *image) record() {
	var err error
	im.was, err = im.contents()
	require.NoError(im.tb, err)
}

func (im *image) tool(program string, args ...string) string {
	im.tb.Helper()
	text, err := output(program, args...)
	require.NoError(im.tb, err)
	return text
}

func (im *image) partition(parts []layout.Partition, length int64) {
	if im.sector != 512 { // sgdisk takes every file to have sectors of 512 bytes.
		im.partitionByLibrary(parts, length)
		return
	}
	var args []string
	for _, p := range parts {
		n := fmt.Sprint(p.Number, ":")
		args = append(args, "-n", fmt.Sprintf("%s%d:%d", n, p.Start/512, p.End()/512-1), "-t", n+p.Type, "-c", n+p.Label, "-u", n+p.GUID, "-A", fmt.Sprintf("%s=:%016x", n, p.Attributes))
	}
	im.tool("sgdisk", append(args, "-h", fmt.Sprint(parts[0].Number, ":EE"), im.path)...)
	im.write(446, []byte{0x80})
	im.write(450, []byte{0x0c})
}

// partitionByLibrary also writes tables that sgdisk would refuse.
func (im *image) partitionByLibrary(parts []layout.Partition, length int64) {
	table := &gpt.Table{LogicalSectorSize: int(im.sector), PhysicalSectorSize: int(im.sector), ProtectiveMBR: im.sector != 512}
	for _, p := range parts {
		table.Partitions = append(table.Partitions, &gpt.Partition{
			Index: p.Number, Name: p.Label, GUID: p.GUID, Type: gpt.Type(p.Type), Attributes: p.Attributes, Start: uint64(p.Start / im.sector), Size: uint64(p.Size),
		})
	}
	file := im.open()
	require.NoError(im.tb, errors.Join(table.Write(file, length), file.Close()))
}

func (im *image) open() *os.File {
	file, err := os.OpenFile(im.path, os.O_RDWR, 0)
	require.NoError(im.tb, err)
	return file
}

func (im *image) write(offset int64, data []byte) {
	file := im.open()
	_, err := file.WriteAt(data, offset)
	require.NoError(im.tb, errors.Join(err, file.Close()))
}

func (im *image) read(extent layout.Extent) []byte {
	file := im.open()
	data, err := device.Read(file, extent)
	require.NoError(im.tb, errors.Join(err, file.Close()))
	return data
}

func noise(seed int, length int64) []byte {
	data := make([]byte, length)
	_, _ = rand.NewChaCha8([32]byte{byte(seed), byte(seed >> 8), byte(seed >> 16)}).Read(data)
	return data
}

// tree holds files by path.
type tree map[string][]byte

func (files tree) writeTo(tb testing.TB, dir string) {
	tb.Helper()
	for name, content := range files {
		require.NoError(tb, os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o750))
		require.NoError(tb, os.WriteFile(filepath.Join(dir, name), content, 0o600))
	}
}

func (im *image) fat(p layout.Extent) string { return fmt.Sprint(im.path, "@@", p.Start) }
func (im *image) ext(p layout.Extent) string { return fmt.Sprint(im.path, "?offset=", p.Start) }

func (im *image) makeFAT(p layout.Partition, label string, files tree) {
	args := []string{"-n", label, "-S", fmt.Sprint(im.sector), "--offset", fmt.Sprint(p.Start / im.sector), "-s", "1", "-F", "12"}
	switch clusters := p.Size / im.sector; {
	case clusters > 1<<20:
		args = append(args, "-F", "32", "-s", "8")
	case clusters > 66_000:
		args = append(args, "-F", "32")
	case clusters > 4200:
		args = append(args, "-F", "16")
	}
	im.tool("mkfs.fat", append(args, im.path, fmt.Sprint(p.Size/size.KiB))...)
	im.addToFAT(p.Extent, files)
}

func (im *image) addToFAT(p layout.Extent, files tree) {
	dir := im.tb.TempDir()
	files.writeTo(im.tb, dir)
	if top, _ := filepath.Glob(dir + "/*"); len(top) > 0 {
		im.tool("mcopy", slices.Concat([]string{"-s", "-i", im.fat(p)}, top, []string{"::"})...)
	}
}

func (im *image) makeExt(p layout.Partition) {
	dir := im.tb.TempDir()
	tree{"certs/ecdh.key.pem": noise(9, 300), "checkpoint/lastconfig": noise(10, 20_000)}.writeTo(im.tb, dir)
	var script strings.Builder
	if im.filler > 0 {
		outside := im.tb.TempDir()
		tree{"filler": noise(11, im.filler)}.writeTo(im.tb, outside)
		script.WriteString("write " + outside + "/filler filler\n")
	}
	for i := range im.written {
		name := fmt.Sprintf("volumes/%03d/%05d", i/50, i)
		content := noise(100+i, im.fileSize+int64(i%1000))
		if i%5 == 0 { // A volume with holes has a block of extents, whose checksum covers the inode's number.
			for hole := 1; hole < 12; hole += 2 {
				clear(content[hole*4096:][:4096])
			}
		}
		tree{name: content}.writeTo(im.tb, dir)
		if i < im.deleted {
			script.WriteString("rm " + name + "\n")
		}
	}
	args := slices.Clone(im.mke2fs)
	const seed = "5eed5eed-0000-4000-8000-000000000000" // So that a seeded cut falls on the same writes each time.
	extended := fmt.Sprint("nodiscard,hash_seed=", seed, ",offset=", p.Start)
	if i := slices.Index(args, "-E"); i >= 0 {
		extended += "," + args[i+1]
		args = slices.Delete(args, i, i+2)
	}
	im.tool("mke2fs", append(args, "-q", "-F", "-U", seed, "-E", extended, "-d", dir, im.path, fmt.Sprint(im.filesystem/size.KiB, "k"))...)
	require.NoError(im.tb, os.RemoveAll(dir))
	im.debugfs(script.String())
}

func (im *image) part(label string) layout.Partition {
	return *layout.Table{Partitions: im.partitions()}.Labelled(label)
}

func (im *image) debugfs(script string) {
	name := filepath.Join(im.tb.TempDir(), "script")
	require.NoError(im.tb, os.WriteFile(name, []byte(script), 0o600))
	im.tool("debugfs", "-w", "-f", name, im.ext(im.part("P3").Extent))
}

// copyFor gives another test a sparse copy.
func (im *image) copyFor(tb testing.TB) *image {
	tb.Helper()
	twin := &image{im.recipe, tb, filepath.Join(tb.TempDir(), "disk.img"), im.was}
	twin.tool("cp", "--sparse=always", im.path, twin.path)
	return twin
}

// command returns the arguments that run a command on the disk, with the sizes of its recipe.
func (im *image) command(name string, more ...string) []string {
	args := []string{name, "--disk", im.path}
	if sizes := im.want.Sizes; sizes != layout.DefaultSizes {
		args = append(args, "--esp", fmt.Sprint(sizes.ESP), "--esp-b", fmt.Sprint(sizes.ESPB), "--imga", fmt.Sprint(sizes.IMGA), "--imgb", fmt.Sprint(sizes.IMGB))
	}
	if im.want.Margin != 0 && (name == "check" || name == "convert") {
		args = append(args, "--margin", fmt.Sprint(im.want.Margin))
	}
	return append(args, more...)
}

func (im *image) run(name string, more ...string) result {
	return run(im.tb, im.command(name, more...)...)
}

// unchangedBy fails if a function writes to the file at all.
func (im *image) unchangedBy(do func()) {
	im.tb.Helper()
	longAgo := time.Unix(1e9, 0)
	require.NoError(im.tb, os.Chtimes(im.path, longAgo, longAgo))
	do()
	info, err := os.Stat(im.path)
	require.NoError(im.tb, err)
	assert.Equal(im.tb, longAgo, info.ModTime(), "the disk was written to")
}
