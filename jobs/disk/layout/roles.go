package layout

// Role is what a partition is for.
type Role string

// The partitions that grow. ESP is the EFI System Partition, and ESPB its spare. IMGA and IMGB hold the boot images.
const (
	ESP  Role = "ESP"
	ESPB Role = "ESP-B"
	IMGA Role = "IMGA"
	IMGB Role = "IMGB"
)

// The labels of the data partition, which is mounted as /persist, and of the one that holds the device's configuration.
const (
	PersistLabel = "P3"
	ConfigLabel  = "CONFIG"
)

const (
	espType   = "C12A7328-F81F-11D2-BA4B-00A0C93EC93B"
	imageType = "5DFBF5F4-2848-4BAC-AA5E-0D9A20B745A6"
	guidStem  = "AD6871EE-31F9-4CF3-9E09-6F7A25C300"
)

// standard holds each role's entry as EVE's installer writes it.
var standard = map[Role]Partition{
	ESP:  {Number: 1, Label: "EFI System", GUID: guidStem + "51", Type: espType},
	IMGA: {Number: 2, Label: "IMGA", GUID: guidStem + "52", Type: imageType},
	IMGB: {Number: 3, Label: "IMGB", GUID: guidStem + "53", Type: imageType},
	ESPB: {Number: 7, Label: "EFI System", GUID: guidStem + "56", Type: espType},
}

// IsFAT says whether the partition is copied file by file, and not byte by byte.
func (r Role) IsFAT() bool { return r == ESP || r == ESPB }

// Find returns a role's partition, or nil. Old installs have random GUIDs, so it falls back on the label and type.
func (t Table) Find(role Role) *Partition {
	want := standard[role]
	if p := t.first(func(p Partition) bool { return p.GUID == want.GUID }); p != nil {
		return p
	}
	taken := standard[ESPB].GUID
	if role == ESPB {
		esp := t.Find(ESP)
		if esp == nil {
			return nil
		}
		taken = esp.GUID
	}
	return t.first(func(p Partition) bool { return p.Label == want.Label && p.Type == want.Type && p.GUID != taken })
}

// onTrial says whether an image has a boot priority but has not proved itself, as during an A/B update.
func (p Partition) onTrial() bool {
	const priority, successful = 0xf << 48, 1 << 56
	return p.Attributes&priority != 0 && p.Attributes&successful == 0
}
