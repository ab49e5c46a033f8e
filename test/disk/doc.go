// Package disk tests storage-resizer on sparse image files. Its tests run only on Linux.
package disk
