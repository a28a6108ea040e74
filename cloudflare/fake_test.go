package cloudflare

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/internal/remote/httpx"
)

var routes = map[string]string{
	"info":    "GET /v1/info",
	"create":  "PUT /v1/sandboxes/{id}",
	"destroy": "DELETE /v1/sandboxes/{id}",
	"exec":    "POST /v1/sandboxes/{id}/exec",
	"stdin":   "POST /v1/sandboxes/{id}/exec/{exec}/stdin",
	"resize":  "POST /v1/sandboxes/{id}/exec/{exec}/resize",
	"cancel":  "DELETE /v1/sandboxes/{id}/exec/{exec}",
}

// replies has a fake's answers by route. Each is used once, but for the last.
type replies map[string][]http.HandlerFunc

// A fake is a loopback server that runs nothing and answers as it is told. By
// default a command prints "hi" and exits 0.
type fake struct {
	*httptest.Server
	mu     sync.Mutex
	calls  []string
	bodies map[string][]string
}

func newFake(t *testing.T, planned replies) *fake {
	hello := text(200, `{"protocol":1}`)
	usual := replies{
		"info": {hello}, "create": {hello}, "exec": {started(stdoutEvent("hi") + exitEvent)},
		"stdin": {text(204, "")}, "cancel": {text(204, "")}, "destroy": {text(204, "")},
	}
	f, mux := &fake{bodies: map[string][]string{}}, http.NewServeMux()
	for name, pattern := range routes {
		handlers := planned[name]
		if handlers == nil {
			handlers = usual[name]
		}
		mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
			body, _ := io.ReadAll(r.Body)
			r.Body = io.NopCloser(bytes.NewReader(body))
			f.mu.Lock()
			handler := handlers[min(len(f.bodies[name]), len(handlers)-1)]
			f.calls, f.bodies[name] = append(f.calls, name), append(f.bodies[name], r.URL.RawQuery+" "+string(body))
			f.mu.Unlock()
			handler(w, r)
		})
	}
	f.Server = httptest.NewServer(mux)
	t.Cleanup(f.Close)
	return f
}

// log returns the routes that were called, in order.
func (f *fake) log() string {
	f.mu.Lock()
	defer f.mu.Unlock()
	return strings.Join(f.calls, " ")
}

// sent returns the query and the body of each call of a route.
func (f *fake) sent(route string) []string {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.bodies[route]
}

// open returns a backend that retries three times without delay.
func (f *fake) open(t *testing.T, cfg Config, adjust ...func(*patience)) *sandbox.Backend {
	p := defaultPatience
	p.backoff = httpx.Backoff{Attempts: 3, First: time.Millisecond, Max: 5 * time.Millisecond}
	p.Kill = 300 * time.Millisecond
	for _, change := range adjust {
		change(&p)
	}
	cfg.WorkerURL, cfg.AuthToken = f.URL, testToken
	b, err := newBackend(cfg, p)
	require.NoError(t, err)
	t.Cleanup(func() { _ = b.Close() })
	return b
}

func text(status int, body string, header ...string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		if len(header) > 0 {
			w.Header().Set(header[0], header[1])
		}
		w.WriteHeader(status)
		_, _ = io.WriteString(w, body)
	}
}

func refusal(status int, code string, header ...string) http.HandlerFunc {
	return text(status, fmt.Sprintf(`{"code":%q,"error":"the reason"}`, code), header...)
}

func drop(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }

func hang(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }

func then(handlers ...http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		for _, handler := range handlers {
			handler(w, r)
		}
	}
}

// started begins an event stream as a command would that has started.
func started(events string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		_, mark, _ := strings.Cut(string(body), "_mark=")
		mark, _, _ = strings.Cut(mark, " ")
		_, token, _ := strings.Cut(string(body), `%s%s%s\\n' `)
		token, _, _ = strings.Cut(token, " ")
		r.Header.Set("Trailer-Token", token)
		w.Header().Set("Content-Type", "text/event-stream")
		more("event: start\ndata: {}\n\n"+stdoutEvent(mark+" 7\n")+events)(w, r)
	}
}

// more sends events, with the exit trailers of the client's script before a success.
func more(events string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		trailer := stdoutEvent("\xff" + r.Header.Get("Trailer-Token") + "0\n")
		trailers := trailer + strings.Replace(trailer, "stdout", "stderr", 1)
		_, _ = io.WriteString(w, strings.Replace(events, exitEvent, trailers+exitEvent, 1))
		w.(http.Flusher).Flush()
	}
}

const exitEvent = "event: exit\ndata: {\"exit_code\":0}\n\n"

func stdoutEvent(text string) string {
	return "event: stdout\ndata: " + base64.StdEncoding.EncodeToString([]byte(text)) + "\n\n"
}
