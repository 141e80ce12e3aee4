package api

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"
)

// Error is a refusal, worded as the frontend words it.
type Error struct {
	Status  int
	message string
	kind    string
	param   string
	code    string // Rust's; Python repeats the status

	anthropic bool // has the shape of that API's errors
}

// On returns the error as a route words it. Those of schema validation are the same on all.
func (e *Error) On(route Route) *Error {
	e.anthropic = route == Messages && e.kind != validationKind
	return e
}

// OfSchema reports whether the request was refused before its route saw it.
func (e *Error) OfSchema() bool { return e.kind == validationKind }

const validationKind = "Bad Request"

// Body returns the JSON of an error reply or event.
func (e *Error) Body() []byte {
	if e.anthropic {
		return fmt.Appendf(nil, `{"type":"error","error":{"type":%q,"message":%s}}`, e.kind, marshal(e.message))
	}
	type detail struct {
		Message string          `json:"message"`
		Type    string          `json:"type"`
		Param   *string         `json:"param"`
		Code    json.RawMessage `json:"code"`
	}
	code := marshal(e.Status)
	if e.code != "" {
		code = marshal(e.code)
	}
	return marshal(struct {
		Error detail `json:"error"`
	}{detail{e.message, e.kind, orNull(e.param), code}})
}

// Failure returns an error with any status.
func (f *Frontend) Failure(status int, message string) *Error {
	e := &Error{Status: status, message: message}
	switch {
	case !f.Rust:
		e.kind = strings.TrimSuffix(strings.ReplaceAll(http.StatusText(status), " ", ""), "Error") + "Error"
	case status < http.StatusInternalServerError:
		e.kind, e.code = "invalid_request_error", "invalid_request_error"
	default:
		e.kind, e.code = "server_error", "server_error"
	}
	return e
}

// EngineDead returns the error of a request whose engine core has gone.
func (f *Frontend) EngineDead() *Error {
	return f.Failure(http.StatusInternalServerError, "EngineCore encountered an issue. See stack trace (above) for the root cause.")
}

// invalid returns a 400 that names no parameter.
func (f *Frontend) invalid(format string, args ...any) *Error {
	return f.Failure(http.StatusBadRequest, fmt.Sprintf(format, args...))
}

// about names the parameter at fault.
func (e *Error) about(param string) *Error {
	e.param = param
	return e
}

// citing names the parameter at fault and, as Python does, its value.
func (e *Error) citing(param string, value any) *Error {
	e.message += fmt.Sprintf(" (parameter=%s, value=%v)", param, value)
	return e.about(param)
}

func (f *Frontend) unknownModel(name string) *Error {
	e := f.Failure(http.StatusNotFound, "The model `"+name+"` does not exist.").about("model")
	if f.Rust {
		e.code = "model_not_found"
	} else {
		e.message += " Valid aliases: " + strings.Join(f.Names, ", ") + "."
	}
	return e
}

// malformed refuses a body that does not fit the route's schema.
func (f *Frontend) malformed(field, problem string) *Error {
	if f.Rust {
		e := f.invalid("Failed to deserialize the JSON body into the target type: %s", problem)
		e.code = "json_parse_error"
		return e
	}
	e := f.invalid("1 validation error:\n  %s", problem).about(strings.TrimSuffix("body."+field, "."))
	e.kind = validationKind
	return e
}

func (f *Frontend) decode(body []byte, into any) *Error {
	err := json.Unmarshal(body, into)
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		field := wrong.Field[strings.LastIndexByte(wrong.Field, '.')+1:]
		return f.malformed(field, fmt.Sprintf("%s: invalid type: %s", field, wrong.Value))
	}
	if err != nil {
		return f.malformed("", err.Error())
	}
	return nil
}
