package api

import (
	"bytes"
	"errors"
	"io"
	"mime"
	"mime/multipart"
	"net/http"

	"flotilla/protocol/apierror"
	"flotilla/protocol/jsonedit"
)

// maxBodyReserve is how much memory a Content-Length claims before the bytes come.
const maxBodyReserve = 1 << 20

func (s *Server) readBody(w http.ResponseWriter, r *http.Request) ([]byte, *apierror.Error) {
	var body bytes.Buffer
	var err error
	if r.ContentLength <= s.MaxPayloadSize {
		body.Grow(int(min(max(r.ContentLength, 0), maxBodyReserve)) + bytes.MinRead)
		if _, err = body.ReadFrom(http.MaxBytesReader(w, r.Body, s.MaxPayloadSize)); err == nil {
			return body.Bytes(), nil
		}
	}
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge || err == nil {
		return nil, apierror.New(http.StatusRequestEntityTooLarge,
			"The request body is over the limit of %d bytes, which the router's --max-payload-size sets.", s.MaxPayloadSize).Because(apierror.ReasonTooLarge)
	}
	return nil, apierror.New(http.StatusBadRequest, "The request body could not be read: %v.", err)
}

// formFields returns the fields of an upload that routing needs, as JSON would hold them.
func formFields(contentType string, body []byte) (*jsonedit.Object, *apierror.Error) {
	const maxField = 4 << 10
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
			return nil, apierror.New(http.StatusBadRequest, "The upload could not be read: %v.", err)
		}
		if name := part.FormName(); name == "model" || name == "stream" {
			value, _ := io.ReadAll(io.LimitReader(part, maxField)) // the next part reports a broken form
			fields.Set(name, jsonedit.String(string(value)))
		}
	}
}
