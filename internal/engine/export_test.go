//go:build unix

package engine

// NewPortable returns the engine that macOS gets, on any Unix.
func NewPortable(cfg Config) (*Engine, error) {
	s, err := newSettings(cfg)
	if err != nil {
		return nil, err
	}
	m, err := newPortable(s, Process)
	return &Engine{settings: s, level: Process, maker: m}, err
}
