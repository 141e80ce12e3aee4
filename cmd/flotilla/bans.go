package main

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"strings"
	"text/tabwriter"
	"time"

	"flotilla/internal/printable"
)

type bansCmd struct {
	adminFlags
}

func (*bansCmd) Help() string {
	return `A request that kills engines is banned for five minutes. A suspect still runs, apart from others that have met a crash. Each router has its own list.

Example:

    flotilla bans --admin-url http://10.0.0.5:29000`
}

func (c *bansCmd) Run(ctx context.Context) error {
	records, err := c.client().Bans(ctx)
	if err != nil {
		return err
	}
	if len(records) == 0 {
		fmt.Println("No request is banned or under suspicion.")
		return nil
	}
	text := "ID\tSTATE\tUNTIL\tREQUEST\tKEY\tMODEL\tROUTE\tWENT DOWN\n"
	for _, r := range records {
		state := "suspect"
		if r.Banned {
			state = "banned"
		}
		cells := []string{r.ID, state, r.Expires.Local().Format(time.TimeOnly), r.RequestID, r.KeyName, r.Model, r.Route, strings.Join(r.Workers, ", ")}
		for i, cell := range cells {
			cells[i] = cmp.Or(printable.Line(cell), "-")
		}
		text += strings.Join(cells, "\t") + "\n"
	}
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	_, err = fmt.Fprint(table, text)
	return cmp.Or(err, table.Flush())
}

type unbanCmd struct {
	ID string `arg:"" name:"id" help:"The ban's id, as flotilla bans and the request's error show it."`
	adminFlags
}

func (*unbanCmd) Help() string {
	return `Example:

    flotilla unban 5f0c2a9e71b3d846`
}

func (c *unbanCmd) Run(ctx context.Context) error {
	if err := c.client().Unban(ctx, c.ID); err != nil {
		return err
	}
	fmt.Printf("%s is no longer banned.\n", c.ID)
	return nil
}
