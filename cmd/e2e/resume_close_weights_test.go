package e2e

import (
	"net/http"
	"net/http/httptest"
	"regexp"
	"strconv"
	"testing"

	"flotilla/worker/sim"
)

var logProb = regexp.MustCompile(`:-\d+\.\d+`)

// shiftFigures lowers the log probabilities that the engine's worker measures, by as little as
// other kernels do, or a step of training. They stay rounded, as in half precision.
func (e *engine) shiftFigures(by float64) {
	e.override(probes, func(w http.ResponseWriter, request *http.Request) {
		recorder := httptest.NewRecorder()
		e.simulator.ServeHTTP(recorder, request)
		answer(recorder.Code, "application/json", logProb.ReplaceAllStringFunc(recorder.Body.String(), func(member string) string {
			value, _ := strconv.ParseFloat(member[1:], 64)
			return ":" + strconv.FormatFloat(float64(int(16*value))/16-by, 'f', -1, 64)
		}))(w, request)
	})
}

func (r *router) addShifted(name string, by float64, flags ...string) *engine {
	e := startEngine(r.t, sim.Config{Instant: true})
	e.shiftFigures(by)
	e.worker = r.startWorker(name, append([]string{"--engine-url", e.url}, flags...)...)
	r.awaitState(name, "ready")
	return e
}

func TestWeightsThatAreOnlyCloseNeedAVersionToShareAnAnswer(t *testing.T) {
	t.Parallel()
	t.Run("without one", func(t *testing.T) {
		r := startRouter(t)
		first := r.addShifted("a", 0)
		s := r.heldStream(first)
		r.addShifted("b", 0.05)
		command := start(t, "status", "--admin-url", r.admin)
		awaitShown(command, "in its weights, possibly")
		awaitShown(command, "give all these workers the same --weights-version")
		first.worker.kill()
		expectNotContinued(t, s.rest(), "weights, possibly")
	})
	t.Run("with one", func(t *testing.T) {
		r := startRouter(t)
		first := r.addShifted("a", 0, "--weights-version", "1")
		s := r.heldStream(first)
		r.addShifted("b", 0.05, "--weights-version", "1").shiftFigures(0.1)
		first.worker.kill()
		expect(t, "text", s.rest().text(), uncutText(t, first))
	})
}

func TestASmallUpdateAtTheEnginesOwnPortIsNotSplicedOn(t *testing.T) {
	t.Parallel()
	t.Run("on the next engine", func(t *testing.T) {
		r := startRouter(t)
		first := r.addShifted("a", 0)
		s := r.heldStream(first)
		r.addShifted("b", 0).shiftFigures(0.05)
		first.worker.kill()
		expectNotContinued(t, s.rest(), "weights, possibly")
	})
	t.Run("on the first", func(t *testing.T) {
		r := startRouter(t, "--policy", "round_robin")
		first := r.addShifted("a", 0)
		s := r.heldStream(first)
		r.addShifted("b", 0)
		first.shiftFigures(0.05)
		await(t, func() error {
			r.post(chatPath, chat("hi", `"n":2,"max_tokens":1`)).ok(t) // a busy GPU looks the same, so none may fail
			return differs("differences", r.inStatus("models.0.variants.#.differs_in"), `[["weights, possibly"]]`)
		})
		first.worker.kill()
		expectNotContinued(t, s.rest(), "weights changed while it ran")
	})
}
