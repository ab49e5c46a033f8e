package table

import (
	"encoding/binary"
	"slices"

	"vmfailback.io/failback/jobs/disk/device"
	"vmfailback.io/failback/jobs/disk/layout"
)

const (
	mbrEntriesAt  = 446
	mbrEntryBytes = 16
	// mbrTypeAt is where an entry's type is. The boot flag and the first sector's CHS address come before it.
	mbrTypeAt = 4
)

func readMBR(disk device.Device, sectorSize int64) (mbr layout.MBR, err error) {
	sector, err := device.Read(disk, layout.Extent{Size: 512})
	for i := range mbr {
		entry := sector[mbrEntriesAt+i*mbrEntryBytes:]
		first, count := binary.LittleEndian.Uint32(entry[8:]), binary.LittleEndian.Uint32(entry[12:])
		mbr[i] = layout.MBREntry{Type: entry[mbrTypeAt], Extent: layout.Extent{Start: int64(first) * sectorSize, Size: int64(count) * sectorSize}}
	}
	return mbr, err
}

// mendMBR leaves the boot code and the boot flag alone.
func (t *OnDisk) mendMBR() error {
	var writes []write
	mended := t.MendedMBR()
	for i, entry := range mended {
		if entry == t.MBR[i] {
			continue
		}
		useLBA := []byte{0xfe, 0xff, 0xff} // The CHS address that means "too large".
		raw := slices.Concat(useLBA, []byte{entry.Type}, useLBA)
		raw = binary.LittleEndian.AppendUint32(raw, uint32(entry.Start/t.SectorSize))
		raw = binary.LittleEndian.AppendUint32(raw, uint32(entry.Size/t.SectorSize))
		writes = append(writes, write{int64(mbrEntriesAt + i*mbrEntryBytes + 1), raw})
	}
	t.MBR = mended
	return t.apply(writes, device.MBR)
}
