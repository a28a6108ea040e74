// Package hostview decides which of the host's files a confined command may
// read: the system's, and the toolchains on the caller's PATH.
package hostview

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// A View is a set of host paths to show read-only, each at its own place.
type View struct {
	// System and Tools are free of links, and none lies inside another.
	System, Tools []string
	// Links maps the links that lead to those paths to their targets.
	Links map[string]string
	// Env is what the toolchains need to be found from another HOME.
	Env []string

	homes    []string
	writable []string
	searched []string // the folders whose links have been followed
	host     *survey  // nil between the calls that add to the view
}

var (
	systemPaths = []string{
		"/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/nix/store", "/gnu/store",
		"/sys/devices/system/cpu",
	}
	// etcPaths is an allow list, as /etc also holds keys, and passwords in files
	// such as gitconfig, npmrc and pip.conf.
	etcPaths = []string{
		"alternatives", "ld.so.cache", "ld-musl-*.path", "localtime", "timezone", "os-release",
		"debian_version", "mime.types", "services", "protocols", "locale.alias", "terminfo", "fonts",
		"ssl/certs", "ssl/cert.pem", "ssl/ca-bundle.pem", "ssl/openssl.cnf", "ca-certificates/extracted", "crypto-policies",
		"pki/ca-trust", "pki/java", "pki/tls/certs", "pki/tls/cert.pem", "pki/tls/openssl.cnf",
		"java", "java-*", "maven/m2.conf", "maven/logging", "python3*", "perl", "php", "R", "mono",
		"texmf", "groff", "ImageMagick-*",
	}
	networkPaths = []string{"resolv.conf", "hosts", "gai.conf"}
)

// New returns the view for a search path. network adds what resolving names
// takes. writable lists the folders that commands can change, where links are
// not to be trusted.
func New(searchPath string, network bool, writable []string) *View {
	return newView(takeSurvey(), searchPath, network, writable)
}

func newView(host *survey, searchPath string, network bool, writable []string) *View {
	v := &View{Links: map[string]string{}, writable: writable, homes: homeFolders(host), host: host}
	for _, path := range systemPaths {
		v.add(&v.System, path)
	}
	patterns := etcPaths
	if network {
		patterns = slices.Concat(etcPaths, networkPaths)
	}
	for _, pattern := range patterns {
		if !strings.Contains(pattern, "*") {
			v.add(&v.System, "/etc/"+pattern)
			continue
		}
		for _, name := range host.list("/etc") {
			if match, _ := filepath.Match(pattern, name); match {
				v.add(&v.System, "/etc/"+name)
			}
		}
	}
	for _, dir := range filepath.SplitList(searchPath) {
		v.addToolchain(dir)
		v.addLinkedToolchains(dir)
	}
	v.addLinkedToolchains("/etc/alternatives")
	for link := range v.Links {
		if v.covers(link) {
			delete(v.Links, link)
		}
	}
	v.host = nil
	return v
}

// Within reports whether path is dir or lies below it, going by the names.
func Within(path, dir string) bool {
	rest, ok := strings.CutPrefix(path, strings.TrimSuffix(dir, "/"))
	return path == dir || ok && strings.HasPrefix(rest, "/")
}

// WithinAny reports whether path is within one of dirs.
func WithinAny(path string, dirs []string) bool {
	return slices.ContainsFunc(dirs, func(dir string) bool { return Within(path, dir) })
}

func (v *View) covers(path string) bool { return WithinAny(path, v.System) || WithinAny(path, v.Tools) }

// Shows reports whether the view has what path leads to.
func (v *View) Shows(path string) bool {
	resolved, err := filepath.EvalSymlinks(path)
	return err == nil && v.covers(resolved)
}

func (v *View) add(list *[]string, path string) {
	resolved, links := v.host.resolve(path)
	if resolved == "" || v.holdsHome(resolved) && list == &v.Tools {
		return
	}
	for link, target := range links {
		v.Links[link] = target
	}
	if !v.covers(resolved) {
		*list = append(slices.DeleteFunc(*list, func(inner string) bool { return Within(inner, resolved) }), resolved)
	}
}

// LinksTo returns the links on the way to path, with their targets.
func LinksTo(path string) map[string]string {
	_, links := new(survey).resolve(path)
	return links
}

func homeFolders(host *survey) []string {
	homes := []string{"/root"}
	if home, _ := host.resolve(os.Getenv("HOME")); home != "" && home != "/" {
		homes = append(homes, home)
	}
	return homes
}

func (v *View) isHome(dir string) bool {
	return slices.Contains(v.homes, dir) || slices.Contains([]string{"/home", "/var/home", "/Users"}, filepath.Dir(dir))
}

// holdsHome reports whether showing dir would show a home folder.
func (v *View) holdsHome(dir string) bool {
	return v.isHome(dir) || dir == "/home" || slices.ContainsFunc(v.homes, func(home string) bool { return Within(home, dir) })
}
