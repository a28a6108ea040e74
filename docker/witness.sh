# shellcheck shell=sh
# Tells the host, when it asks, the name of the container's first process. It gives up
# if it may signal that process, as the command could then reach this one too.
! kill -0 1 2>/dev/null || exit 1
echo ready
read -r _line && read -r _name </proc/1/comm && echo "name $_name"
read -r _line # until the host hangs up
