#!/usr/bin/env bash
# Builds examples/opencl and runs it as Rota jobs, on two of PoCL's CPU devices. The cards come from
# the stand-in NVML, and the devices' UUIDs and addresses from identity.c; the kernels really run.
#
# Needs: gcc make pocl-opencl-icd ocl-icd-opencl-dev
set -euo pipefail

die() {
  echo "FAILED  $*" >&2
  exit 1
}

[ $# = 1 ] && [ -x "$1" ] || die "usage: $0 ROTA_BINARY"
rota=$(realpath "$1")
checkout=$(cd "$(dirname "$0")/../.." && pwd)
[ -f /etc/OpenCL/vendors/pocl.icd ] || die "the OpenCL test needs pocl-opencl-icd"

work=$(mktemp -d)
server=
trap '[ -z "$server" ] || { kill "$server" && wait "$server"; } || true; rm -rf "$work"' EXIT
cd "$work"
cp "$checkout"/examples/opencl/{Makefile,squares.c} .
make --silent
cc -Wall -Wextra -Werror -shared -fPIC -o identity.so "$checkout/tests/gpu/identity.c" -lOpenCL -ldl
cc -shared -fPIC -o libnvidia-ml.so.1 "$checkout/tests/fixtures/nvml.c"

mkdir home vendors
cp /etc/OpenCL/vendors/pocl.icd vendors
export ROTA_HOME=$work/home OCL_ICD_VENDORS=$work/vendors
export POCL_DEVICES='basic pthread' POCL_CACHE_DIR=$work/pocl

# The first two cards are PoCL's devices, in the opposite order. The third is neither.
uuid=GPU-00010203-0405-0607-0809-0a0b0c0d0e
cat >cards <<END
0
0 00000000:A1:00.0 ${uuid}a1 24576 0 NVIDIA L4
0 00000000:A0:00.0 ${uuid}a0 24576 0 NVIDIA A10
0 00000000:A2:00.0 ${uuid}a2 24576 0 NVIDIA A30
END
LD_LIBRARY_PATH=$work FAKE_NVML=$work/cards "$rota" serve >server.log 2>&1 &
server=$! tries=0
until "$rota" gpus --json 2>/dev/null | grep -q "${uuid}a2"; do
  [ $((++tries)) -lt 200 ] || { cat server.log; die "the server did not find the stand-in cards"; }
  sleep 0.1
done

failed=0

# expect DESCRIPTION STATUS DEVICES TEXT ARGUMENT...: `rota run` ends with that status and prints
# that text, having run kernels on just those devices.
expect() {
  local status=0 devices
  timeout 120 "$rota" run "${@:5}" >output 2>&1 || status=$?
  devices=$(sed -n 's/^kernel on device //p' output | sort | xargs)
  if [ "$status" = "$2" ] && [ "$devices" = "$3" ] && grep -q "$4" output; then
    echo "ok      $1"
  else
    echo "FAILED  $1: status $status, kernels on devices '$devices'"
    sed 's/^/          /' output
    failed=1
  fi
}

preload=(-- env "LD_PRELOAD=$work/identity.so")
by_uuid=("${preload[@]}" FAKE_CL_EXTENSIONS=cl_khr_device_uuid)
by_address=("${preload[@]}" FAKE_CL_EXTENSIONS=cl_khr_pci_bus_info)
by_both=("${preload[@]}" 'FAKE_CL_EXTENSIONS=cl_khr_pci_bus_info cl_khr_device_uuid')
refusal="no OpenCL device is this job's card"

expect "the second device is found by UUID" 0 1 'Ran on .*0ea1' --gpu-type l4 "${by_uuid[@]}" ./squares
expect "the first device is found by UUID" 0 0 'Ran on .*0ea0' --gpu-type a10 "${by_uuid[@]}" ./squares
expect "the second device is found by address" 0 1 'Ran on .*:a1:' --gpu-type l4 "${by_address[@]}" ./squares
expect "the first device is found by address" 0 0 'Ran on .*:a0:' --gpu-type a10 "${by_address[@]}" ./squares
expect "a job with two cards runs on both" 0 '0 1' 'Ran on' --gpus 2 --gpu-type 'l4|a10' "${by_both[@]}" ./squares
expect "a card that is no device is refused" 1 '' "$refusal" --gpu-type a30 "${by_both[@]}" ./squares
expect "a MIG slice is not found by its card's address" 1 '' "$refusal" \
  --gpu-type l4 "${by_both[@]}" "ROTA_GPU_UUIDS=MIG-${uuid#GPU-}ff" ./squares
expect "PoCL as it is, with no stand-in identity, is refused" 1 '' "$refusal" --gpu-type l4 -- ./squares
expect "a job without a card is refused" 1 '' 'no card' "${by_both[@]}" ./squares
exit "$failed"
