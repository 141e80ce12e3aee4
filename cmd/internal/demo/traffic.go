package demo

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"math"
	"math/rand/v2"
	"strings"
	"time"
)

const (
	users = 20
	// turns keeps a conversation within the smallest limit of the demo's engines.
	turns = 4
	// tide is the period in which the users get busier and calmer, so that the charts move.
	tide         = 90 * time.Second
	longestPause = 6 * time.Second
)

var topics = []string{"tides", "knots", "sails", "charts", "storms", "anchors", "harbours", "stars"}

// converse plays one user until ctx ends, who is an agent if it has an errand. Each turn
// repeats the conversation so far, as a chat client does, and so shows the prefix cache at work.
func converse(ctx context.Context, router routerClient, model string, agent *errand, log *slog.Logger) {
	for began := time.Now(); ; {
		topic := topics[rand.N(len(topics))]
		messages := []message{{"system", strings.Repeat("You teach sailors about "+topic+", patiently and with examples. ", 10+rand.N(30))}}
		if agent != nil {
			messages[0].Role = "user" // Messages has no such role as system
		}
		for range turns {
			calm := (1 + math.Cos(2*math.Pi*time.Since(began).Seconds()/tide.Seconds())) / 2
			if !pause(ctx, time.Duration((0.05+calm)*rand.Float64()*float64(longestPause))) {
				return
			}
			messages = append(messages, message{"user", fmt.Sprintf("Tell me about lesson %d on %s.", rand.N(1000), topic)})
			answer, err := router.stream(ctx, *cmp.Or(agent, new(prose(30+rand.N(150)))), model, messages, nil)
			if err != nil {
				if ctx.Err() == nil {
					log.Warn("a request of the demo's traffic failed", "error", err)
				}
				break
			}
			messages = append(messages, message{"assistant", answer.text})
		}
	}
}

// pause reports whether the time passed before ctx ended.
func pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}
