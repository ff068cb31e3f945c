#!/usr/bin/env bash
# A job that does what it is told through files, so that one process is examined before and after
# each upheaval. It answers NAME.ask in NAME.answer. With --devices, it answers that question at once.
name=$1

# No driver is behind the nodes, so an open that the filter lets through ends in ENXIO.
try_card() {
  case $(LC_ALL=C dd if="/dev/nvidia$1" count=0 2>&1) in
    *'not permitted'*) echo denied ;;
    *'No such device'*) echo open ;;
    *) echo unexpected ;;
  esac
}

if [ "$name" = --devices ]; then
  echo "$(try_card 0) $(try_card 1)"
  exit
fi

while :; do
  until [ -e "$name.ask" ]; do sleep 0.3; done
  question=$(<"$name.ask")
  rm "$name.ask"
  case $question in
    card) echo "$ROTA_GPU_UUIDS" ;;
    mask) echo "$CUDA_VISIBLE_DEVICES" ;;
    devices) echo "$(try_card 0) $(try_card 1)" ;;
    cpus) taskset -c 0-3 nproc ;;
    cpu-list) sed -n 's/^Cpus_allowed_list:\s*//p' /proc/self/status ;;
    cgroup) cut -d: -f3 /proc/self/cgroup ;;
    share) echo tensor >"/dev/shm/$name" ;;
    shared) cat "/dev/shm/$name" ;;
    # Holds 300 MiB, every page of it touched, until it is stopped.
    overrun) exec dd if=/dev/zero of=/dev/null bs=300M ;;
    exit*) exit "${question#exit }" ;;
  esac >"$name.draft" 2>&1
  mv "$name.draft" "$name.answer"
done
