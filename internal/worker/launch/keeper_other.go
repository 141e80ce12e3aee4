//go:build !linux

package launch

import (
	"os"
	"syscall"
)

func ownProgram() (string, error) { return os.Executable() }

// Only Linux lets a process adopt orphans. Elsewhere descendants end with the
// keeper's process group, and one that has left the group escapes.

func adoptDescendants() *syscall.SysProcAttr { return nil }

func killDescendants(<-chan struct{}) {}
