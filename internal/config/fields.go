// Package config reads and prints the Config structs of all backends, so that
// a spec string, JSON, YAML and TOML mean the same everywhere.
//
// A field's key is its json tag; a field tagged json:"-" has no key. The tag
// config:"size" marks a number of bytes, and config:"secret" a value that must
// appear in no error and no printed form. A field may be a string, a bool, a
// number, a time.Duration, an encoding.TextUnmarshaler, a struct, a pointer to
// or a slice of those, or a map from string to string.
package config

import (
	"fmt"
	"math"
	"reflect"
	"strings"
	"time"

	"github.com/sandbox/sandbox/driver"
)

var durationType = reflect.TypeFor[time.Duration]()

type field struct {
	name, key    string
	size, secret bool
	value        reflect.Value
}

func fieldsOf(v reflect.Value) []field {
	var fields []field
	for i := range v.NumField() {
		sf := v.Type().Field(i)
		key, _, _ := strings.Cut(sf.Tag.Get("json"), ",")
		if key == "-" || !sf.IsExported() {
			continue
		}
		if key == "" {
			key = strings.ToLower(sf.Name)
		}
		kind := sf.Tag.Get("config")
		fields = append(fields, field{sf.Name, key, kind == "size", kind == "secret", v.Field(i)})
	}
	return fields
}

var separators = strings.NewReplacer("_", "", "-", "", " ", "")

// fold makes max_output, max-output and MaxOutput the same key.
func fold(key string) string {
	return separators.Replace(strings.ToLower(strings.TrimSpace(key)))
}

// Invalid returns the error for a bad value of the named field.
func Invalid(name, format string, args ...any) error {
	return fmt.Errorf("%w %s: %w", driver.ErrInvalid, name, fmt.Errorf(format, args...))
}

// Validate refuses what no backend accepts in the struct cfg: negative numbers,
// NUL in a string, and a duration so short that its unit was surely forgotten.
func Validate(cfg any) error {
	for _, f := range fieldsOf(reflect.Indirect(reflect.ValueOf(cfg))) {
		v, name := f.value, fmt.Sprintf("%s (%s)", f.name, f.key)
		switch {
		case v.CanInt() && v.Int() < 0, v.CanFloat() && v.Float() < 0:
			return Invalid(name, "%v is negative; sandbox.Unlimited lifts a limit", v)
		case v.CanFloat() && (math.IsNaN(v.Float()) || math.IsInf(v.Float(), 0)):
			return Invalid(name, "%v is not a finite number", v)
		case v.Type() == durationType && v.Int() > 0 && v.Int() < int64(time.Millisecond):
			return Invalid(name, "%v is under a millisecond; is its unit missing?", v)
		case v.Kind() == reflect.String && strings.ContainsRune(v.String(), 0):
			return Invalid(name, "holds a NUL byte")
		}
	}
	return nil
}
