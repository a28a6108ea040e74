// Httprunner is a service that runs the code it is sent. Its config file names
// the provider, it turns requests away when it is full, and it finishes the
// ones that it has accepted before it exits.
//
//	go run ./examples/httprunner [-config config.yaml]
//	curl localhost:8080/run -d '{"language": "sh", "code": "echo hello"}'
//
// It has no authentication: put it behind yours.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"log"
	"net"
	"net/http"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"testing/fstest"
	"time"

	"github.com/sandbox/sandbox"
	// An import lets the config file name that provider.
	_ "github.com/sandbox/sandbox/cloudflare"
	_ "github.com/sandbox/sandbox/daytona"
	_ "github.com/sandbox/sandbox/docker"
)

func main() {
	name := flag.String("config", "", "the config `file` (default: the built-in config.yaml)")
	flag.Parse()
	cfg, err := loadConfig(*name)
	if err != nil {
		log.Fatalf("config %s: %v", *name, err)
	}
	listener, err := net.Listen("tcp", cfg.Listen)
	if err != nil {
		log.Fatal(err)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal ends the program at once
	if err := serve(ctx, cfg, listener); err != nil {
		log.Fatal(err)
	}
}

// serve answers requests until ctx ends.
func serve(ctx context.Context, cfg config, listener net.Listener) error {
	defer listener.Close()
	provider, err := sandbox.Open(cfg.Provider)
	if err != nil {
		return err
	}
	defer provider.Close() // ends the commands that outlast the grace period

	mux := http.NewServeMux()
	mux.Handle("POST /run", &runner{provider, cfg.Languages, make(chan struct{}, cfg.MaxRequests)})
	server := &http.Server{
		Handler:     http.NewCrossOriginProtection().Handler(mux), // web pages must not post here
		ReadTimeout: 10 * time.Second,
	}
	defer server.Close()
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	log.Printf("listening on %s, isolation %s", listener.Addr(), provider.Isolation())

	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
	}
	grace, cancel := context.WithTimeout(context.Background(), cfg.ShutdownGrace)
	defer cancel()
	if err := server.Shutdown(grace); err != nil {
		return fmt.Errorf("requests were cut off: %w", err)
	}
	return nil
}

type runner struct {
	provider  sandbox.Provider
	languages map[string][]string
	admitted  chan struct{}
}

func (h *runner) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	select {
	case h.admitted <- struct{}{}:
		defer func() { <-h.admitted }()
	default:
		w.Header().Set("Retry-After", "1")
		http.Error(w, "too many requests are waiting", http.StatusTooManyRequests)
		return
	}

	var req struct{ Language, Code, Stdin string }
	body := json.NewDecoder(http.MaxBytesReader(w, r.Body, 1<<20))
	body.DisallowUnknownFields()
	if err := body.Decode(&req); err != nil {
		http.Error(w, "want up to 1 MiB of JSON with language, code and stdin: "+err.Error(), http.StatusBadRequest)
		return
	}
	args, ok := h.languages[req.Language]
	if !ok {
		http.Error(w, fmt.Sprintf("unknown language %q", req.Language), http.StatusBadRequest)
		return
	}

	// The request's context ends the command if the client goes away.
	res, err := h.provider.Run(r.Context(), sandbox.Command{
		Args:  args,
		Files: fstest.MapFS{"main": {Data: []byte(req.Code)}},
		Stdin: strings.NewReader(req.Stdin),
	})
	if err != nil { // a failure of the code, a timeout included, is not an error
		if !errors.Is(err, context.Canceled) {
			log.Print(err)
		}
		http.Error(w, "the code could not be run", http.StatusServiceUnavailable)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(10 * time.Second))
	_ = json.NewEncoder(w).Encode(res)
}
