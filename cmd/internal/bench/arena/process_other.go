//go:build !linux

package arena

import "syscall"

// childAttributes leaves a child in the benchmark's process group, where Ctrl-C reaches it.
func childAttributes() *syscall.SysProcAttr { return nil }
