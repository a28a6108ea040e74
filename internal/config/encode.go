package config

import (
	"encoding/json"
	"fmt"
	"net/url"
	"reflect"
	"time"
)

const redacted = "[redacted]"

// MarshalJSON is the body of a Config's MarshalJSON. It writes the fields that
// are set, in the forms that JSON reads back, but for secrets and the
// credentials in a URL.
func MarshalJSON(cfg any) ([]byte, error) {
	return json.Marshal(encode(reflect.ValueOf(cfg), false))
}

// String is the body of the String and GoString methods of a Config that has
// secrets.
func String(cfg any) string {
	text, err := MarshalJSON(cfg)
	if err != nil {
		return fmt.Sprintf("%T{%v}", cfg, err)
	}
	return fmt.Sprintf("%T%s", cfg, text)
}

func encode(v reflect.Value, size bool) any {
	v = reflect.Indirect(v)
	switch {
	case v.Kind() == reflect.Struct:
		table := map[string]any{}
		for _, f := range fieldsOf(v) {
			switch {
			case f.value.IsZero():
			case f.secret:
				table[f.key] = redacted
			default:
				table[f.key] = encode(f.value, f.size)
			}
		}
		return table
	case v.CanInt() && v.Int() == Unlimited, v.CanFloat() && v.Float() >= Unlimited:
		return "unlimited"
	case v.Type() == durationType:
		return time.Duration(v.Int()).String()
	case size && v.CanInt():
		return FormatSize(v.Int())
	case v.Kind() == reflect.String:
		if u, err := url.Parse(v.String()); err == nil && u.User != nil {
			return u.Redacted()
		}
	}
	return v.Interface()
}
