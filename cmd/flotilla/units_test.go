package main

import "testing"

const refused = -1

func TestSizesAreReadAsPeopleWriteThem(t *testing.T) {
	for text, want := range map[string]byteCount{
		"0": 0, "536870912": 512 << 20, "10MB": 10e6, "128MiB": 128 << 20, "1.5Gi": 3 << 29,
		"": refused, "-1": refused, "lots": refused, "10EiB": refused,
	} {
		got := byteCount(refused)
		if err := got.UnmarshalText([]byte(text)); got != want || (err != nil) != (want == refused) {
			t.Errorf("%q is %d (%v), want %d", text, got, err, want)
		}
	}
}

func TestTokenCountsAreReadAsVLLMReadsThem(t *testing.T) {
	for text, want := range map[string]tokenCount{
		"0": 0, "8192": 8192, "32k": 32000, "32K": 32768, "25.6k": 25600, "1m": 1e6, "1M": 1 << 20,
		"": refused, "-1": refused, "1.5": refused, "1.5K": refused, "4096M": refused, "auto": refused,
	} {
		got := tokenCount(refused)
		if err := got.UnmarshalText([]byte(text)); got != want || (err != nil) != (want == refused) {
			t.Errorf("%q is %d (%v), want %d", text, got, err, want)
		}
	}
}
