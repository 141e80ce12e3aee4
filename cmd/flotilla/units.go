package main

import (
	"fmt"
	"math"
	"regexp"
	"strconv"

	"github.com/dustin/go-humanize"
)

// byteCount is written as 1000, 10MB or 128MiB.
type byteCount int64

func (c *byteCount) UnmarshalText(text []byte) error {
	count, err := humanize.ParseBytes(string(text))
	if err != nil || count > math.MaxInt64 {
		return fmt.Errorf("expected a size such as 65536, 10MB or 128MiB but got %q", text)
	}
	*c = byteCount(count)
	return nil
}

// tokenCount is written as vLLM takes it: 32k is 32,000 and 32K is 32,768.
type tokenCount int

var (
	tokenCountForm = regexp.MustCompile(`^(\d+)([KM]?)$|^(\d+(?:\.\d+)?)([km])$`)
	tokenUnits     = map[string]float64{"": 1, "k": 1e3, "m": 1e6, "K": 1 << 10, "M": 1 << 20}
)

func (c *tokenCount) UnmarshalText(text []byte) error {
	if parts := tokenCountForm.FindStringSubmatch(string(text)); parts != nil {
		number, _ := strconv.ParseFloat(parts[1]+parts[3], 64) // infinite if too large
		if count := math.Round(number * tokenUnits[parts[2]+parts[4]]); count <= math.MaxInt32 {
			*c = tokenCount(count)
			return nil
		}
	}
	return fmt.Errorf("expected a number of tokens such as 8192, 32k (32,000) or 32K (32,768) but got %q", text)
}
