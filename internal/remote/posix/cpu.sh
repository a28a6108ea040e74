# shellcheck shell=sh disable=SC2154
# The limit on a command's processor time, $_cpu_limit ticks of 10 ms. RLIMIT_CPU
# counts each process apart and in whole seconds, so a watchdog adds up the tree.
# It sends SIGXCPU at the limit, and SIGKILL at three times the limit. $_helpers
# has the supervisor's other children that are not the command's.

_start_cpu_watchdog() {
	_watch_cpu </dev/null >/dev/null 2>&1 3>&- 4>&- 5>&- 6>&- &
	_watchdog=$!
}

# A watchdog that was only just forked still has its parent's trap for TERM, and
# would lose that signal. The parent has no trap for USR1.
_stop_cpu_watchdog() {
	kill -USR1 "$_watchdog"
	kill "$_watchdog" 2>/dev/null
	wait "$_watchdog"
	[ $? != 99 ] || _notes="$_notes overcpu=1"
}

# The timer is a sleep in the background. The trap takes its id from $!, because a
# signal can arrive before the next line could save that id in a variable.
# $_not_timer is the value of $! while no timer runs.
_watch_cpu() {
	_verdict=0 _not_timer=$! _used=0
	trap '' HUP
	trap '[ "$!" = "$_not_timer" ] || { kill -KILL "$!"; wait; }; exit "$_verdict"' USR1 TERM EXIT
	read -r _me _ </proc/self/stat
	while [ -e "/proc/$_supervisor" ]; do
		# The pause allows for four busy cores.
		_pause=$(((_cpu_limit - _used) / 4))
		[ $_pause -ge 10 ] || _pause=5
		[ $_pause -le 99 ] || _pause=99
		sleep "0.$((_pause / 10))$((_pause % 10))" &
		wait $!
		_not_timer=$!
		_add_up_tree
		# shellcheck disable=SC2086 # a list of numbers
		if [ "$_used" -ge $((3 * _cpu_limit)) ]; then
			_verdict=99
			kill -KILL $_tree
		elif [ "$_used" -ge "$_cpu_limit" ] && [ $_verdict = 0 ]; then
			_verdict=99
			kill -XCPU $_tree
		fi
	done
}

# Sets $_tree to the command's processes, and $_used to their ticks with those of
# the children that they have waited for. A parent usually comes before its child,
# so a child that ends meanwhile is missed rather than counted twice.
_add_up_tree() {
	_tree=' ' _grown=1
	while [ "$_grown" ]; do
		_grown='' _used=0
		for _dir in /proc/[0-9]*; do
			_pid=${_dir#/proc/} _stat=''
			while read -r _line; do _stat=$_line; done <"$_dir/stat"
			# shellcheck disable=SC2086 # one argument for each field
			set -- ${_stat##*) }
			[ $# -gt 15 ] || continue
			case " $_me $_helpers " in *" $_pid "*) continue ;; esac
			if [ "$_pid" = "$_supervisor" ]; then
				_used=$((_used + ${14} + ${15} - _ticks_before))
				continue
			fi
			case $_tree in
			*" $_pid "*) ;;
			*" $2 "* | *" $4 "*) _tree="$_tree$_pid " _grown=1 ;;
			*)
				[ "$2" = "$_supervisor" ] || continue
				_tree="$_tree$_pid " _grown=1
				;;
			esac
			_used=$((_used + ${12} + ${13} + ${14} + ${15}))
		done
	done
}
