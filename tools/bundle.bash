# shellcheck shell=bash
# For the tools that pack programs for another machine.

# elf_files FOLDER...: each ends with a NUL.
elf_files() {
    local file
    while IFS= read -r -d '' file; do
        if readelf -h "$file" &>/dev/null; then printf '%s\0' "$file"; fi
    done < <(find "$@" -type f -print0)
}

# linked_libraries FOLDER: all that its programs need, but the C library, which has to be the other
# machine's own.
linked_libraries() {
    # ldd fails for the scripts among these.
    { find "$1" -type f -perm -u+x -exec ldd {} + 2>/dev/null || true; } |
        awk '$2 == "=>" && $3 ~ /^\// { print $3 }' | sort -u |
        grep -vE '/lib(c|m|mvec|dl|rt|pthread|resolv|util)\.so'
}

# pack_xz FOLDER NAME XZ-OPTION...: writes an archive of FOLDER/NAME to standard output.
pack_xz() { tar -C "$1" --sparse --sort=name --owner=0 --group=0 -cf - "$2" | xz "${@:3}"; }
