package shell

import _ "embed"

//go:embed relay.sh
var relayScript string

// A Relay marks where a command's output ends, which the end of a pipe does not
// show while a background process holds it. Its receipt takes what the script's
// two sinks were given.
type Relay struct {
	*Receipt
	launch *Launch
}

// NewRelay returns a relay for l, which calls ended once both streams have.
func NewRelay(l *Launch, ended func()) *Relay {
	return &Relay{NewReceipt(l, l.req.Stderr, ended), l}
}

// Script returns text that defines the shell function _relay, which runs the
// launch on its own stdin. Its stderr should be /dev/null. The caller defines
// three more functions:
//
//	_sink out|err   copies a stream from its stdin; what it leaves is discarded
//	_starting       is called by the command's parent before the command
//	_ended CODE     is called by it after the trailers
func (r *Relay) Script() string {
	return "_trailer=" + r.token + "\n_launch() {\n" + r.launch.Script() + "}\n" + relayScript
}
