package e2e

import "testing"

func TestAChosenIDThatTwoEnginesHoldIsRefused(t *testing.T) {
	t.Parallel()
	const path = responsesPath + "/reused"
	r := startRouter(t)
	a, b := r.addEngineWith("a", storingEngine), r.addEngineWith("b", storingEngine)
	a.override(path, answer(200, "application/json", `{"id":"reused","output":"the first answer"}`))
	r.attach("a-again", a.url)
	expect(t, "the response of one engine behind two workers", get(t, r.api+path).ok(t).get("output").Str, "the first answer")

	b.override(path, answer(200, "application/json", `{"id":"reused","output":"the second answer"}`))
	get(t, r.api+path).refused(t, 400, "request_id")
	r.post(path+"/cancel", "").refused(t, 400, "request_id")
	r.post(responsesPath, `{"input":"and","previous_response_id":"reused"}`).refused(t, 400, "request_id")
}

func TestARouterThatIsStillFindingItsWorkersWaitsForAStoredResponse(t *testing.T) {
	t.Parallel()
	r := startRouter(t)
	holder := r.addEngineWith("holder", storingEngine)
	late := startRouterOf(t, r.cluster, "--no-worker-timeout", "1h")
	var fetches []<-chan reply
	for _, body := range []string{`{"input":"hi"}`, `{"input":"hi","request_id":"chosen-by-the-client"}`} {
		path := responsesPath + "/" + r.post(responsesPath, body).ok(t).get("id").Str
		holder.override(path, answer(200, "application/json", `{"status":"completed"}`))
		fetches = append(fetches, later(func() reply { return get(t, late.api+path) }))
	}
	unknown := later(func() reply { return get(t, late.api+responsesPath+"/resp_unknown") })
	late.awaitWaiting(3)
	r.startPeer("--join", late.gossip) // which knows both
	for _, fetched := range fetches {
		expect(t, "worker", (<-fetched).ok(t).worker(), "holder")
	}
	expect(t, "an unknown response", (<-unknown).status, 404)
}
