# Runs _launch with each stream piped to _sink, and ends both with a trailer.
_relay() {
	trap : HUP INT QUIT TERM
	{
		{
			trap : HUP INT PIPE QUIT TERM
			_starting
			(exec 2>&1 >&3 3>&- 4>&-; _launch)
			_code=$?
			printf '\377%s%03d' "$_trailer" $_code
			printf '\377%s%03d' "$_trailer" $_code >&3
			_ended $_code
		} | _drain err 3>&-
	} 3>&1 >/dev/null | _drain out
}

# A background process may write for long after the sink has had enough.
_drain() {
	trap '' HUP INT QUIT TERM
	(_sink "$1")
	exec cat >/dev/null
}
