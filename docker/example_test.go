package docker_test

import (
	"context"
	"encoding/json"
	"fmt"
	"log"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/docker"
)

func ExampleNew() {
	p, err := docker.New(docker.Config{Image: "ruby:3.4-alpine", Memory: 256 << 20, Warm: 2})
	if err != nil {
		log.Print(err)
		return
	}
	defer p.Close()

	res, err := p.Run(context.Background(), sandbox.Exec("ruby", "-e", "puts 6 * 7"))
	fmt.Println(res.Stdout, err)
}

func ExampleConfig() {
	var cfg docker.Config
	err := json.Unmarshal([]byte(`{"image": "python:3-slim", "memory": "1GiB", "timeout": "2m", "mounts": ["/srv/data:/data"]}`), &cfg)
	fmt.Println(cfg.Image, cfg.Memory, cfg.Timeout, cfg.Mounts[0].Target, err)
	// Output: python:3-slim 1073741824 2m0s /data <nil>
}
