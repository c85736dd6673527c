# shellcheck shell=bash
# Daemons leave their parent and their session but keep its environment, so a variable that holds
# a unique value marks every process that a test has started, and no other.

# marked_processes VARIABLE
marked_processes() (
    mark=$1=${!1}
    unset "$1"
    grep -lszxF "$mark" /proc/[0-9]*/environ | cut -d/ -f3 || true
)

# end_marked_processes VARIABLE: asks first, so that a daemon's exit is checked for leaks.
end_marked_processes() {
    local pids round
    for ((round = 0; round < 120; round++)); do
        mapfile -t pids < <(marked_processes "$1")
        ((${#pids[@]})) || return 0
        if ((round == 0)); then
            kill -TERM "${pids[@]}" 2>/dev/null || true
            kill -CONT "${pids[@]}" 2>/dev/null || true
        elif ((round >= 60)); then
            kill -KILL "${pids[@]}" 2>/dev/null || true
        fi
        sleep 0.05
    done
}
