// Package headstart lets `sandbox run` begin to open the local provider while the
// program's packages are being initialized, which takes milliseconds on one core.
// Nothing that it begins depends on a setting.
//
// Go initializes next, of the packages whose imports are done, the one whose path sorts
// first. This one has few imports, so it comes long before the clients of Docker and
// Kubernetes. A later place would only be slower.
package headstart
