package main

import (
	"context"
	"errors"
	"io"
	"sync/atomic"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"
)

// lastReplies is how long calls get to finish once the input has ended.
const lastReplies = 3 * time.Second

// A stdioTransport is the SDK's, except that it answers what it has read before
// it reports the end of input. Requests that are piped in would get no reply.
type stdioTransport struct{}

func (stdioTransport) Connect(ctx context.Context) (mcp.Connection, error) {
	conn, err := new(mcp.StdioTransport).Connect(ctx)
	if err != nil {
		return nil, err
	}
	return &drainingConn{Connection: conn}, nil
}

type drainingConn struct {
	mcp.Connection
	unanswered atomic.Int64
}

func (c *drainingConn) Read(ctx context.Context) (jsonrpc.Message, error) {
	message, err := c.Connection.Read(ctx)
	if req, ok := message.(*jsonrpc.Request); ok && req.IsCall() {
		c.unanswered.Add(1)
	}
	for began := time.Now(); errors.Is(err, io.EOF) && c.unanswered.Load() > 0 && time.Since(began) < lastReplies; {
		time.Sleep(10 * time.Millisecond)
	}
	return message, err
}

func (c *drainingConn) Write(ctx context.Context, message jsonrpc.Message) error {
	if _, ok := message.(*jsonrpc.Response); ok {
		defer c.unanswered.Add(-1)
	}
	return c.Connection.Write(ctx, message)
}
