package config

import (
	"fmt"
	"math"
	"math/big"
	"strconv"
	"strings"
	"time"

	"github.com/sandbox/sandbox/internal/lazy"
)

// Unlimited lifts a limit. It is the value of sandbox.Unlimited.
const Unlimited = math.MaxInt64

var (
	quantity = lazy.Regexp(`^(\d+(?:_\d+)*(?:\.\d*)?|\.\d+)[\s\p{Zs}]*(\pL*)[\s\p{Zs}]*`)

	sizeUnits = units(map[int64]string{
		1:       "b byte bytes",
		1 << 10: "k kb ki kib",
		1 << 20: "m mb mi mib",
		1 << 30: "g gb gi gib",
		1 << 40: "t tb ti tib",
	})
	timeUnits = units(map[int64]string{
		int64(time.Nanosecond):  "ns",
		int64(time.Microsecond): "us µs μs",
		int64(time.Millisecond): "ms msec millisecond milliseconds",
		int64(time.Second):      "s sec secs second seconds",
		int64(time.Minute):      "m min mins minute minutes",
		int64(time.Hour):        "h hr hrs hour hours",
		int64(24 * time.Hour):   "d day days",
	})
)

func units(names map[int64]string) map[string]int64 {
	byName := map[string]int64{}
	for factor, list := range names {
		for name := range strings.FieldsSeq(list) {
			byName[name] = factor
		}
	}
	return byName
}

// ParseSize reads a size such as 256m, 256MB or 1.5GiB. Every unit is a power
// of 1024, as in Docker, and a bare number is bytes.
func ParseSize(text string) (int64, error) {
	return parseQuantity(text, sizeUnits, 1, false, "a size such as 256m or 1.5GiB")
}

// ParseDuration reads a duration such as 30s, 1h30m or 2 min. A bare number is
// seconds.
func ParseDuration(text string) (time.Duration, error) {
	n, err := parseQuantity(text, timeUnits, int64(time.Second), true, "a duration such as 30s or 2m")
	return time.Duration(n), err
}

func parseCount(text string) (int64, error) {
	return parseQuantity(text, nil, 1, false, "a whole number")
}

// parseQuantity reads a number and a unit or, if compound, a sum of them.
func parseQuantity(text string, units map[string]int64, bare int64, compound bool, want string) (int64, error) {
	rest := strings.TrimPrefix(strings.ToLower(strings.TrimSpace(text)), "+")
	switch {
	case rest == "unlimited" || rest == "none" || rest == "off":
		return Unlimited, nil
	case strings.HasPrefix(rest, "-"):
		return 0, fmt.Errorf("%q is negative; write unlimited to lift a limit", text)
	case len(rest) > 64:
		return 0, fmt.Errorf("%.20q... is not %s", text, want)
	}
	malformed := fmt.Errorf("%q is not %s", text, want)
	sum := new(big.Rat)
	for first := true; first || rest != ""; first = false {
		m := quantity().FindStringSubmatch(rest)
		if m == nil || !first && !compound {
			return 0, malformed
		}
		rest = rest[len(m[0]):]
		factor, known := units[m[2]]
		if m[2] == "" && first && rest == "" {
			factor, known = bare, true
		}
		n, isNumber := new(big.Rat).SetString(strings.ReplaceAll(m[1], "_", ""))
		if !known || !isNumber || factor == 1 && !n.IsInt() {
			return 0, malformed
		}
		sum.Add(sum, n.Mul(n, big.NewRat(factor, 1)))
	}
	whole := new(big.Int).Quo(sum.Num(), sum.Denom())
	if !whole.IsInt64() {
		return 0, fmt.Errorf("%q is too large; write unlimited to lift a limit", text)
	}
	if whole.Sign() == 0 && sum.Sign() != 0 {
		return 0, fmt.Errorf("%q is too small", text)
	}
	return whole.Int64(), nil
}

// FormatSize writes a size exactly, in the largest unit that divides it.
func FormatSize(n int64) string {
	if n == Unlimited {
		return "unlimited"
	}
	unit := ""
	for _, next := range []string{"KiB", "MiB", "GiB", "TiB"} {
		if n == 0 || n%1024 != 0 {
			break
		}
		n, unit = n/1024, next
	}
	return strconv.FormatInt(n, 10) + unit
}

func parseBool(text string) (bool, error) {
	switch strings.ToLower(text) {
	case "true", "on", "yes", "y", "1":
		return true, nil
	case "false", "off", "no", "n", "0", "none":
		return false, nil
	}
	return false, fmt.Errorf("%q is neither true nor false", text)
}
