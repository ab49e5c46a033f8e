package layout

import (
	"errors"
	"fmt"
	"math"
	"slices"
)

// MBR holds the four entries of a disk's first sector. In a hybrid MBR, one mirrors the ESP for firmware that reads no GPT.
type MBR [4]MBREntry

// MBREntry is unused if its type is 0.
type MBREntry struct {
	Type byte
	Extent
}

const (
	mbrFAT32      = 0x0c
	mbrProtective = 0xee
	mbrESP        = 0xef
)

func (e MBREntry) mirrors(p Partition) bool {
	return e.Type != 0 && e.Type != mbrProtective && e.Start == p.Start
}

func (e MBREntry) isFAT() bool {
	return slices.Contains([]byte{0x01, 0x04, 0x06, 0x0b, mbrFAT32, 0x0e, mbrESP}, e.Type)
}

func (t Table) fitsMBR(p Partition) bool { return p.End()/t.SectorSize <= math.MaxUint32 }

// MendedMBR returns the MBR with a FAT entry that has lost its partition pointed at the ESP.
func (t Table) MendedMBR() MBR {
	mbr, esp := t.MBR, t.Find(ESP)
	if esp == nil || !t.fitsMBR(*esp) || t.mirrorOf(*esp) != nil {
		return mbr
	}
	for i, entry := range mbr {
		if entry.isFAT() && t.first(entry.mirrors) == nil {
			mbr[i].Extent = esp.Extent
			if entry.Type != mbrESP {
				mbr[i].Type = mbrFAT32
			}
			break
		}
	}
	return mbr
}

func (t Table) mirrorOf(p Partition) *MBREntry {
	for _, entry := range t.MBR {
		if entry.mirrors(p) {
			return &entry
		}
	}
	return nil
}

// checkMirror refuses a change that would leave an MBR entry that MendedMBR cannot mend.
func (t Table) checkMirror(role Role, from, to Partition) error {
	switch entry := t.mirrorOf(from); {
	case entry == nil:
		return nil
	case role != ESP || !entry.isFAT():
		return fmt.Errorf("the hybrid MBR has an entry for %s, and only a FAT entry for the ESP can be kept in step; remove it with gdisk", from)
	case !t.fitsMBR(to):
		return errors.New("the new ESP would lie beyond what the hybrid MBR can address; if the firmware reads GPT, replace that with a protective MBR")
	}
	return nil
}
