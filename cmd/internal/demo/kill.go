package demo

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"
)

const (
	storyTokens = 160
	// killAfter is how many pieces of the story, or of the tool call, the client has when its worker is killed.
	killAfter = 12
	// killTries allows for a machine so busy that a story ends before the signal lands.
	killTries = 5
)

var errTooLate = errors.New("the answer was finished before its worker died")

// killer kills workers in mid-answer, and starts them again.
type killer struct {
	router   routerClient
	model    string
	children *family
	show     display
}

// run kills one now, and one after each interval unless that is 0.
func (k killer) run(ctx context.Context, interval time.Duration) {
	for {
		err := errTooLate
		for try := 0; try < killTries && errors.Is(err, errTooLate); try++ {
			if err = k.once(ctx); err != nil && ctx.Err() == nil {
				k.show.mishap(err)
			}
		}
		if interval == 0 || !pause(ctx, interval) {
			return
		}
	}
}

func (k killer) once(ctx context.Context) error {
	// Another must be there to finish the answer.
	if _, err := k.router.awaitWorkers(ctx, func(workers []worker) bool { return countReady(workers) >= 2 }); err != nil {
		return err
	}
	k.show.heading("Killing a worker in mid-answer")
	// The router's warnings of the death would land in the middle of the answer.
	k.children.serving.Store(false)
	defer k.children.serving.Store(true)

	task, asked, cutIn := prose(storyTokens), "Tell me a story about", assistant
	if k.show.simulated {
		task, asked, cutIn = toolCall, "Plan a voyage for", calling
	}
	question := fmt.Sprintf("%s %d ships.", asked, 2+rand.N(98))
	story := k.show.story(question)
	var (
		victim *member
		pieces int
	)
	answer, err := k.router.stream(ctx, task, k.model, []message{{"user", question}}, func(worker, label, text string) {
		if story.add(label, text); label != cutIn {
			return
		}
		if pieces++; pieces == killAfter {
			if victim = k.children.killWorker(worker); victim != nil {
				story.interrupt("kill -9 " + worker)
			}
		}
	})
	story.end()
	switch {
	case err != nil:
	case victim == nil:
		err = errors.New("the answer was too short, or came from a worker that the demo did not start")
	case answer.attempts < 2:
		err = errTooLate
	default:
		k.show.survived(victim.worker, answer)
	}
	if victim == nil || ctx.Err() != nil {
		return err
	}
	return errors.Join(err, k.revive(ctx, victim.role))
}

func (k killer) revive(ctx context.Context, victim role) error {
	if _, err := k.children.start(victim); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	if _, err := k.router.awaitWorkers(ctx, func(workers []worker) bool {
		return slices.ContainsFunc(workers, func(w worker) bool { return w.Name == victim.worker && w.State == "ready" })
	}); err != nil {
		return fmt.Errorf("%s did not come back: %w", victim.worker, err)
	}
	k.show.revived(victim.worker)
	return nil
}
