package docker

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/containerd/errdefs"
	"github.com/moby/moby/client"
	"golang.org/x/sync/singleflight"

	"github.com/sandbox/sandbox/driver"
	"github.com/sandbox/sandbox/internal/dockercli"
)

// How long a daemon may take before it counts as lost.
const (
	answerLimit = 30 * time.Second // to answer New, kill or remove
	startLimit  = 2 * time.Minute  // to start a container
)

// An engine is the driver: one provider's use of one daemon.
type engine struct {
	cfg Config
	api *client.Client
	id  string // labels this provider's containers

	life       context.Context // ends at Close
	end        context.CancelFunc
	background sync.WaitGroup
	littered   atomic.Bool // a removal failed

	image    atomic.Pointer[image]
	fetching singleflight.Group
	warm     chan *box
}

func newEngine(cfg Config) (*engine, error) {
	cfg, err := cfg.settled()
	if err != nil {
		return nil, err
	}
	e := &engine{cfg: cfg, id: rand.Text(), warm: make(chan *box)}
	if err := e.connect(); err != nil {
		return nil, err
	}
	if err := e.check(); err != nil {
		_ = e.api.Close()
		return nil, err
	}
	e.life, e.end = context.WithCancel(context.Background())
	e.background.Go(e.reapOrphans)
	for range cfg.Warm {
		e.background.Go(e.keepWarm)
	}
	return e, nil
}

func (e *engine) connect() error {
	endpoint, err := dockercli.Find(e.cfg.Host)
	if err != nil {
		return err
	}
	transport := &http.Transport{
		TLSClientConfig: endpoint.TLS, MaxIdleConnsPerHost: 16, IdleConnTimeout: 30 * time.Second,
		// No HTTP/2: it cannot be hijacked, and offering it makes the client assume TLS.
		TLSNextProto: map[string]func(string, *tls.Conn) http.RoundTripper{},
	}
	e.api, err = client.New(
		client.WithHTTPClient(&http.Client{Transport: transport, CheckRedirect: client.CheckRedirect}),
		client.WithHost(endpoint.Host),
		client.WithAPIVersionFromEnv(),
	)
	if err != nil {
		return fmt.Errorf("%w docker settings: %w", driver.ErrInvalid, err)
	}
	return nil
}

func (e *engine) check() error {
	ctx, cancel := context.WithTimeout(context.Background(), answerLimit)
	defer cancel()
	if err := e.Ping(ctx); err != nil {
		return err
	}
	reply, err := e.api.Info(ctx, client.InfoOptions{})
	if err != nil {
		return e.failure("ask what the daemon can enforce", err)
	}
	return e.cfg.enforceable(reply.Info)
}

func (e *engine) Ping(ctx context.Context) error {
	_, err := e.api.Ping(ctx, client.PingOptions{NegotiateAPIVersion: true})
	return e.failure("reach the daemon", err)
}

func (e *engine) Close() (err error) {
	e.end()
	e.background.Wait()
	if e.littered.Load() {
		ctx, cancel := context.WithTimeout(context.Background(), answerLimit)
		defer cancel()
		err = e.sweep(ctx, providerLabel+"="+e.id, nil)
	}
	_ = e.api.Close()
	return err
}

// failure gives an error of the client its sentinel. It hides the chain, where a
// missing socket would pass for a missing file and a limit of ours for the end
// of the caller's context.
func (e *engine) failure(doing string, err error) error {
	kind, hint := driver.ErrUnavailable, ""
	switch {
	case err == nil:
		return nil
	case client.IsErrConnectionFailed(err) && strings.Contains(err.Error(), "permission denied"):
		kind, hint = driver.ErrDenied, "; add this user to the socket's group, or use a rootless daemon"
	case errdefs.IsUnauthorized(err), errdefs.IsPermissionDenied(err):
		kind = driver.ErrDenied
	case errors.Is(err, context.DeadlineExceeded):
		hint = "; no answer from " + e.api.DaemonHost()
	}
	return fmt.Errorf("%w: docker: %s: %s%s", kind, doing, err.Error(), hint)
}
