#!/bin/sh
# Stands in for a test that depends on NCCL's settings. Its arguments are the values that it needs.
got="${NCCL_MAX_NCHANNELS-unset} ${NCCL_NVLS_ENABLE-unset}"
[ "$got" = "$*" ] || { echo "NCCL_MAX_NCHANNELS and NCCL_NVLS_ENABLE are $got; the test needs $*"; exit 1; }
