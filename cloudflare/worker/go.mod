// This folder has no Go code. The file keeps go vet and go test out of
// node_modules, where some packages do, and the Worker out of the library's zip.
module github.com/sandbox/sandbox/cloudflare/worker

go 1.26.0
