package sandboxtest

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/sandbox/sandbox"
)

// limitCases are about Command.Limits. Each command stays small even if its limit
// does not hold.
var limitCases = []testCase{
	{name: "CPULimitHolds", run: func(c *check) {
		if res, ok := c.limited(sandbox.Limits{CPU: time.Second}, "while :; do :; done"); ok {
			c.failedAt(res, sandbox.ReasonCPU, c.abilities().CPU)
		}
	}},
	{name: "MemoryLimitHolds", run: func(c *check) {
		const script = `x=$(head -c 48000000 /dev/zero | tr '\0' x); sleep 0.5`
		if res, ok := c.limited(sandbox.Limits{Memory: 24 << 20}, script); ok {
			c.failedAt(res, sandbox.ReasonMemory, c.abilities().PeakMemory)
		}
	}},
	{name: "FileSizeLimitHoldsForThatCommandOnly", run: func(c *check) {
		const script = "head -c 2000000 /dev/zero > big"
		if res, ok := c.limited(sandbox.Limits{FileSize: 1 << 20}, script); ok {
			c.failedAt(res, sandbox.ReasonFileSize, false)
			c.sh(script)
		}
	}},
	{name: "ProcessLimitHolds", run: func(c *check) {
		if res, ok := c.limited(sandbox.Limits{Processes: 8}, "for i in $(seq 24); do sleep 3 & done; wait"); ok {
			c.failedAt(res, sandbox.ReasonProcesses, false)
		}
	}},
	{name: "StackLimitIsSet", run: func(c *check) {
		if res, ok := c.limited(sandbox.Limits{Stack: 2 << 20}, "ulimit -s"); ok {
			c.equal("the stack in KiB", res.Stdout, "2048\n")
		}
	}},
	{name: "LimitAboveTheProvidersIsInvalid", run: func(c *check) {
		cmd := sandbox.Exec("echo", "ran")
		cmd.Limits.Memory = 1 << 60
		res, err := c.runner(cmd)
		if !errors.Is(err, errors.ErrUnsupported) {
			c.is(err, sandbox.ErrInvalid)
		}
		c.equal("stdout", res.Stdout, "")
	}},
	{name: "OutputLimitEndsAFlood", run: func(c *check) {
		m := marker()
		cmd := sandbox.Shell("sleep " + m + " & seq 100000; sleep " + m)
		cmd.Limits.Output, cmd.Timeout = 1000, c.patience
		res := c.run(cmd)
		c.that(res.Reason == sandbox.ReasonOutput && res.ExitCode > 0 && len(res.Stdout) == 1000 && res.Truncated,
			"got the reason %v, exit code %d and %d bytes", res.Reason, res.ExitCode, len(res.Stdout))
		c.gone(m)
		cmd.Args, cmd.Limits.Output = sandbox.Shell("printf abc; printf de >&2").Args, 5
		c.equal("stdout exactly at the limit", c.output(cmd), "abc")
	}},
	{name: "UsageIsMeasuredWhereClaimed", run: func(c *check) {
		// The loop takes several ticks, since a backend may round user and system time
		// down to 10 ms each.
		res := c.run(sandbox.Shell(`x=$(seq 300000); i=0; while [ $i -lt 60000 ]; do i=$((i + 1)); done; sleep 0.2`))
		c.that(!c.abilities().CPU || res.Usage.CPU > 0, "no CPU time in %+v", res.Usage)
		c.that(!c.abilities().PeakMemory || res.Usage.PeakMemory > 0, "no peak memory in %+v", res.Usage)
	}},
}

// limited runs a script under limits, and reports whether the backend took them.
// One that has limits may still refuse a kind that it cannot enforce.
func (c *check) limited(limits sandbox.Limits, script string) (sandbox.Result, bool) {
	c.Helper()
	cmd := sandbox.Shell(script)
	cmd.Limits, cmd.Timeout = limits, 2*c.patience
	res, err := c.runner(cmd)
	claimed := c.abilities().Limits
	if claimed && errors.Is(err, errors.ErrUnsupported) {
		c.that(strings.Contains(strings.ToLower(fmt.Sprint(err)), "limit"), "the refusal %q does not name the limit", err)
		return res, false
	}
	return res, !c.refused(claimed, err)
}

// failedAt checks that a limit ended a command. A backend that does not measure
// the resource may know only that the command failed.
func (c *check) failedAt(res sandbox.Result, reason sandbox.Reason, measured bool) {
	c.Helper()
	plain := res.Reason == sandbox.ReasonExit || res.Reason == sandbox.ReasonSignal
	c.that(res.ExitCode > 0 && (res.Reason == reason || plain && !measured),
		"got exit code %d and the reason %v, want the limit on %v", res.ExitCode, res.Reason, reason)
}
