#!/bin/sh
# Generates ./configure. A release tarball already has it.
set -e
cd "$(dirname "$0")"
exec autoreconf --install
