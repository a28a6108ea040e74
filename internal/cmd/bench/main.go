//go:build linux

// Bench measures /bin/true in a local sandbox beside os/exec and bubblewrap. Run
// it as an ordinary user on an idle machine. It exits with 1 if a target is
// missed.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/exec"
	"runtime"
	"runtime/debug"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/internal/testenv/census"
)

const (
	program = "/bin/true"
	apart   = 20 * time.Millisecond
	rounds  = 5 // each contender runs once a round, so that all share the machine's moods
)

var (
	spec = flag.String("provider", "local?isolation=namespaces", "the provider to measure")
	runs = flag.Int("runs", 1000, "back-to-back runs of each contender; a fifth as many are spaced out")
)

type contender struct {
	name  string
	pause time.Duration
	run   func() error
	times []time.Duration
}

func (c *contender) round() {
	n := *runs / rounds
	if c.pause > 0 {
		n /= 5
	}
	time.Sleep(100 * time.Millisecond) // for the kernel to finish with the last contender
	for range max(n, 1) {
		time.Sleep(c.pause)
		start := time.Now()
		check(c.run())
		c.times = append(c.times, time.Since(start))
	}
}

func (c *contender) percentile(p int) float64 {
	slices.Sort(c.times)
	return c.times[len(c.times)*p/100].Seconds() * 1000
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func in(p sandbox.Provider) func() error {
	return func() error {
		res, err := p.Run(context.Background(), sandbox.Exec(program))
		return errors.Join(err, res.Err())
	}
}

func direct(args ...string) func() error {
	return func() error { return exec.Command(args[0], args[1:]...).Run() }
}

func main() {
	flag.Parse()
	start := time.Now()
	p, err := sandbox.Open(*spec)
	check(err)
	fmt.Printf("isolation %s, uid %d, %d cores; Open took %v\n", p.Isolation(), os.Geteuid(), runtime.NumCPU(), time.Since(start).Round(100*time.Microsecond))
	time.Sleep(100 * time.Millisecond)
	processes, memory := census.Descendants()
	fmt.Printf("idle: %d processes, %.1f MiB of their own memory\n\n", processes, float64(memory)/(1<<20))
	s, err := sandbox.NewSession(context.Background(), p)
	check(err)

	var (
		plain      = &contender{name: "os/exec", run: direct(program)}
		plainApart = &contender{name: "os/exec, 20 ms apart", pause: apart, run: plain.run}
		fresh      = &contender{name: "fresh sandbox", run: in(p)}
		freshApart = &contender{name: "fresh sandbox, 20 ms apart", pause: apart, run: fresh.run}
		session    = &contender{name: "session", run: in(s)}
		largeHeap  = &contender{name: "fresh sandbox, 2 GiB heap", run: fresh.run}
		bubblewrap = &contender{name: "bwrap --unshare-all", run: direct("bwrap", "--unshare-all", "--ro-bind", "/usr", "/usr",
			"--ro-bind-try", "/bin", "/bin", "--ro-bind-try", "/lib", "/lib", "--ro-bind-try", "/lib64", "/lib64",
			"--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp", program)}
		small = []*contender{plain, bubblewrap, session, plainApart, freshApart, fresh}
	)
	for range rounds {
		for _, c := range small {
			c.round()
		}
		heap := make([]byte, 2<<30)
		for i := 0; i < len(heap); i += 4096 {
			heap[i] = 1
		}
		largeHeap.round()
		runtime.KeepAlive(heap)
		debug.FreeOSMemory()
	}
	fmt.Printf("%-30s %10s %10s\n", "", "median ms", "p99 ms")
	for _, c := range append(small, largeHeap) {
		fmt.Printf("%-30s %10.2f %10.2f\n", c.name, c.percentile(50), c.percentile(99))
	}
	fmt.Println()
	met := true
	for _, target := range []struct {
		ours, peer *contender
		most       float64
	}{{fresh, bubblewrap, 0.5}, {freshApart, plainApart, 2}, {session, plain, 2}, {largeHeap, fresh, 1.3}} {
		ratio, verdict := target.ours.percentile(50)/target.peer.percentile(50), "met"
		if ratio > target.most {
			met, verdict = false, "MISSED"
		}
		fmt.Printf("%-52s %.2f (at most %.1f: %s)\n", target.ours.name+" / "+target.peer.name, ratio, target.most, verdict)
	}
	fmt.Println()
	for _, callers := range []int{1, 8, 64} {
		fmt.Printf("%2d callers: %.0f runs a second\n", callers, throughput(callers, fresh.run))
	}
	check(p.Close())
	if !met {
		os.Exit(1)
	}
}

func throughput(callers int, run func() error) float64 {
	var started atomic.Int64
	var all sync.WaitGroup
	start := time.Now()
	for range callers {
		all.Go(func() {
			for started.Add(1) <= int64(*runs) {
				check(run())
			}
		})
	}
	all.Wait()
	return float64(*runs) / time.Since(start).Seconds()
}
