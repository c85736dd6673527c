# shellcheck shell=bash
# Bash completion for cailctl, caild, cailrun and cail-bench. Words come from their --help.

_cail_offer() {
    mapfile -t COMPREPLY < <(compgen -W "$1" -- "$2")
}

# The lines of cailctl's help for the options that COMMAND takes. One that only some take names
# them before a colon.
_cail_options_of() {
    "$1" --help | awk -v command="$2" '
        /^  --/ {
            text = substr($0, 20)
            owners = match(text, /^[a-z ,-]+:/) ? " " substr(text, 1, RLENGTH) : ""
            if (owners == "" || owners ~ " " command "[ ,:]") print $1
        }' | grep -o -- '--[a-z-]*'
}

_cailctl() {
    local program=$1 word=$2 previous=$3 commands typed command=''
    COMPREPLY=()
    case $previous in
    -c | --config | --socket | --output | --sysroot) compopt -o default && return ;;
    --timeout | --count | --ranks | --max | --peers | --launcher | --hosts) return ;;
    esac

    commands=$("$program" --help | awk '/^  [a-z]/ { printf " %s ", $1 }')
    for typed in "${COMP_WORDS[@]:1:COMP_CWORD-1}"; do
        if [[ ! $command && $commands == *" $typed "* ]]; then command=$typed; fi
    done
    if [[ $word == -* ]]; then
        _cail_offer "$(_cail_options_of "$program" "${command:-status}")" "$word"
    elif [[ ! $command ]]; then
        _cail_offer "$commands" "$word"
    elif [[ $command == jobs ]]; then
        # Programs choose these names, and compgen would expand them.
        _cail_offer "$("$program" jobs --all --timeout 1 2>/dev/null |
            LC_ALL=C awk 'NR > 1 && $1 ~ /^[A-Za-z0-9_.@-]+$/ && !seen[$1]++ { print $1 }')" "$word"
    elif [[ $command == keygen ]]; then
        compopt -o default
    fi
}

# The values that the help lists for OPTION, as in "a (default), b or c: a remark".
_cail_choices() {
    "$1" --help | sed -nE "s/ \([^)]*\)|:.*|,| or\b//g; s/^  $2 [A-Z]+//p"
}

_cail_program() {
    local program=$1 word=$2 previous=$3
    COMPREPLY=()
    case $previous in
    --collective | --buffers | --only | --format) _cail_offer "$(_cail_choices "$program" "$previous")" "$word" ;;
    *) [[ $word != -* ]] || _cail_offer "$("$program" --help | grep -o -- '--[a-z][a-z-]*')" "$word" ;;
    esac
}

_cailrun() {
    COMPREPLY=()
    if ((COMP_CWORD == 1)) && [[ $2 == -* ]]; then
        _cail_program "$@"
    elif ((COMP_CWORD == 1)); then
        mapfile -t COMPREPLY < <(compgen -c -- "$2")
    fi
}

complete -F _cailctl cailctl
complete -o default -F _cail_program caild cail-bench
complete -o default -F _cailrun cailrun
