package config

import (
	"net/url"
	"strings"
	"unicode"
)

const maxSpec = 64 << 10

// repeated holds the values that a spec gives one key. They are still
// percent-encoded, so that %2C can be told from the comma between list items.
type repeated []string

// ParseSpec splits "name?key=value&key=value" into the name, in lower case, and
// settings for Decode. A key without a value means true. Values may be
// percent-encoded; a plus sign stands for itself. Errors never quote a value,
// which may be a secret.
func ParseSpec(spec string) (name string, settings map[string]any, err error) {
	if len(spec) > maxSpec {
		return "", nil, Invalid("spec", "longer than %s", FormatSize(maxSpec))
	}
	name, query, _ := strings.Cut(unquote(spec), "?")
	name = strings.ToLower(strings.TrimSpace(name))
	if name == "" {
		return "", nil, Invalid("spec", "names no provider; write it as in local?timeout=5s")
	}
	if quotable(name) != name {
		return "", nil, Invalid("spec", "settings follow a question mark, as in local?timeout=5s&memory=256m; got %q", quotable(name))
	}
	settings = map[string]any{}
	for pair := range strings.SplitSeq(query, "&") {
		if strings.TrimSpace(pair) == "" {
			continue
		}
		key, value, hasValue := strings.Cut(pair, "=")
		if !hasValue {
			value = "true"
		}
		key = strings.ToLower(strings.TrimSpace(key))
		if _, err := url.PathUnescape(value); err != nil {
			return "", nil, Invalid("spec", "%s: a percent sign must be written %%25", quotable(key))
		}
		values, _ := settings[key].(repeated)
		settings[key] = append(values, unquote(value))
	}
	return name, settings, nil
}

// unquote drops what env files and editors leave around a value: a byte-order
// mark, white space and a pair of quotes.
func unquote(text string) string {
	text = strings.TrimSpace(strings.TrimPrefix(text, "\ufeff"))
	if n := len(text); n >= 2 && text[0] == text[n-1] && (text[0] == '"' || text[0] == '\'') {
		return text[1 : n-1]
	}
	return text
}

// unescape decodes a value that ParseSpec has checked.
func unescape(text string) string {
	if decoded, err := url.PathUnescape(text); err == nil {
		return decoded
	}
	return text
}

// quotable cuts a name where it stops looking like one, since the rest may be
// a misplaced secret.
func quotable(name string) string {
	for i, r := range name {
		if i >= 32 || !unicode.IsLetter(r) && !unicode.IsDigit(r) && r != '_' && r != '-' {
			return name[:i] + "..."
		}
	}
	return name
}
