package jsonedit

import (
	"bytes"
	"encoding/json"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"
)

func mustParse(t *testing.T, text string) *Object {
	t.Helper()
	object, err := Parse([]byte(text))
	if err != nil {
		t.Fatalf("Parse(%s): %v", text, err)
	}
	return object
}

func TestEditsLeaveOtherBytesAlone(t *testing.T) {
	const text = "{ \"a\": 1.50, \"b\" : \"\\u00e9\\\\\",\n \"c\": {\"x\": [1, \"}\"]} }\n"
	for _, c := range []struct {
		key   string
		value Value
		want  string
	}{
		{"missing", "", text},
		{"a", "2", strings.Replace(text, "1.50", "2", 1)},
		{"a", "", strings.Replace(text, ` "a": 1.50,`, "", 1)},
		{"d", True, strings.Replace(text, "]} }", `]},"d":true }`, 1)},
	} {
		object := mustParse(t, text)
		object.Set(c.key, c.value)
		if got := string(object.Bytes()); got != c.want {
			t.Errorf("Set(%s, %s)\n got %q\nwant %q", c.key, c.value, got, c.want)
		}
	}
}

func TestRepeatedAndEscapedKeysAreReadAsEnginesReadThem(t *testing.T) {
	object := mustParse(t, `{"max_tokens":1,"max\u005ftokens":9000}`)
	if got := object.Get("max_tokens"); got != "9000" {
		t.Errorf("Get = %s, want the last one", got)
	}
	for value, want := range map[Value]string{"5": `{"max\u005ftokens":5}`, "9000": `{"max\u005ftokens":9000}`, "": `{}`} {
		edited := object.Clone()
		if edited.Set("max_tokens", value); string(edited.Bytes()) != want {
			t.Errorf("Set(%s) gives %s, want %s", value, edited.Bytes(), want)
		}
	}
	object.DropShadowed()
	if got, want := string(object.Bytes()), `{"max\u005ftokens":9000}`; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestMalformedObjectsAreRefused(t *testing.T) {
	deep := `{"a":` + strings.Repeat("[", maxDepth) + strings.Repeat("]", maxDepth) + "}"
	wide := "{" + strings.Repeat(`"a":1,`, maxMembers) + `"a":1}`
	for _, text := range []string{"", "[]", "{", `{"a"}`, `{"a":}`, `{"a":1,}`, `{"a":"x\"}`, `{"a":1} x`, `{"a":1 "b":2}`, deep, wide} {
		if _, err := Parse([]byte(text)); err == nil {
			t.Errorf("Parse(%.40s) succeeded", text)
		}
	}
}

func TestNumbersAndBooleansAreAsLenientAsPython(t *testing.T) {
	for _, value := range []Value{"5000", "5000.0", "5e3", `"5000"`, `" 5_000 "`} {
		if got, ok := value.Int(); got != 5000 || !ok {
			t.Errorf("Int(%s) = %d, %v", value, got, ok)
		}
	}
	for _, value := range []Value{"", Null, "1.5", `"x"`, "[1]", "NaN"} {
		if _, ok := value.Int(); ok {
			t.Errorf("Int(%s) succeeded", value)
		}
	}
	for value, want := range map[Value]bool{True: true, "1": true, `"True"`: true, False: false, "0": false, Null: false, "": false} {
		if value.Bool() != want {
			t.Errorf("Bool(%s) is not %v", value, want)
		}
	}
}

func TestElements(t *testing.T) {
	got := slices.Collect(Value(`[ 1, "a,]" ,[2,3],{"b":[]} ]`).Elements())
	if want := []Value{"1", `"a,]"`, "[2,3]", `{"b":[]}`}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
	if Value("[ ]").Len() != 0 || !Value("[ ]").IsEmpty() {
		t.Error("[ ] has elements")
	}
}

// FuzzObject holds the package to encoding/json on everything that is valid.
func FuzzObject(f *testing.F) {
	for _, seed := range []string{`{}`, ` {"k":1,"k":[2,{"k":"\\"}]} `, `{"\u006b":"\"","b":null}`, `{"a":[[`, `{"a":"\`} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		object, err := Parse(data)
		var want map[string]json.RawMessage
		if json.Unmarshal(data, &want) != nil || want == nil || !utf8.Valid(data) || bytes.Contains(bytes.ToLower(data), []byte(`\ud`)) {
			return
		}
		if err != nil {
			if !strings.Contains(err.Error(), "limit") {
				t.Fatalf("valid JSON refused: %v", err)
			}
			return
		}
		object.Set("k", "[7]")
		want["k"] = json.RawMessage("[7]")
		var got map[string]json.RawMessage
		if err := json.Unmarshal(object.Bytes(), &got); err != nil || len(got) != len(want) {
			t.Fatalf("the edit gave %s: %v", object.Bytes(), err)
		}
		for key, raw := range want {
			value := object.Get(key)
			if string(value) != string(raw) || !bytes.Equal(got[key], raw) {
				t.Fatalf("%q is %s, then %s, want %s", key, value, got[key], raw)
			}
			var elements []json.RawMessage
			if json.Unmarshal(raw, &elements) == nil && value.Len() != len(elements) {
				t.Fatalf("%s has %d elements, want %d", raw, value.Len(), len(elements))
			}
		}
	})
}
