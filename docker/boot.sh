# shellcheck shell=sh disable=SC2317,SC2154,SC2034,SC3013
# A container's first process. Its arguments are the folders that must be
# writable. It reports, and then evaluates one line from the host, which calls
# _run_once or _stand_by. If the host dies first, it reads the end of stdin and
# exits. As process 1 it reaps orphans and cannot be killed from inside.
#
# The library of package posix comes before this text. Descriptor 4 is stderr.

# Runs _launch, ends what that left behind, and prints the exit trailer.
#
# The container must end even if the host dies. _outlive_host returns once the
# host can no longer be there, and $1 says whether to watch for that.
_run_once() {
	exec 5<&0
	{ "$1" && _outlive_host && kill -KILL -1; } >/dev/null 4>&- &
	_helpers=$!
	_begin_with_ticks
	(_prefer_as_oom_victim; exec 2>&4 4>&- 5<&-; _choose_stdin; _launch)
	_code=$?
	_end
	# A shell exits if it cannot fork, as happens at the limit on processes.
	trap _finish EXIT
	[ "${_refusals:-0}" != 0 ] || { _explain_failure; _settle 1 4; }
	_finish
}

# For a command that has input, the host defines these two again.
_outlive_host() { read -r _line <&5 || :; }
_choose_stdin() { exec </dev/null; }

# The daemon drops the output that a slow reader has not taken two seconds after
# an exit. So this stays until the host ends stdin or sends SIGTERM.
_finish() {
	trap 'exit "$_code"' EXIT TERM
	_round=0
	while kill -KILL -1 && _others_are_left && [ $((_round += 1)) -lt 20000 ]; do jobs >/dev/null; done
	echo "ended $_code" >/proc/self/comm # for witness.sh
	_trailer
	_trailer >&4
	_outlive_host
	exit "$_code"
}

# Tells whether any other process that this shell may kill is left. kill -1 cannot tell,
# because it also succeeds if there is only a process of another user, such as the witness.
_others_are_left() {
	for _process in /proc/[0-9]*; do
		if [ "$_process" != /proc/1 ] && kill -0 "${_process#/proc/}"; then return 0; fi
	done
	return 1
}

# Keeps a child waiting for the scripts that signal or kill a command. The daemon cannot kill an
# exec, nor start one that would when a command has used up the processes.
_stand_by() {
	while :; do
		(IFS= read -r _line || exit 100; eval "$_line") 4>&-
		[ $? != 100 ] || exit 0
	done
}

_report=ready
for _dir; do [ -w "$_dir" ] || _report="cannot write to $_dir"; done
command -v env >/dev/null || _report=bare
exec 4>&2 2>/dev/null
_read_ticks # now, so that the command does not have to wait for it
echo "$_report"
_nl='
'
IFS= read -r _line && eval "$_line"
