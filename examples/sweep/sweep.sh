#!/bin/sh
# Six training runs, two at a time, then a job that picks the best. Jobs get your environment, so
# activate the one that has scikit-learn first:
#
#   python3 -m venv venv && . venv/bin/activate && pip install scikit-learn
#
# To give each run a card, add --vram 8G to the first command.
set -eu
cd "$(dirname "$0")"

sweep=$(rota submit --grid c=0.1,1,10 --grid gamma=1e-4,1e-3 --parallel 2 --time 10m \
  --output results/%a.log -- python train.py '{c}' '{gamma}')
rota run --dependency "afterok:$sweep" -- python best.py
