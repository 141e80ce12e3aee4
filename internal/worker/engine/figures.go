package engine

import (
	"time"

	"flotilla/internal/metrics"
	"flotilla/internal/protocol/jsonedit"
)

// Figures are an engine's statistics of one call. What it did not tell is zero.
type Figures struct {
	Timing      metrics.Timing
	Speculation *metrics.Speculation
}

// Duration reads a number of units. What is missing or impossible is unknown.
func Duration(value jsonedit.Value, unit time.Duration) *time.Duration {
	const year = 365 * 24 * time.Hour
	number, ok := value.Float()
	if number *= float64(unit); !ok || number < 0 || number > float64(year) {
		return nil
	}
	return new(time.Duration(number + 0.5))
}

// Count reads a number of things, or 0.
func Count(value jsonedit.Value) int {
	number, _ := value.Int()
	return max(number, 0)
}

// Counts reads an array of them.
func Counts(array jsonedit.Value) (numbers []int) {
	for element := range array.Elements() {
		numbers = append(numbers, Count(element))
	}
	return numbers
}
