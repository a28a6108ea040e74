package luaworker

import (
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"sync"
	"time"
)

const (
	samplePeriod = 5 * time.Millisecond
	// slack is room for garbage and for Go's own structures.
	slack = 8 << 20
	// maxGrowth is how much memory an idle worker may have gained.
	maxGrowth = 32 << 20
)

// A meter holds scripts to a limit on the memory that they have in use. golua's
// own quota will not do: it counts garbage, misses much else, and panics.
type meter struct {
	limit int64
	idle  reading

	mu      sync.Mutex
	samples []metrics.Sample
}

type reading struct {
	live     int64 // reachable at the last collection, and stacks
	resident int64
}

func newMeter(limit int64) *meter {
	m := &meter{limit: limit, samples: []metrics.Sample{
		{Name: "/gc/heap/live:bytes"},
		{Name: "/memory/classes/heap/stacks:bytes"},
		{Name: "/memory/classes/total:bytes"},
		{Name: "/memory/classes/heap/released:bytes"},
	}}
	runtime.GC()
	m.idle = m.read()
	debug.SetGCPercent(200)
	if limit < 1<<60 {
		// Collections come often near the limit, which keeps readings fresh.
		debug.SetMemoryLimit(m.idle.resident + limit + limit/4 + slack)
	}
	return m
}

func (m *meter) read() reading {
	metrics.Read(m.samples)
	value := func(i int) int64 { return int64(m.samples[i].Value.Uint64()) }
	return reading{live: value(0) + value(1), resident: value(2) - value(3)}
}

func (m *meter) exceeded() bool {
	over := func() bool { return m.read().live-m.idle.live > m.limit }
	if !over() {
		return false
	}
	// The reading may be stale, or count garbage made during the collection.
	runtime.GC()
	return over()
}

// watch calls breach if a sample is over the limit. stop takes the last sample.
func (m *meter) watch(breach func()) (stop func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	stopped := false
	var timer *time.Timer
	timer = time.AfterFunc(samplePeriod, func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		if stopped {
			return
		}
		if m.exceeded() {
			breach()
		}
		timer.Reset(samplePeriod)
	})
	return func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		stopped = true
		timer.Stop()
		if m.exceeded() {
			breach()
		}
	}
}

// bloated reports whether the worker holds too much to be kept.
func (m *meter) bloated() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.read().resident-m.idle.resident > maxGrowth
}
