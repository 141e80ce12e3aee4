//go:build !linux

package child

import "syscall"

// attributes leaves a child in this process's group. With no parent-death signal,
// that is what ends it on Ctrl-C if this process cannot.
func attributes() *syscall.SysProcAttr { return nil }

func killGroup(int) {}
