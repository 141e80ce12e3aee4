package engine

import (
	"time"

	"flotilla/internal/protocol/jsonedit"
)

// duration reads a number of units. What is missing or impossible is unknown.
func duration(value jsonedit.Value, unit time.Duration) *time.Duration {
	const year = 365 * 24 * time.Hour
	number, ok := value.Float()
	if number *= float64(unit); !ok || number < 0 || number > float64(year) {
		return nil
	}
	return new(time.Duration(number + 0.5))
}

func count(value jsonedit.Value) int {
	number, _ := value.Int()
	return max(number, 0)
}

func counts(array jsonedit.Value) (numbers []int) {
	for element := range array.Elements() {
		numbers = append(numbers, count(element))
	}
	return numbers
}
