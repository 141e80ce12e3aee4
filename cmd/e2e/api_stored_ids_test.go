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
