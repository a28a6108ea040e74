package daytonaapi

import (
	"bytes"
	"context"
	"fmt"
	"mime/multipart"
	"net/http"
	"net/url"

	"github.com/sandbox/sandbox/driver"
	"github.com/sandbox/sandbox/internal/lazy"
	"github.com/sandbox/sandbox/internal/remote/httpx"
)

const opCreate = "create a sandbox"

// A Spec describes a sandbox to create. Sizes are in GiB and times in minutes.
type Spec struct {
	Name            string              `json:"name"`
	Snapshot        string              `json:"snapshot,omitempty"`
	Build           *Build              `json:"buildInfo,omitempty"`
	Target          string              `json:"target,omitempty"`
	Labels          map[string]string   `json:"labels,omitempty"`
	CPU             int64               `json:"cpu,omitempty"`
	Memory          int64               `json:"memory,omitempty"`
	Disk            int64               `json:"disk,omitempty"`
	NetworkBlockAll bool                `json:"networkBlockAll,omitempty"`
	DomainAllowList string              `json:"domainAllowList,omitempty"`
	Secrets         []map[string]string `json:"secrets,omitempty"` // each a variable and a secret's name
	AutoStop        int64               `json:"autoStopInterval"`
	AutoDelete      int64               `json:"autoDeleteInterval"` // zero means on stopping
	TTL             int64               `json:"ttlMinutes,omitempty"`
}

// A Build makes a sandbox's image.
type Build struct {
	Dockerfile string `json:"dockerfileContent"`
}

// A Sandbox is what Daytona says of one.
type Sandbox struct {
	ID              string `json:"id"`
	State           string `json:"state"`
	DesiredState    string `json:"desiredState"`
	ErrorReason     string `json:"errorReason"`
	NetworkBlockAll bool   `json:"networkBlockAll"`
	DomainAllowList string `json:"domainAllowList"`
	ToolboxProxyURL string `json:"toolboxProxyUrl"`
}

// Ping checks the key by listing at most one sandbox.
func (c *Client) Ping(ctx context.Context) error {
	var list any
	return c.do(ctx, request{op: "check the key", method: http.MethodGet, url: c.URL.String() + "/sandbox?limit=1", reply: &list})
}

// Create makes the sandbox, or finds the one that an earlier attempt made. A
// request that has begun when ctx ends is seen through until inFlight ends,
// since its sandbox must be deleted.
func (c *Client) Create(ctx, inFlight context.Context, spec Spec) (Sandbox, error) {
	r := request{op: opCreate, method: http.MethodPost, url: c.URL.String() + "/sandbox", inFlight: inFlight}
	box, err := c.sandbox(ctx, r.withJSON(spec))
	if Status(err) != http.StatusConflict {
		return box, err
	}
	if box, err = c.Get(ctx, spec.Name); err != nil {
		err = fmt.Errorf("%w: %w", &Error{Uncertain: true, op: opCreate, reason: "its name is taken", kind: driver.ErrUnavailable}, err)
	}
	return box, err
}

// Get describes the sandbox with that id or name.
func (c *Client) Get(ctx context.Context, ref string) (Sandbox, error) {
	return c.sandbox(ctx, request{op: "look up the sandbox", method: http.MethodGet, url: c.URL.String() + "/sandbox/" + ref})
}

var validID = lazy.Regexp(`^[A-Za-z0-9][A-Za-z0-9_.-]{0,127}$`)

func (c *Client) sandbox(ctx context.Context, r request) (Sandbox, error) {
	var box Sandbox
	r.reply = &box
	if err := c.do(ctx, r); err != nil {
		return Sandbox{}, err
	}
	if !validID().MatchString(box.ID) {
		return Sandbox{}, &Error{Uncertain: true, op: r.op, reason: "the reply has no valid id, so check ServerURL", kind: driver.ErrUnavailable}
	}
	box.State, box.ErrorReason = httpx.Excerpt(box.State, c.Key), httpx.Excerpt(box.ErrorReason, c.Key)
	return box, nil
}

// Delete starts the deletion of the sandbox with that id or name.
func (c *Client) Delete(ctx context.Context, ref string) error {
	return c.do(ctx, request{op: "delete the sandbox " + ref, method: http.MethodDelete, url: c.URL.String() + "/sandbox/" + ref})
}

// A Toolbox calls the daemon inside one sandbox.
type Toolbox struct {
	client *Client
	url    string
}

// Toolbox returns the toolbox of box, if its address is fit to be sent the key.
func (c *Client) Toolbox(ctx context.Context, box Sandbox) (*Toolbox, error) {
	const op = "find the toolbox"
	proxy := struct {
		URL string `json:"url"`
	}{box.ToolboxProxyURL}
	if proxy.URL == "" {
		r := request{op: op, method: http.MethodGet, url: c.URL.String() + "/sandbox/" + box.ID + "/toolbox-proxy-url", reply: &proxy}
		if err := c.do(ctx, r); err != nil {
			return nil, err
		}
	}
	u, err := httpx.ParseURL(proxy.URL)
	if err == nil && u.Scheme == "http" && c.URL.Scheme != "http" {
		err = fmt.Errorf("an https server named the plain HTTP address %s", u.Host)
	}
	if err != nil {
		return nil, &Error{op: op, reason: httpx.Excerpt(err.Error(), c.Key), kind: driver.ErrUnavailable}
	}
	return &Toolbox{c, u.String() + "/" + url.PathEscape(box.ID)}, nil
}

// An Execution is text for the sandbox's shell.
type Execution struct {
	Command string `json:"command"`
	Dir     string `json:"cwd,omitempty"`
	// Timeout is the seconds after which its process group is killed. Zero means
	// never, and is sent, because the documented default is 10.
	Timeout int `json:"timeout"`
}

// Execute runs e, perhaps more than once, and returns its merged output. It
// reads a reply of up to limit bytes.
func (t *Toolbox) Execute(ctx context.Context, e Execution, limit int64) (string, error) {
	var reply struct {
		Result string `json:"result"`
	}
	r := request{op: "execute", method: http.MethodPost, url: t.url + "/process/execute", reply: &reply, maxReply: limit}
	err := t.client.do(ctx, r.withJSON(e))
	return reply.Result, err
}

// Upload writes a file, making its parents.
func (t *Toolbox) Upload(ctx context.Context, path string, data []byte) error {
	body := bytes.NewBuffer(make([]byte, 0, len(data)+1024))
	form := multipart.NewWriter(body) // writing to a buffer cannot fail
	_ = form.WriteField("files[0].path", path)
	file, _ := form.CreateFormFile("files[0].file", "data")
	_, _ = file.Write(data)
	_ = form.Close()
	return t.client.do(ctx, request{
		op: "upload", method: http.MethodPost, url: t.url + "/files/bulk-upload",
		contentType: form.FormDataContentType(), body: body.Bytes(),
	})
}
