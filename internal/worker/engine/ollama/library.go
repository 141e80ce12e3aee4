package ollama

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"flotilla/internal/protocol/jsonedit"
	"flotilla/internal/worker/engine"
)

const (
	// defaultTag is the one that a name without a tag stands for.
	defaultTag  = ":latest"
	loadTimeout = 10 * time.Minute
)

// tagged is an entry of /api/tags, or of /api/ps for a model that is loaded.
type tagged struct {
	Name    string
	Digest  string
	Context int    `json:"context_length"`
	Remote  string `json:"remote_host"` // of a model that runs in Ollama's cloud
}

func listTagged(ctx context.Context, client *engine.Client, path string) ([]tagged, error) {
	list, err := engine.FetchJSON[struct{ Models []tagged }](ctx, client, path, nil)
	return list.Models, err
}

// library is what was learned of one set of models. It is never changed once stored.
type library struct {
	tags    []tagged
	catalog engine.Catalog
	// shortest is a context that every model has, also those that only embed.
	shortest int
	// budgets has the num_predict of the models that set one, by each of their names. The first is also under "".
	budgets map[string]int
}

// Catalog looks at the models again only when they have changed, since that loads one.
func (o *adapter) Catalog(ctx context.Context) (engine.Catalog, error) {
	tags, err := listTagged(ctx, o.client, "/api/tags")
	if err != nil {
		return engine.Catalog{}, err
	}
	tags = slices.DeleteFunc(tags, func(t tagged) bool { return t.Remote != "" || !o.client.IsFor(namesOf(t)...) })
	if len(tags) == 0 {
		return engine.Catalog{}, fmt.Errorf("the engine has no model of its own among %q; pull one, or correct --model", o.client.Models())
	}
	slices.SortFunc(tags, func(a, b tagged) int { return cmp.Compare(a.Name, b.Name) })
	if known := o.library.Load(); known != nil && slices.Equal(known.tags, tags) {
		return known.catalog, nil
	}
	read, err := o.readLibrary(ctx, tags)
	if err != nil {
		return engine.Catalog{}, err
	}
	o.library.Store(read)
	return read.catalog, nil
}

func namesOf(t tagged) []string {
	return slices.Compact([]string{t.Name, strings.TrimSuffix(t.Name, defaultTag)})
}

// readLibrary takes the shortest context of the models that generate as the limit, or of
// all if none does.
//
// A model without a num_ctx of its own gets the server's default, which shows only once one
// is loaded. Loading the one that was trained on the shortest tells the least of them all.
func (o *adapter) readLibrary(ctx context.Context, tags []tagged) (*library, error) {
	var cards []card
	for _, t := range tags {
		c, err := o.readCard(ctx, t)
		if err != nil {
			return nil, err
		}
		cards = append(cards, c)
	}
	if at := slices.IndexFunc(cards, func(c card) bool { return c.generates }); at > 0 {
		cards[0], cards[at] = cards[at], cards[0]
	}
	var models engine.ModelList
	var unknown *card
	budgets := map[string]int{}
	if cards[0].budget > 0 {
		budgets[""] = cards[0].budget
	}
	limit, shortest := math.MaxInt32, math.MaxInt32
	for i, c := range cards {
		for _, name := range namesOf(c.tagged) {
			models = append(models, engine.ListedModel{ID: name, OwnedBy: "ollama", Root: fmt.Sprintf("%s@%.12s", c.Name, c.Digest)})
			if c.budget > 0 {
				budgets[name] = c.budget
			}
		}
		if shortest = min(shortest, c.atMost); c.generates != cards[0].generates {
			continue
		}
		if limit = min(limit, c.atMost); !c.setsContext && (unknown == nil || c.atMost < unknown.atMost) {
			unknown = &cards[i]
		}
	}
	if unknown != nil {
		loaded, err := o.loadedContext(ctx, *unknown)
		if err != nil {
			return nil, err
		}
		limit = min(limit, loaded)
	}
	// The server's default has not shown, so nothing is known of an encoder that goes by it.
	if slices.ContainsFunc(cards, func(c card) bool { return !c.setsContext }) && unknown == nil {
		shortest = 0
	}
	catalog, err := models.Catalog(limit)
	catalog.Weights.RootsAreDigests = true
	for _, t := range tags {
		catalog.Weights.Edition += t.Digest
	}
	return &library{tags: tags, catalog: catalog, shortest: min(shortest, limit), budgets: budgets}, err
}

// card is what /api/show says of a model.
type card struct {
	tagged
	generates   bool
	setsContext bool
	atMost      int // tokens of context, which it has in full if setsContext
	budget      int // its num_predict, or 0
}

var (
	ownContext = regexp.MustCompile(`(?m)^num_ctx\s+(\d+)`)
	ownBudget  = regexp.MustCompile(`(?m)^num_predict\s+(\d+)$`)
)

func (o *adapter) readCard(ctx context.Context, t tagged) (card, error) {
	text, err := o.client.Fetch(ctx, "/api/show", fmt.Appendf(nil, `{"model":%s}`, jsonedit.String(t.Name)))
	if err != nil {
		return card{}, err
	}
	shown := jsonedit.Value(text)
	info := shown.Get("model_info")
	c := card{tagged: t, atMost: cmp.Or(engine.Count(info.Get(info.Get("general.architecture").Text()+".context_length")), math.MaxInt32)}
	c.generates = slices.Contains(slices.Collect(shown.Get("capabilities").Elements()), `"completion"`)
	if match := ownContext.FindStringSubmatch(shown.Get("parameters").Text()); match != nil {
		own, _ := strconv.Atoi(match[1])
		c.setsContext, c.atMost = true, min(c.atMost, own)
	}
	if match := ownBudget.FindStringSubmatch(shown.Get("parameters").Text()); match != nil {
		c.budget, _ = strconv.Atoi(match[1])
	}
	return c, nil
}

// loadedContext loads a model as a request would. Ollama gives a load up when its caller
// leaves, so the load outlasts ctx, and a later probe finds it done.
func (o *adapter) loadedContext(ctx context.Context, c card) (int, error) {
	path, loaded := "/api/embed", make(chan error, 1)
	if c.generates {
		path = "/api/generate"
	}
	go func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), loadTimeout)
		defer cancel()
		_, err := o.client.Fetch(ctx, path, fmt.Appendf(nil, `{"model":%s,"stream":false}`, jsonedit.String(c.Name)))
		loaded <- err
	}()
	select {
	case <-ctx.Done():
		return 0, fmt.Errorf("the engine is loading %s", c.Name)
	case err := <-loaded:
		if err != nil {
			return 0, err
		}
	}
	running, err := listTagged(ctx, o.client, "/api/ps")
	if at := slices.IndexFunc(running, func(t tagged) bool { return t.Digest == c.Digest }); at >= 0 && running[at].Context > 0 {
		return running[at].Context, nil
	} else if err == nil && o.statedLimit == 0 {
		err = fmt.Errorf("/api/ps does not tell the context of %s; give it with --max-model-len", c.Name)
	}
	return o.statedLimit, err
}
