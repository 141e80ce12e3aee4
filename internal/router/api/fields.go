package api

import (
	"bytes"
	"io"
	"mime"
	"mime/multipart"
	"net/http"
	"strings"

	"flotilla/internal/protocol"
	"flotilla/internal/protocol/apierror"
	"flotilla/internal/protocol/jsonedit"
	"flotilla/internal/router/dispatch"
)

// maxField bounds each of routingFields, which are copied and read again and again.
const maxField = 4 << 10

var routingFields = []string{"model", "stream", "n", "best_of", "seed", "priority", "request_id", "previous_response_id"}

// readFields indexes what routing reads of a request, whatever form it came in.
func readFields(r *http.Request, job *dispatch.Job) (*jsonedit.Object, *apierror.Error) {
	contentType := r.Header.Get("Content-Type")
	dialect := job.Route.Dialect
	switch {
	case dialect == protocol.DialectStoredResponse, job.Route.Method == http.MethodGet:
		job.Body = nil
		fields := jsonedit.NewObject()
		if model := r.URL.Query().Get("model"); model != "" {
			fields.Set("model", jsonedit.String(model))
		}
		return fields, nil
	case dialect == protocol.DialectAudio, dialect == protocol.DialectOpaque && strings.HasPrefix(contentType, "multipart/"):
		job.Request.Headers = append(job.Request.Headers, protocol.Header{Name: "Content-Type", Value: contentType})
		return formFields(contentType, job.Body)
	}
	job.Body, job.IsJSON = bytes.TrimPrefix(job.Body, []byte("\uFEFF")), true
	return jsonFields(job.Body)
}

func jsonFields(body []byte) (*jsonedit.Object, *apierror.Error) {
	fields, err := jsonedit.Parse(body)
	switch {
	case err != nil && bytes.HasPrefix(body, []byte("\x1f\x8b")):
		return nil, apierror.New(http.StatusBadRequest, "The request body is compressed. Send it with Content-Encoding: gzip.")
	case err != nil && bytes.IndexByte(body[:min(len(body), 4)], 0) >= 0:
		return nil, apierror.New(http.StatusBadRequest, "The request body seems to be UTF-16 or binary. Send JSON in UTF-8.")
	case err != nil:
		return nil, apierror.New(http.StatusBadRequest, "The request body is not a JSON object: %v.", err)
	}
	for _, name := range routingFields {
		if len(fields.Get(name)) > maxField {
			return nil, apierror.New(http.StatusBadRequest, "`%s` is over the limit of %d bytes.", name, maxField).About(name).Because(apierror.ReasonTooLarge)
		}
	}
	return fields, nil
}

// formFields returns the fields of an upload that routing needs, as JSON would hold them.
func formFields(contentType string, body []byte) (*jsonedit.Object, *apierror.Error) {
	mediaType, parameters, _ := mime.ParseMediaType(contentType)
	if mediaType != "multipart/form-data" {
		return nil, apierror.New(http.StatusBadRequest, "This route takes an upload: send it as multipart/form-data.")
	}
	fields := jsonedit.NewObject()
	for form := multipart.NewReader(bytes.NewReader(body), parameters["boundary"]); ; {
		part, err := form.NextRawPart()
		if err == io.EOF { //nolint:errorlint // a wrapped EOF is a form that was cut short
			return fields, nil
		}
		if err != nil {
			return nil, apierror.New(http.StatusBadRequest, "The upload could not be read: %.200v.", err)
		}
		if name := part.FormName(); name == "model" || name == "stream" {
			value, _ := io.ReadAll(io.LimitReader(part, maxField)) // the next part reports a broken form
			fields.Set(name, jsonedit.String(string(value)))
		}
	}
}
