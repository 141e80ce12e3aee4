//go:build llamacpp

package e2e

import (
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/tidwall/gjson"
)

// startRealDemo runs what `make demo ENGINE=llamacpp` does, with these variables set.
func startRealDemo(t *testing.T, variables ...string) *process {
	t.Helper()
	return startProgram(t, "env", append(variables, "../../deploy/demo-llamacpp.sh", binary, "--port", "0", "--admin-port", "0")...)
}

func TestLlamaCppDemoTakesAnyGGUFFile(t *testing.T) {
	for model, answer := range map[string]string{gpt2Model: `assistant: \w`, scriptedModel: "assistant: .*The user wants a note"} {
		t.Run(model, func(t *testing.T) {
			const name = `Zoë's $best "model", 2.gguf`
			file := filepath.Join(t.TempDir(), name)
			if err := os.Symlink(filepath.Join(scriptSays(t, "models.sh", "path", model), model+".gguf"), file); err != nil {
				t.Fatal(err)
			}
			demo := startRealDemo(t, "MODEL="+file, "LLAMA_ARG_TOP_K=1")
			awaitDemo(t, demo)
			expectIn(t, demo.log(), "llamacpp-small")
			expectIn(t, demo.log(), "max_model_len of 2048")
			expect(t, "an answer is shown", regexp.MustCompile(answer).MatchString(demo.log()), true)

			invitation := regexp.MustCompile(`curl .*\n.*`).FindString(demo.log())
			reply, err := exec.CommandContext(t.Context(), "sh", "-c", invitation).Output()
			if err != nil || gjson.GetBytes(reply, "model").Str != name {
				t.Errorf("%s\ngave %s, %v", invitation, reply, err)
			}
			demo.stop()
		})
	}
}

func TestLlamaCppDemoSaysWhatIsWrongWithAFile(t *testing.T) {
	dir := t.TempDir()
	writeFile(t, dir+"/pointer.gguf", "version https://git-lfs.github.com/spec/v1\n")
	for file, want := range map[string]string{
		dir + "/none.gguf": "no such file",
		dir:                "Give the path of a GGUF file",
		"~/pointer.gguf":   "is not a GGUF file",
	} {
		demo := startRealDemo(t, "HOME="+dir, "MODEL="+file)
		expect(t, "the exit code for "+file, demo.awaitExit(), 1)
		expectIn(t, demo.log(), want)
	}
}

func TestLlamaCppDemoSaysHowToGoOnWithoutItsModel(t *testing.T) {
	for _, status := range []int{http.StatusForbidden, http.StatusNotFound} {
		var asked atomic.Value
		hub := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if strings.Contains(r.URL.Path, "/resolve/") {
				asked.Store(r.URL.Path)
			}
			w.WriteHeader(status)
		}))
		t.Cleanup(hub.Close)
		own := t.TempDir()
		if err := os.Mkdir(own+"/smollm2", 0o700); err != nil {
			t.Fatal(err)
		}
		writeFile(t, own+"/smollm2/mine.gguf", "GGUF")
		demo := startRealDemo(t, "MODEL=", "SCRATCH_MODELS_DIR="+t.TempDir(), "MODELS_DIR="+own, "HF_ENDPOINT="+hub.URL, "HF_HUB_CACHE="+t.TempDir(), "HF_HUB_OFFLINE=0")
		expect(t, "the exit code", demo.awaitExit(), 1)
		for _, want := range []string{"Could not download config.json of HuggingFaceTB/SmolLM2-135M-Instruct", "make demo MODEL=FILE.gguf"} {
			expectIn(t, demo.log(), want)
		}
		expect(t, "a traceback is shown", strings.Contains(demo.log(), "Traceback"), false)
		if _, err := os.Stat(own + "/smollm2/mine.gguf"); err != nil {
			t.Errorf("the user's own models were touched: %v", err)
		}
		path, _ := asked.Load().(string)
		expect(t, path+" names a commit", regexp.MustCompile(`/resolve/[0-9a-f]{40}/`).MatchString(path), true)
	}
}
