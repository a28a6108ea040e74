# Runs the function _launch with its output behind two relays, and then ends
# each stream with a trailer. A background process may hold the streams for
# long after that: once the host has hung up, the relays discard what it writes.
_relay() {
	trap '' HUP INT QUIT TERM
	cat
	exec cat >/dev/null
}
command -v cat >/dev/null || { echo "cat: not found"; exit 1; }
exec 4>&2 2>/dev/null
trap : HUP INT QUIT TERM
{
	{
		trap : HUP INT QUIT TERM
		(exec 2>&1 >&3 3>&- 4>&-; _launch)
		_code=$?
		printf '\377%s%03d' "$_trailer" $_code
		printf '\377%s%03d' "$_trailer" $_code >&3
	} | _relay >&4 3>&- 4>&-
} 3>&1 >/dev/null | _relay 4>&-
