package api

import (
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"
)

func TestUnreadBriefAnswersOnHTTP2AreBounded(t *testing.T) {
	s, request := &Server{}, &http.Request{ProtoMajor: 2}
	answered := func(answer func()) (ok bool) {
		defer func() { ok = recover() == nil }()
		s.answerBriefly(newClient(httptest.NewRecorder(), 0), request, answer)
		return
	}
	var stuck, ended sync.WaitGroup
	read := make(chan struct{})
	for range maxBriefStreams {
		stuck.Add(1)
		ended.Go(func() { answered(func() { stuck.Done(); <-read }) })
	}
	stuck.Wait()
	if answered(func() {}) {
		t.Error("one more was answered")
	}
	close(read)
	if ended.Wait(); !answered(func() {}) {
		t.Error("none is answered after the others have been read")
	}
}
