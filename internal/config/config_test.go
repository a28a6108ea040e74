package config

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandbox/sandbox/driver"
)

type sample struct {
	Name    string            `json:"name"`
	Token   string            `json:"token" config:"secret"`
	Wait    time.Duration     `json:"wait"`
	MaxSize int64             `json:"max_size" config:"size"`
	Count   int               `json:"count"`
	Share   float64           `json:"share"`
	On      bool              `json:"on"`
	List    []string          `json:"list"`
	Labels  map[string]string `json:"labels"`
	Mounts  []driver.Mount    `json:"mounts"`
	Hook    func()            `json:"-"`
}

func fromSpec(spec string) (cfg sample, err error) {
	_, settings, err := ParseSpec(spec)
	if err == nil {
		err = Decode(&cfg, settings)
	}
	return cfg, err
}

func TestSizes(t *testing.T) {
	for want, texts := range map[int64][]string{
		256 << 20: {"256m", "256M", "256MB", "256 mb", "256MiB", "256Mi", " 256m ", "256\u00a0MB", "268435456", "268_435_456", "0.25g", "+256m"},
		3 << 29:   {"1.5GiB", "1.5g"},
		100:       {"100", "100b", "100 bytes", "100.0", "0100"},
		Unlimited: {"unlimited", "None", "off"},
	} {
		for _, text := range texts {
			got, err := ParseSize(text)
			require.NoError(t, err, text)
			assert.Equal(t, want, got, text)
		}
	}
	for _, text := range []string{"", "m", "-1", "1,5g", "1,000", "1.5", "1g2m", "1x", "1e3", "0x10", "9999999999t", "1 000", "NaN"} {
		_, err := ParseSize(text)
		assert.Error(t, err, text)
	}
}

func TestDurations(t *testing.T) {
	for want, texts := range map[time.Duration][]string{
		30 * time.Second:        {"30", "30s", "30S", "30 sec", "30 seconds", "0.5m", "30000ms"},
		1500 * time.Millisecond: {"1.5", "1.5s", "1s500ms"},
		90 * time.Minute:        {"1h30m", "1h 30min", "1.5 hours"},
	} {
		for _, text := range texts {
			got, err := ParseDuration(text)
			require.NoError(t, err, text)
			assert.Equal(t, want, got, text)
		}
	}
	for _, text := range []string{"", "-5s", "1m30", "soon", "1:30", "1,5s", "30000000000", "0.0000000001"} {
		_, err := ParseDuration(text)
		assert.Error(t, err, text)
	}
}

func TestSpecsAreReadAsPeopleWriteThem(t *testing.T) {
	want := sample{
		Name: "a+b c&d", Wait: time.Second, MaxSize: 1 << 10, Share: 0.5, On: true, List: []string{"x", "y,z"},
		Labels: map[string]string{"k": "v:1"}, Mounts: []driver.Mount{{Source: "/a"}, {Source: "/b", Target: "/c", Writable: true}},
	}
	for _, spec := range []string{
		"p?name=a+b%20c%26d&wait=1&max_size=1k&share=0.5&on=true&list=x,y%2Cz&labels=k:v:1&mounts=/a,/b:/c:rw",
		"\ufeff\"P? NAME='a+b c%26d' & Wait = 1s &MaxSize=1KB&share=.5&on&list=x&LIST=y%2Cz&labels=k=v:1&mounts=/a:RO&mounts=/b:/c:rw&\"\r\n",
	} {
		got, err := fromSpec(spec)
		require.NoError(t, err)
		assert.Equal(t, want, got)
	}
}

func TestBadSpecsNameTheCauseButNoSecret(t *testing.T) {
	for spec, want := range map[string]string{
		"":                               "names no provider",
		"p&token=hunter2":                "question mark",
		"p?tokn=hunter2":                 `unknown key "tokn"; the keys are count, labels`,
		"p?token:hunter2":                "unknown key",
		"p?token=hunter2%":               "percent sign",
		"p?token=hunter2&token=hunter2":  "token: want one string",
		"p?token=hunter2&wait=-1":        "wait: \"-1\" is negative",
		"p?max_size=1k&max-size=2k":      "max_size: given twice",
		"p?count=":                       "count: has no value",
		"p?count=1.5":                    "whole number",
		"p?on=maybe":                     "neither true nor false",
		"p?share=inf":                    "share:",
		"p?hook=x":                       "unknown key",
		"p?mounts=/a:b":                  "source[:/target]",
		"p?labels=bare":                  "name:value",
		"p?token=" + redacted + "&on=on": "placeholder",
	} {
		_, err := fromSpec(spec)
		require.ErrorIs(t, err, driver.ErrInvalid, spec)
		assert.ErrorContains(t, err, want)
		assert.NotContains(t, err.Error(), "hunter2")
	}
}

func TestDecodeKeepsWhatItDoesNotNameAndAllAfterAnError(t *testing.T) {
	cfg := sample{Name: "kept", Count: 1}
	require.NoError(t, JSON(&cfg, []byte(`{"count": 2e1, "wait": null}`)))
	require.Error(t, JSON(&cfg, []byte(`{"count": 3, "wait": "x"}`)))
	assert.Equal(t, sample{Name: "kept", Count: 20}, cfg)
}

func TestPrintedConfigReadsBackAndHasNoSecret(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 500 {
		cfg := sample{
			Wait: time.Duration(random.Int64() >> random.IntN(63)), MaxSize: random.Int64N(1<<20) << random.IntN(43),
			Count: random.IntN(100), Share: random.Float64(), Mounts: []driver.Mount{{Source: "/a:b", Writable: random.IntN(2) == 0}},
		}
		text, err := MarshalJSON(cfg)
		require.NoError(t, err)
		var got sample
		require.NoError(t, JSON(&got, text))
		require.Equal(t, cfg, got)
	}
	assert.NotContains(t, String(sample{Token: "hunter2", Name: "https://user:hunter2@example.com"}), "hunter2")
}

func TestValidate(t *testing.T) {
	require.NoError(t, Validate(sample{Wait: Unlimited}))
	for want, cfg := range map[string]sample{
		"MaxSize (max_size): -1 is negative": {MaxSize: -1},
		"Wait (wait): 30ns is under":         {Wait: 30},
		"Name (name): holds a NUL":           {Name: "\x00"},
	} {
		assert.ErrorContains(t, Validate(cfg), want)
	}
}

func FuzzSpec(f *testing.F) {
	f.Add("p?name=a%20b&wait=1m30s&max_size=1.5g&on&list=x,y&labels=k:v&mounts=/a:/b:rw&share=2")
	f.Fuzz(func(t *testing.T, spec string) {
		cfg, err := fromSpec(spec)
		if err != nil {
			require.ErrorIs(t, err, driver.ErrInvalid)
			return
		}
		require.GreaterOrEqual(t, min(int64(cfg.Wait), cfg.MaxSize, int64(cfg.Count)), int64(0))
		text, err := MarshalJSON(cfg)
		require.NoError(t, err)
		require.True(t, json.Valid(text))
	})
}

func FuzzQuantities(f *testing.F) {
	f.Add("1.5 GiB")
	f.Add("1h30m")
	f.Fuzz(func(t *testing.T, text string) {
		if size, err := ParseSize(text); err == nil {
			again, err := ParseSize(FormatSize(size))
			require.NoError(t, err)
			require.Equal(t, size, again)
		}
		if d, err := ParseDuration(text); err == nil {
			again, err := ParseDuration(fmt.Sprint(d))
			require.NoError(t, err)
			require.Equal(t, d, again)
		}
	})
}
