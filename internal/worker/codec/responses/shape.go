package responses

import (
	"errors"
	"fmt"
	"slices"

	"flotilla/internal/protocol/jsonedit"
)

// check returns nil for a value that every engine's own route takes, and whose meaning is known here.
// A missing value is the empty one.
type check func(jsonedit.Value) error

var errValue = errors.New("this value has no exact form in chat")

func when(holds func(jsonedit.Value) bool) check {
	return func(value jsonedit.Value) error {
		if holds(value) {
			return nil
		}
		return errValue
	}
}

var (
	anything  = when(func(jsonedit.Value) bool { return true })
	aString   = when(jsonedit.Value.IsString)
	anObject  = when(jsonedit.Value.IsObject)
	aBoolean  = oneOf(jsonedit.True, jsonedit.False)
	aName     = when(func(value jsonedit.Value) bool { return value.Text() != "" })
	aPositive = when(func(value jsonedit.Value) bool { n, _ := value.Int(); return n > 0 && jsonedit.Int(n) == value })
)

func oneOf(values ...jsonedit.Value) check {
	return when(func(value jsonedit.Value) bool { return slices.Contains(values, value) })
}

// optional also takes a missing value and null.
func optional(c check) check { return unless(func(v jsonedit.Value) bool { return !v.IsSet() }, c) }

// omissible also takes a missing value, but not null.
func omissible(c check) check { return unless(func(v jsonedit.Value) bool { return v == "" }, c) }

func stringOr(c check) check { return unless(jsonedit.Value.IsString, c) }

func unless(fine func(jsonedit.Value) bool, c check) check {
	return func(value jsonedit.Value) error {
		if fine(value) {
			return nil
		}
		return c(value)
	}
}

func listOf(c check) check {
	return func(list jsonedit.Value) error {
		if !list.IsArray() {
			return errValue
		}
		for element := range list.Elements() {
			if err := c(element); err != nil {
				return err
			}
		}
		return nil
	}
}

// shape has the members that an object may have. Any other must be null, as the SDKs write what is unset.
type shape map[string]check

func (s shape) check(value jsonedit.Value) error {
	var members jsonedit.Object
	if err := members.Load(value); err != nil {
		return errValue
	}
	for name, member := range members.Members() {
		if s[name] == nil && member.IsSet() {
			return fmt.Errorf("`%s` has no exact form in chat", name)
		}
	}
	for name, c := range s {
		if err := c(members.Get(name)); err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
	}
	return nil
}

// byType checks an object by its `type`, which is "" if it has none.
func byType(checks map[string]check) check {
	return func(value jsonedit.Value) error {
		name := value.Get("type")
		if c := checks[name.Text()]; c != nil && (name == "" || name.Text() != "") {
			return c(value.With("type", ""))
		}
		return fmt.Errorf("the type %s has no exact form in chat", name)
	}
}
