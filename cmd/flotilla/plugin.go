package main

import (
	"context"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"

	"flotilla/internal/worker/engine/vllm"
)

type pluginCmd struct {
	Dir string `arg:"" type:"path" help:"The folder to write it to, which is made if need be."`
}

func (*pluginCmd) Help() string {
	return "Writes two entries, both named flotilla_resume, and prints the folder. vLLM loads the plugin if that is on its PYTHONPATH. " +
		"A worker that launches vLLM does this itself, unless the engine runs in a container.\n\nExample:\n\n    flotilla plugin ~/flotilla-plugin\n    PYTHONPATH=~/flotilla-plugin vllm serve MODEL"
}

func (c *pluginCmd) Run(context.Context, *slog.Logger) error {
	files := vllm.Plugin()
	err := fs.WalkDir(files, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		} else if entry.IsDir() {
			return os.MkdirAll(filepath.Join(c.Dir, name), 0o755)
		}
		text, _ := fs.ReadFile(files, name) // it is part of the program
		return os.WriteFile(filepath.Join(c.Dir, name), text, 0o644)
	})
	if err != nil {
		return fmt.Errorf("write the plugin: %w", err)
	}
	_, err = fmt.Println(c.Dir)
	return err
}
