#!/bin/sh
# Generates ./configure. Release tarballs come with it.
set -eu
exec autoreconf --install "$(dirname "$0")"
