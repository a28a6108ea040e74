# shellcheck shell=sh disable=SC2154,SC3013
# What the command's parent measures. It calls _begin before the command and _end
# after it, which adds to the notes of the exit trailer. library.go sets $_cgroup if
# the sandbox has a cgroup of its own, and $_cpu_limit, $_file_limit and $_disk_limit.

_begin() {
	_read_ticks
	_begin_with_ticks
}

# This is _begin for a shell that has called _read_ticks since it last had a child.
_begin_with_ticks() {
	[ -e /proc/self/statm ] # see _any_is_new
	_read_cgroup
	_ticks_before=$_child_ticks _cpu_before=$_cgroup_cpu _peak_before=$_peak
	_ooms_before=$_ooms _refusals_before=$_refusals
	[ -z "$_cpu_limit" ] || _start_cpu_watchdog
}

# This forks nothing, so it works when the command has used up the processes.
_end() {
	_read_ticks
	_read_cgroup
	_notes="$_notes ticks=$((_child_ticks - _ticks_before))"
	[ -z "$_cgroup_cpu" ] || _notes="$_notes cpu=$((_cgroup_cpu - _cpu_before))"
	[ -z "$_peak" ] || _notes="$_notes peak=$_peak rise=$((_peak - _peak_before))"
	[ -z "$_ooms" ] || _notes="$_notes ooms=$((_ooms - _ooms_before))"
	[ -z "$_refusals" ] || _notes="$_notes refusals=$((_refusals - _refusals_before))"
	[ -z "$_cpu_limit" ] || _stop_cpu_watchdog
}

# After a failure, this notes a folder that is full. It also notes a new file that is
# exactly at the limit, because many runtimes ignore SIGXFSZ and fail in their own way.
_explain_failure() {
	[ "$_code" != 0 ] || return 0
	set -- "$_workspace" "$HOME" "$TMPDIR"
	[ -z "$_disk_limit" ] || case $(stat -f -c :%a: "$@") in *:0:*) _notes="$_notes fulldisk=1" ;; esac
	if [ "$_file_limit" ] && find "$@" -maxdepth 6 -type f -size "${_file_limit}c" | _any_is_new; then
		_notes="$_notes fullfile=1"
	fi
}

# Tells whether a file named on stdin has changed since the command began. A file in /proc
# is dated by its first lookup, and _begin has looked up statm for this purpose.
_any_is_new() {
	while IFS= read -r _file; do
		[ "/proc/$_supervisor/statm" -nt "$_file" ] || return 0
	done
	return 1
}

# Sets $_supervisor to this shell's id, and $_child_ticks to the processor time of the
# children that it has waited for.
_read_ticks() {
	read -r _stat </proc/self/stat
	# shellcheck disable=SC2086 # one argument for each field
	set -- ${_stat##*) }
	_supervisor=${_stat%% *} _child_ticks=$((${14:-0} + ${15:-0}))
}

# Each of these values is from the file of cgroup v2 or of v1, and empty if the runtime
# does not show it: $_cgroup_cpu in microseconds, $_peak in bytes, the processes killed
# for memory in $_ooms, and the forks that the kernel refused in $_refusals.
_read_cgroup() {
	_cgroup_cpu='' _peak='' _ooms='' _refusals=''
	[ "$_cgroup" ] || return 0
	_read_counter usage_usec cpu.stat && _cgroup_cpu=$_counter
	_read_counter '' cpuacct/cpuacct.usage && _cgroup_cpu=$((_counter / 1000))
	_read_counter '' memory.peak memory/memory.max_usage_in_bytes && _peak=$_counter
	_read_counter oom_kill memory.events memory/memory.oom_control && _ooms=$_counter
	_read_counter max pids.events pids/pids.events && _refusals=$_counter
	return 0
}

# Sets $_counter to the number after the key $1, or with no key to the only number,
# in the first of the other arguments that has it.
_read_counter() {
	_wanted=$1
	shift
	for _file; do
		[ -r "/sys/fs/cgroup/$_file" ] || continue
		while read -r _key _counter; do
			[ "$_wanted" ] || { _counter=$_key; return 0; }
			[ "$_key" != "$_wanted" ] || return 0
		done <"/sys/fs/cgroup/$_file"
	done
	return 1
}

# When memory is full of files, the largest process may be a shell of ours.
_prefer_as_oom_victim() { [ -z "$_cgroup" ] || echo 500 >/proc/self/oom_score_adj; }
