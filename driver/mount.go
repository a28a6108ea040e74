package driver

import (
	"fmt"
	"strings"
)

// A Mount shows a host file or folder to commands.
type Mount struct {
	// Source is the path on the host.
	Source string `json:"source"`
	// Target is the absolute path in the sandbox. Empty means Source.
	Target string `json:"target,omitempty"`
	// Writable lets commands change it.
	Writable bool `json:"writable,omitempty"`
}

// UnmarshalText reads the form "source[:target][:ro|:rw]".
func (m *Mount) UnmarshalText(text []byte) error {
	parts := strings.Split(string(text), ":")
	var parsed Mount
	if last := strings.ToLower(parts[len(parts)-1]); len(parts) > 1 && (last == "ro" || last == "rw") {
		parsed.Writable = last == "rw"
		parts = parts[:len(parts)-1]
	}
	if hasDriveLetter(parts) {
		parts = append([]string{parts[0] + ":" + parts[1]}, parts[2:]...)
	}
	parsed.Source = parts[0]
	if len(parts) > 1 {
		parsed.Target = parts[1]
	}
	if parsed.Source == "" || len(parts) > 2 || len(parts) == 2 && !strings.HasPrefix(parsed.Target, "/") {
		return fmt.Errorf("%q is not source[:/target][:ro|:rw]", text)
	}
	*m = parsed
	return nil
}

func hasDriveLetter(parts []string) bool {
	return len(parts) > 1 && len(parts[0]) == 1 && strings.HasPrefix(parts[1], `\`)
}
