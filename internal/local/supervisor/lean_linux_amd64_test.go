package supervisor

import (
	"slices"
	"testing"
)

func TestOnlyAnonymousMemoryAndTheCLibraryAreLeftOutOfForks(t *testing.T) {
	for name, want := range map[string]bool{
		"":                           true,
		"    [anon: Go: page alloc]": true,
		"    /usr/lib/libc.so.6":     true,
		"    /srv/my app":            false,
		"    /srv/libc.so.6/app":     false,
		"    /srv/app (deleted)":     false,
		"    /srv/ ":                 false,
		"    /usr/lib/libstd.so":     false,
		"    [stack]":                false,
		"    [heap]":                 true,
	} {
		got, parsed := parseMapping("1000-3000 rw-p 00000000 00:00 0 " + name)
		if ok := dispensable(parsed); ok != want || got != (span{0x1000, 0x3000}) {
			t.Errorf("%q: got %x, %t; want %t", name, got, ok, want)
		}
	}
}

func TestOnlyAdjacentSpansAreJoined(t *testing.T) {
	var got []span
	for _, s := range []span{{1, 2}, {2, 4}, {5, 6}, {6, 7}} {
		got = join(got, s)
	}
	if want := []span{{1, 4}, {5, 7}}; !slices.Equal(got, want) {
		t.Errorf("got %v; want %v", got, want)
	}
}
