# shellcheck shell=sh disable=SC2154,SC2034
# The steps of _launch that are the same for every command. launch.go puts them together.
# They are here because a waiting shell reads a command's own text a byte at a time.

# Prints a header that says why the command will not start.
_refuse() { echo "$_mark $1"; exit 1; }

# Enters the folder $1, or refuses with the word $2.
_change_to() { cd -P "$1" 2>/dev/null || _refuse "$2"; }

# Sets $_pid to this subshell's id, or to 0 where there is no /proc.
_before_launch() {
	unset OLDPWD
	command -v env >/dev/null || _refuse env
	for _pid in /proc/self/task/*; do _pid=${_pid##*/}; done
	[ "$_pid" != '*' ] || _pid=0
	_setsid=
}

# Sets $_setsid if the command needs that program to lead a process group, and it is there.
_seek_setsid() {
	[ "$_pid" = 0 ] || kill -0 "-$_pid" 2>/dev/null || ! command -v setsid >/dev/null || _setsid=setsid
}

# Prints the header, and executes env with the arguments. The variables go through env
# because a shell has its own uses for some.
_become() {
	export SANDBOX_RUN="$_mark"
	echo "$_mark $_pid"
	exec ${_setsid:+"$_setsid"} env SANDBOX_RUN="$_mark" "$@"
}
