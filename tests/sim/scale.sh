#!/usr/bin/env bash
# The scale mode judges its own figures: time, endpoints, and the sender's frames for each object.
set -euo pipefail
sim=${top_builddir:?}/tests/sim/sim

"$sim" --scale 8,24,63
"$sim" --scale 128 --size 16MiB
"$sim" --scale 16 --size 64MiB --kill 1
"$sim" --scale 3,8 --size 48KiB --objects 40 --rate 12MB
