#!/bin/bash
# `npm run fuzz [-- SECONDS]`: libFuzzer on the mountinfo parser. Needs clang and libclang-rt-dev.
set -euo pipefail
cd "$(dirname "$0")/.."
work=build/fuzz
mkdir -p $work/corpus

clang++ -std=c++20 -O1 -g -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all -Inative \
  test/fuzz/mountinfo.cc native/table/{mountinfo,packed_table}.cc native/base/text.cc -o $work/mountinfo

cat /proc/self/mountinfo >$work/corpus/live
echo '7 1 0:4 /a//deleted /x\040é\351 ro shared:1 master:2 - fuse.x  rw,a="b,c",d=e f' >$work/corpus/odd
$work/mountinfo -max_total_time="${1:-60}" -artifact_prefix=$work/ $work/corpus >$work/log 2>&1 ||
  { tail -n 60 $work/log; exit 1; }
tail -n 1 $work/log
