package lookahead

import (
	"os"

	"github.com/sandbox/sandbox/cmd/sandbox/internal/headstart"
	"github.com/sandbox/sandbox/internal/local/hostview"
)

func init() {
	if headstart.IsRun() {
		hostview.LookAhead(os.Getenv("PATH"))
	}
}
