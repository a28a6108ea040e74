package policy

import (
	"fmt"
	"slices"
	"strings"

	"github.com/sandbox/sandbox/internal/config"
)

// A Level says how much a check refuses. In text it is written "standard",
// "strict" or "none", in any letter case.
type Level int

const (
	// Standard refuses destructive and system-wide operations, and code whose
	// meaning is only known at run time. It allows the rest.
	Standard Level = iota
	// Strict refuses what Standard does, and all that is not on its lists of
	// read-only commands and pure modules.
	Strict
	// None allows everything.
	None
)

var levelNames = []string{"standard", "strict", "none"}

func (l Level) validate() error {
	if l < Standard || l > None {
		return config.Invalid("level", "%d is not Standard, Strict or None", int(l))
	}
	return nil
}

// String returns the level's name.
func (l Level) String() string {
	if l.validate() != nil {
		return fmt.Sprintf("Level(%d)", int(l))
	}
	return levelNames[l]
}

// MarshalText writes the level's name.
func (l Level) MarshalText() ([]byte, error) {
	if err := l.validate(); err != nil {
		return nil, err
	}
	return []byte(l.String()), nil
}

// UnmarshalText reads a level's name.
func (l *Level) UnmarshalText(text []byte) error {
	i := slices.Index(levelNames, strings.ToLower(strings.TrimSpace(string(text))))
	if i < 0 {
		return config.Invalid("level", "%q is not none, standard or strict", text)
	}
	*l = Level(i)
	return nil
}
