//go:build !linux

package demo

import "syscall"

// childAttributes leaves a child in the demo's process group. With no
// parent-death signal, that is what ends it on Ctrl-C if the demo cannot.
func childAttributes() *syscall.SysProcAttr { return nil }
